//! Checks that transactions copied each number exactly once, in order, and whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Committed,
    Aborted,
    /// The client failed before it heard.
    InDoubt,
}

/// What the copiers said.
#[derive(Debug, Default)]
pub struct Transactions {
    /// The number of records and the outcome, by name.
    all: BTreeMap<String, (usize, Outcome)>,
    restarts: usize,
}

impl Transactions {
    pub fn parse(output: &str) -> Result<Self> {
        let mut it = Self::default();
        for line in output.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["began", name, count] => {
                    (it.all).insert(name.to_owned(), (count.parse()?, Outcome::InDoubt));
                }
                ["committed", name] => it.end(name, Outcome::Committed)?,
                ["aborted", name] => it.end(name, Outcome::Aborted)?,
                ["restarted", ..] => it.restarts += 1,
                _ => {}
            }
        }
        Ok(it)
    }

    fn end(&mut self, name: &str, outcome: Outcome) -> Result<()> {
        let transaction = self.all.get_mut(name);
        transaction
            .with_context(|| format!("{name} never began"))?
            .1 = outcome;
        Ok(())
    }
}

impl fmt::Display for Transactions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |outcome| self.all.values().filter(|it| it.1 == outcome).count();
        write!(
            f,
            "{} transactions committed, {} aborted and {} in doubt, {} restarts of a copier",
            count(Outcome::Committed),
            count(Outcome::Aborted),
            count(Outcome::InDoubt),
            self.restarts
        )
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Copy {
    source_partition: i32,
    number: u64,
    transaction: String,
}

/// What a reader of committed records was given, by partition and offset.
#[derive(Debug, PartialEq, Eq)]
pub struct Copies(BTreeMap<(i32, i64), Copy>);

impl Copies {
    pub fn parse(output: &str) -> Result<Self> {
        let (mut copies, mut positions) = (BTreeMap::new(), BTreeMap::new());
        for line in output.lines() {
            let words: Vec<_> = line.split(' ').collect();
            let ["read", partition, offset, source, number, transaction] = words[..] else {
                continue;
            };
            let place = (partition.parse()?, offset.parse()?);
            let before = positions.insert(place.0, place.1);
            ensure!(before < Some(place.1), "the reader went back to {place:?}");
            let copy = Copy {
                source_partition: source.parse()?,
                number: number.parse()?,
                transaction: transaction.to_owned(),
            };
            copies.insert(place, copy);
        }
        Ok(Self(copies))
    }

    /// The numbers below `written` were there to be copied.
    pub fn check(&self, written: u64, transactions: &Transactions) -> Result<()> {
        self.check_atomic(transactions)?;
        let (mut numbers, mut latest) = (BTreeSet::new(), BTreeMap::new());
        for ((partition, _), copy) in &self.0 {
            let Copy { number, .. } = *copy;
            ensure!(number < written, "{number} was never written");
            ensure!(numbers.insert(number), "{number} was copied twice");
            let before = latest.insert((copy.source_partition, partition), number);
            ensure!(before < Some(number), "{number} was copied out of order");
        }
        match (0..written).find(|number| !numbers.contains(number)) {
            Some(number) => bail!("{number} was never copied"),
            None => Ok(()),
        }
    }

    fn check_atomic(&self, transactions: &Transactions) -> Result<()> {
        let mut visible: BTreeMap<&str, usize> = BTreeMap::new();
        for copy in self.0.values() {
            *visible.entry(&copy.transaction).or_default() += 1;
        }
        for (name, &(count, outcome)) in &transactions.all {
            let visible = visible.remove(name.as_str()).unwrap_or(0);
            let is_right = match outcome {
                Outcome::Committed => visible == count,
                Outcome::Aborted => visible == 0,
                Outcome::InDoubt => visible == count || visible == 0,
            };
            ensure!(
                is_right,
                "{name} is {outcome:?}, and shows {visible} of {count}"
            );
        }
        ensure!(visible.is_empty(), "nobody began {visible:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(lines: &str) -> String {
        let lines = lines.replace(", ", "\n");
        let check = || Copies::parse(&lines)?.check(2, &Transactions::parse(&lines)?);
        check().map_or_else(|error| error.to_string(), |()| "fine".to_owned())
    }

    #[test]
    fn a_transaction_must_show_whole_or_not_at_all_and_as_its_client_was_told() {
        let (half, whole) = ("read 0 0 0 0 a", "read 0 0 0 0 a, read 1 0 0 1 a");
        for (history, expected) in [
            (format!("committed a, {whole}"), "fine"),
            (format!("began b 2, {whole}"), "fine"),
            (half.to_owned(), "a is InDoubt, and shows 1 of 2"),
            ("committed a".to_owned(), "a is Committed, and shows 0 of 2"),
            (
                format!("aborted a, {whole}"),
                "a is Aborted, and shows 2 of 2",
            ),
        ] {
            assert_eq!(verdict(&format!("began a 2, {history}")), expected);
        }
    }

    #[test]
    fn each_number_must_be_copied_once_and_in_order() {
        for (second, expected) in [
            ("read 0 1 1 0 b", "fine"),
            ("read 0 1 0 0 b", "0 was copied out of order"),
            ("read 0 1 0 1 b", "1 was copied twice"),
            ("read 0 0 1 0 b", "the reader went back to (0, 0)"),
            ("nothing", "0 was never copied"),
        ] {
            let history = format!("began a 1, began b 1, read 0 0 0 1 a, {second}");
            assert_eq!(verdict(&history), expected);
        }
    }
}
