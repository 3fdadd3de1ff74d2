//! Loading one partition's runs into its leader.

use std::time::Duration;

use bytes::Bytes;
use ottla_client::{Client, Isolation};
use ottla_metadata::backup::{Led, Load, Name, Range, Step};
use ottla_wire::{
    BatchBuilder, Compression, ErrorCode, LeaderEpoch, Offset, PartitionId, batches, stamp,
};

use super::Restore;
use crate::archive::{Cut, Run};
use crate::brokers::{call, patiently};
use crate::{Archive, Error, Result};

const POLL: Duration = Duration::from_millis(2);
const POLLS: usize = 1_000;

/// One partition that is being restored.
pub struct Target<'a> {
    pub restore: &'a Restore,
    pub client: &'a mut Client,
    pub topic: &'a str,
    pub index: i32,
}

impl Target<'_> {
    pub async fn fill(&mut self, chain: &[Run], cut: Cut, advance: &impl Fn()) -> Result<()> {
        let mut end = patiently(async || self.await_commit().await).await?.end;
        patiently(async || self.check_resumable(chain, end.min(cut.end)).await).await?;
        let (loaded, left) = chain.split_at(chain.partition_point(|run| run.end <= end));
        loaded.iter().for_each(|_| advance());
        let archive = &self.restore.archive;
        let mut next = download(archive, left.first()).await?;
        for place in 0..left.len() {
            let records = next;
            let loading = patiently(async || self.load(&records, end).await);
            (end, next) = tokio::try_join!(loading, download(archive, left.get(place + 1)))?;
            advance();
        }
        if end < cut.end {
            // The log had no record before its end, so an empty batch takes the offsets there.
            let mut filler = BatchBuilder::new(Compression::None).finish();
            stamp(&mut filler, Offset(cut.end - 1), LeaderEpoch::NONE);
            let filler = filler.freeze();
            patiently(async || self.load(&filler, end).await).await?;
        }
        let finish = |partition| {
            Step::Finish(Range {
                partition,
                start: cut.start,
                end: cut.end,
            })
        };
        let is_finished =
            |led: &Led| led.committed.end == led.end && led.committed.start >= cut.start;
        patiently(async || self.poll(finish, is_finished).await)
            .await
            .map(drop)
    }

    /// Fails if what the log holds up to `end` was written by a client, and not by a restore.
    async fn check_resumable(&mut self, chain: &[Run], end: i64) -> Result<()> {
        let Some(run) = chain.iter().find(|run| end > 0 && run.end >= end) else {
            return Ok(());
        };
        let (last, isolation) = (Offset(end - 1), Isolation::Uncommitted);
        let present = match self
            .client
            .fetch(self.topic, self.index, last, isolation, Duration::ZERO)
            .await
        {
            // Retention has removed it, whatever it was.
            Err(error) if error.code() == Some(ErrorCode::OffsetOutOfRange) => return Ok(()),
            fetched => fetched?.records.unwrap_or_default(),
        };
        let checksum = |records: &[u8]| {
            let batch = batches(records)
                .map_while(Result::ok)
                .find(|batch| batch.last_offset() == last);
            batch
                .filter(|batch| batch.record_count() > 0)
                .map(|batch| batch.crc())
        };
        if checksum(&present) != checksum(&self.restore.archive.get_run(run).await?) {
            return Err(Error::OtherRecords(self.topic.to_owned()));
        }
        Ok(())
    }

    /// Appends the batches that the log lacks, which ended at `before` when they were first tried.
    /// Returns its end once they are committed, so no change of leader can take them back.
    async fn load(&mut self, records: &Bytes, before: i64) -> Result<i64> {
        let after = self.await_commit().await?.end;
        let (mut skipped, mut reached) = (0, before);
        for batch in batches(records).map_while(Result::ok) {
            if batch.end_offset().0 <= after {
                (skipped, reached) = (skipped + batch.size(), reached.max(batch.end_offset().0));
            }
        }
        let records = records.slice(skipped..);
        // If the log holds anything but these batches, the broker refuses and says why.
        let load = |partition| {
            Step::Load(Load {
                partition,
                after: reached,
                records: records.clone(),
            })
        };
        let loaded = self.ask(load).await?.end;
        match self.await_commit().await?.end {
            end if end < loaded => Err(Error::Moved(
                "a new leader lacks what was loaded".to_owned(),
            )),
            _ => Ok(loaded),
        }
    }

    async fn await_commit(&mut self) -> Result<Led> {
        let look = |partition| {
            Step::Load(Load {
                partition,
                ..Load::default()
            })
        };
        self.poll(look, |led| led.committed.end == led.end).await
    }

    async fn poll(
        &mut self,
        step: impl Fn(Name) -> Step,
        is_done: impl Fn(&Led) -> bool,
    ) -> Result<Led> {
        for _ in 0..POLLS {
            let led = self.ask(&step).await?;
            if is_done(&led) {
                return Ok(led);
            }
            tokio::time::sleep(POLL).await;
        }
        Err(Error::Moved(format!(
            "the replicas of topic {:?} are not keeping up",
            self.topic
        )))
    }

    async fn ask(&mut self, step: impl Fn(Name) -> Step) -> Result<Led> {
        let (topic, index) = (self.topic, self.index);
        let asking = async {
            let (leader, topic) = self.client.leader(topic, index).await?;
            call(leader, 0, step(PartitionId { topic, index }.into())).await
        };
        let answer = asking
            .await
            .inspect_err(|_| *self.client = self.restore.cluster.client());
        let omitted = || ottla_client::Error::Omitted(format!("topic {topic:?}"));
        Ok(answer?.partitions.pop().ok_or_else(omitted)?)
    }
}

async fn download(archive: &Archive, run: Option<&Run>) -> Result<Bytes> {
    match run {
        Some(run) => patiently(async || archive.get_run(run).await).await,
        None => Ok(Bytes::new()),
    }
}
