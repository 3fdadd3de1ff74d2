//! What a load printed, and the check that no record was lost, doubled or put out of order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ottla_client::Client;

use crate::stored;

/// Numbers by partition and offset.
type Placed = BTreeMap<(i32, i64), u64>;

/// What a load saw.
#[derive(Debug, Default)]
pub struct History {
    acked: Placed,
    read: Placed,
    /// The last offset that was read from each partition.
    positions: BTreeMap<i32, i64>,
    /// The partitions of numbers that were acknowledged without an offset.
    unplaced: BTreeMap<u64, i32>,
    /// One more than the highest number that was acknowledged.
    written: u64,
    /// The numbers below that which were not.
    gaps: BTreeSet<u64>,
    /// The client's own log.
    pub(crate) remarks: String,
    /// The longest time from a write to its acknowledgement.
    pub longest_wait: Duration,
}

impl History {
    pub(crate) fn extend(&mut self, lines: &str) -> Result<()> {
        for line in lines.split_inclusive('\n') {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["acked", partition, offset, number, wait_ms] => {
                    let (partition, number) = (partition.parse()?, number.parse()?);
                    // librdkafka takes a batch's acknowledgement for that of an earlier one that
                    // is in doubt, whose offsets it then does not know.
                    if offset == "None" {
                        self.unplaced.insert(number, partition);
                    } else {
                        self.place((partition, offset.parse()?), number)?;
                    }
                    self.gaps.extend(self.written..number);
                    self.gaps.remove(&number);
                    self.written = self.written.max(number + 1);
                    let wait = Duration::from_millis(wait_ms.parse()?);
                    self.longest_wait = self.longest_wait.max(wait);
                }
                ["read", partition, offset, number] => {
                    let place = (partition.parse()?, offset.parse()?);
                    let before = self.positions.insert(place.0, place.1);
                    ensure!(before < Some(place.1), "the reader went back to {place:?}");
                    self.read.insert(place, number.parse()?);
                }
                _ => self.remarks.push_str(line),
            }
        }
        Ok(())
    }

    fn place(&mut self, place: (i32, i64), number: u64) -> Result<()> {
        match self.acked.insert(place, number) {
            Some(earlier) => bail!("{earlier} is lost: its place {place:?} was given to {number}"),
            None => Ok(()),
        }
    }

    /// How many records were written, up to the latest that was acknowledged.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// How many were acknowledged, up to the first that was not.
    pub(crate) fn unbroken(&self) -> u64 {
        self.gaps.first().copied().unwrap_or(self.written)
    }

    pub(crate) fn check(&mut self) -> Result<()> {
        for (place, number) in self.read.clone() {
            if self.unplaced.get(&number) == Some(&place.0) {
                self.unplaced.remove(&number);
                self.place(place, number)?;
            }
        }
        if let Some(number) = self.unplaced.keys().next() {
            bail!("{number} was acknowledged and never read");
        }
        let (acked, written) = (self.acked.len() as u64, self.written());
        ensure!(
            acked == written,
            "{acked} of {written} records were acknowledged"
        );
        for ((place, number), (next_place, next)) in
            self.acked.iter().zip(self.acked.iter().skip(1))
        {
            ensure!(
                place.0 != next_place.0 || number < next,
                "{next} came after {number}"
            );
        }
        self.compare(&self.read)
            .context("the reader did not see what was acknowledged")
    }

    /// Checks that the cluster holds every record where it was acknowledged, and no other.
    pub async fn check_stored(&self, client: &mut Client, topic: &str) -> Result<()> {
        let mut held = Placed::new();
        for record in stored::records(client, topic).await? {
            held.insert(
                (record.partition, record.offset),
                str::from_utf8(&record.value)?.parse()?,
            );
        }
        self.compare(&held)
            .context("the cluster does not hold what was acknowledged")
    }

    fn compare(&self, found: &Placed) -> Result<()> {
        for place in self.acked.keys().chain(found.keys()) {
            let (acked, found) = (self.acked.get(place), found.get(place));
            ensure!(
                acked == found,
                "at {place:?}, {acked:?} was acknowledged and {found:?} found"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(lines: &str) -> String {
        let mut history = History::default();
        let checked = (history.extend(&lines.replace(", ", "\n"))).and_then(|()| history.check());
        checked.map_or_else(
            |error| error.root_cause().to_string(),
            |()| "fine".to_owned(),
        )
    }

    #[test]
    fn a_record_that_is_acknowledged_without_an_offset_must_still_be_read_once() {
        let acked = "acked 0 None 0 5, ";
        assert_eq!(verdict(&format!("{acked}read 0 0 0, ")), "fine");
        assert_eq!(verdict(acked), "0 was acknowledged and never read");
        assert_eq!(
            verdict(&format!("{acked}read 0 0 0, read 0 1 0, ")),
            "at (0, 1), None was acknowledged and Some(0) found"
        );
    }

    #[test]
    fn a_history_is_refused_if_a_record_is_lost_doubled_or_out_of_order() {
        let acked = "acked 0 0 0 5, acked 0 1 1 5, ";
        assert_eq!(
            verdict(&format!("{acked}a log line, read 0 0 0, read 0 1 1, ")),
            "fine"
        );
        assert_eq!(
            verdict(&format!("{acked}read 0 0 0, ")),
            "at (0, 1), Some(1) was acknowledged and None found"
        );
        assert_eq!(
            verdict(&format!("{acked}read 0 0 0, read 0 1 1, read 0 2 1, ")),
            "at (0, 2), None was acknowledged and Some(1) found"
        );
        assert_eq!(
            verdict(&format!("{acked}acked 0 1 2 5, ")),
            "1 is lost: its place (0, 1) was given to 2"
        );
        assert_eq!(verdict("acked 0 0 1 5, acked 0 1 0 5, "), "0 came after 1");
        assert_eq!(
            verdict("acked 0 0 1 5, "),
            "1 of 2 records were acknowledged"
        );
        assert_eq!(
            verdict("read 0 1 1, read 0 1 1, "),
            "the reader went back to (0, 1)"
        );
    }
}
