//! A client that writes and reads without pause, and the check of its history.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ottla_client::Client;
use tokio::process::Command;

use crate::process::{Process, tail};
use crate::{Cluster, Driver, stored};

/// Numbers by partition and offset.
type Placed = BTreeMap<(i32, i64), u64>;

/// A driver's `load` action, running.
#[derive(Debug)]
pub struct Load {
    process: Process,
}

impl Load {
    /// Starts writing to `topic`, and waits until records flow.
    pub async fn start(cluster: &Cluster, driver: Driver, topic: &str) -> Result<Self> {
        let mut command = driver.command("load", &cluster.bootstrap(), topic).await?;
        Self::spawn(
            &mut command,
            &cluster.dir().join(format!("load-{topic}.log")),
        )
        .await
    }

    /// Starts a command that is a `load` action, and waits until records flow.
    pub async fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let mut load = Self {
            process: Process::spawn(command.stdin(Stdio::piped()), log)?,
        };
        load.advance().await?;
        Ok(load)
    }

    /// Waits until some hundreds more records are acknowledged, with none missing before them.
    pub async fn advance(&mut self) -> Result<()> {
        const MORE: u64 = 300;
        let goal = History::parse(&self.process.output()?)?.written() + MORE;
        let reached = |output: &str| {
            let history = History::parse(output)?;
            let acked = history
                .acked
                .values()
                .filter(|&&number| number < goal)
                .count();
            ensure!(
                acked as u64 == goal,
                "{acked} of {goal} are\n{}",
                tail(&history.remarks)
            );
            Ok(())
        };
        self.process
            .watch("more records to be acknowledged", reached)
            .await
    }

    /// Stops it, and checks that it read what it wrote: none lost, doubled or out of order.
    pub async fn finish(self) -> Result<History> {
        let history = History::parse(&self.process.finish().await?)?;
        history.check()?;
        Ok(history)
    }
}

/// What a load saw.
#[derive(Debug, Default)]
pub struct History {
    acked: Placed,
    read: Placed,
    /// The partitions of numbers that were acknowledged without an offset, and are not yet read.
    unplaced: BTreeMap<u64, i32>,
    /// The client's own log.
    remarks: String,
    /// The longest time from a write to its acknowledgement.
    pub longest_wait: Duration,
}

impl History {
    fn parse(output: &str) -> Result<Self> {
        let mut history = Self::default();
        let mut positions = BTreeMap::new();
        for line in output
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
        {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["acked", partition, offset, number, wait_ms] => {
                    // librdkafka takes a batch's acknowledgement for that of an earlier one that
                    // is in doubt, whose offsets it then does not know.
                    if offset == "None" {
                        history.unplaced.insert(number.parse()?, partition.parse()?);
                    } else {
                        history.place((partition.parse()?, offset.parse()?), number.parse()?)?;
                    }
                    let wait = Duration::from_millis(wait_ms.parse()?);
                    history.longest_wait = history.longest_wait.max(wait);
                }
                ["read", partition, offset, number] => {
                    let place = (partition.parse()?, offset.parse()?);
                    let before = positions.insert(place.0, place.1);
                    ensure!(before < Some(place.1), "the reader went back to {place:?}");
                    history.read.insert(place, number.parse()?);
                }
                _ => history.remarks.push_str(line),
            }
        }
        for (place, number) in history.read.clone() {
            if history.unplaced.get(&number) == Some(&place.0) {
                history.unplaced.remove(&number);
                history.place(place, number)?;
            }
        }
        Ok(history)
    }

    fn place(&mut self, place: (i32, i64), number: u64) -> Result<()> {
        match self.acked.insert(place, number) {
            Some(earlier) => bail!("{earlier} is lost: its place {place:?} was given to {number}"),
            None => Ok(()),
        }
    }

    /// How many records were written, up to the latest that was acknowledged.
    pub fn written(&self) -> u64 {
        self.acked.values().max().map_or(0, |last| last + 1)
    }

    fn check(&self) -> Result<()> {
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
        let checked = History::parse(&lines.replace(", ", "\n")).and_then(|it| it.check());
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
