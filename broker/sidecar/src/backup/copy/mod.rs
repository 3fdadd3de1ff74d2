//! Bringing one partition's runs up to its cut.

use std::cell::Cell;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{BrokerId, FetchRequest, OffsetForLeaderEpochRequest};
use ottla_client::{Client, check, text};
use ottla_metadata::backup::{Led, Range};
use ottla_wire::{PartitionId, batches};

use crate::archive::{Cut, Run, chain};
use crate::{Archive, Error, Result};

/// A run is about this long, so it needs no multipart upload and little memory.
const RUN_BYTES: usize = 4 << 20;
/// The broker's data thread sends a reply in one piece, and producers wait for as long.
const FETCH_BYTES: usize = 256 << 10;
/// A compacted log is copied anew once its runs hold twice its size and this much more.
const SLACK_BYTES: u64 = 64 << 20;

/// How far a partition is archived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    lineage: i64,
    /// It never falls, though a new leader's log may start earlier: expiry takes what is before.
    start: i64,
    end: i64,
    /// Of the last batch.
    epoch: i32,
    bytes: u64,
    /// When the runs last held every tombstone and marker that could still have been removed.
    pub current_ms: i64,
}

impl Progress {
    fn new(unix_ms: i64) -> Self {
        Self {
            lineage: unix_ms,
            start: 0,
            end: 0,
            epoch: -1,
            bytes: 0,
            current_ms: unix_ms,
        }
    }

    /// Whether compaction has left the runs behind: by removing a tombstone that they lack, or by
    /// making them mostly waste.
    fn is_outdated(&self, led: &Led, unix_ms: i64) -> bool {
        led.delete_retention_ms.is_some_and(|kept_ms| {
            let may_lack = led.cleaned_to > self.end && unix_ms - self.current_ms >= kept_ms;
            may_lack || self.bytes > 2 * led.size + SLACK_BYTES
        })
    }
}

/// One partition's part in an attempt.
pub struct Task {
    topic: String,
    led: Led,
    /// `None` until the archive has been looked at.
    pub progress: Cell<Option<Progress>>,
    /// Its cut in the latest point, and that point's time.
    last_point: Option<(Cut, i64)>,
    /// The offset up to which this attempt no longer needs the log.
    copied: Cell<i64>,
    /// By this attempt.
    pub uploaded_bytes: Cell<u64>,
}

impl Task {
    pub fn new(
        topic: String,
        led: Led,
        progress: Option<Progress>,
        last_point: Option<(Cut, i64)>,
    ) -> Self {
        Self {
            topic,
            led,
            progress: Cell::new(progress),
            last_point,
            copied: Cell::new(led.committed.start),
            uploaded_bytes: Cell::new(0),
        }
    }

    pub fn id(&self) -> PartitionId {
        self.led.committed.partition.into()
    }

    pub fn uncopied(&self) -> Option<Range> {
        let range = Range {
            start: self.copied.get(),
            ..self.led.committed
        };
        (range.start < range.end).then_some(range)
    }

    pub async fn run(&self, client: &mut Client, archive: &Archive, unix_ms: i64) -> Result<Cut> {
        let Range { start, end, .. } = self.led.committed;
        let known = match self.progress.get() {
            None if end > 0 => self.find_progress(archive).await?,
            known => known,
        };
        let mut progress = match known.filter(|known| !known.is_outdated(&self.led, unix_ms)) {
            Some(known) if self.continues(client, &known).await? => known,
            _ => Progress::new(unix_ms),
        };
        progress.start = progress.start.max(start);
        let (lineage, from) = (progress.lineage, progress.end.max(progress.start));
        self.progress.set(Some(progress));
        self.copied.set(from);
        let mut next = self.read(client, lineage, from).await?;
        while let Some((run, pieces)) = next {
            let read = self.read(client, lineage, run.end);
            let (stored, read) = tokio::join!(archive.put_run(run, pieces), read);
            let size = stored?.size;
            (progress.end, progress.epoch) = (run.end, run.epoch);
            progress.bytes += size;
            self.progress.set(Some(progress));
            self.copied.set(run.end);
            self.uploaded_bytes.update(|bytes| bytes + size);
            next = read?;
        }
        Ok(Cut {
            lineage,
            start: progress.start,
            end,
        })
    }

    /// The newest lineage, if it has no hole after the log's start.
    ///
    /// Never one older than the latest point's, which may have no run: expiry deletes those.
    async fn find_progress(&self, archive: &Archive) -> Result<Option<Progress>> {
        let runs = archive.runs(self.id()).await?;
        let least = self.last_point.map_or(0, |(cut, _)| cut.lineage);
        let last = runs.iter().max_by_key(|run| (run.lineage, run.end));
        let Some(&Run {
            lineage,
            end,
            epoch,
            ..
        }) = last.filter(|run| run.lineage >= least)
        else {
            return Ok(None);
        };
        let pointed = self.last_point.filter(|(cut, _)| cut.lineage == lineage);
        let start = pointed.map_or(0, |(cut, _)| cut.start);
        let start = start.max(self.led.committed.start);
        let needed = chain(
            &runs,
            self.id(),
            Cut {
                lineage,
                start,
                end,
            },
        );
        Ok(needed.ok().map(|needed| Progress {
            lineage,
            start,
            end,
            epoch,
            bytes: needed.iter().map(|run| run.size).sum(),
            current_ms: pointed.map_or(lineage, |(_, unix_ms)| unix_ms),
        }))
    }

    /// Whether the runs are a prefix of the log. After an unclean election they may not be.
    async fn continues(&self, client: &mut Client, known: &Progress) -> Result<bool> {
        let Range { start, end, .. } = self.led.committed;
        let is_within = known.start.max(known.end) <= end;
        if !is_within || known.end <= start || known.epoch == self.led.last_epoch {
            return Ok(is_within);
        }
        let asked = OffsetForLeaderPartition::default()
            .with_partition(self.id().index)
            .with_current_leader_epoch(self.led.leader_epoch)
            .with_leader_epoch(known.epoch);
        let asked = OffsetForLeaderTopic::default()
            .with_topic(text(&self.topic))
            .with_partitions(vec![asked]);
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(vec![asked]);
        let reply = client
            .leader(&self.topic, self.id().index)
            .await?
            .0
            .call(&request)
            .await?;
        let answer = self.only(reply.topics.into_iter().flat_map(|topic| topic.partitions))?;
        check(&self.subject(), answer.error_code, None)?;
        Ok(answer.leader_epoch == known.epoch && answer.end_offset >= known.end)
    }

    /// The next run from `start` on, unless that is the cut.
    async fn read(
        &self,
        client: &mut Client,
        lineage: i64,
        start: i64,
    ) -> Result<Option<(Run, Vec<Bytes>)>> {
        let cut = self.led.committed.end;
        let mut run = Run {
            partition: self.id(),
            lineage,
            start,
            end: start,
            epoch: -1,
            crc: 0,
            size: 0,
        };
        let (mut pieces, mut size) = (Vec::new(), 0);
        while run.end < cut && size + FETCH_BYTES <= RUN_BYTES {
            let records = self.fetch(client, run.end).await?;
            let (from, mut len) = (run.end, 0);
            for batch in batches(&records).map_while(Result::ok) {
                if batch.end_offset().0 > cut {
                    (run.end, run.epoch) = (cut, self.led.last_epoch);
                    break;
                }
                (run.end, run.epoch) = (batch.end_offset().0, batch.leader_epoch().0);
                len += batch.size();
            }
            if run.end <= from {
                return Err(Error::Moved(format!(
                    "{} has nothing at offset {from}",
                    self.subject()
                )));
            }
            pieces.push(records.slice(..len));
            size += len;
        }
        Ok((start < cut).then_some((run, pieces)))
    }

    /// Only from the leader that made the cut, which is the one that has it pinned.
    async fn fetch(&self, client: &mut Client, offset: i64) -> Result<Bytes> {
        let PartitionId { topic, index } = self.id();
        let wanted = FetchPartition::default()
            .with_partition(index)
            .with_current_leader_epoch(self.led.leader_epoch)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(FETCH_BYTES as i32);
        let wanted = FetchTopic::default()
            .with_topic_id(topic.0)
            .with_partitions(vec![wanted]);
        let request = FetchRequest::default().with_topics(vec![wanted]);
        let reply = client
            .leader(&self.topic, index)
            .await?
            .0
            .call(&request)
            .await?;
        check(&self.subject(), reply.error_code, None)?;
        let data = self.only(
            reply
                .responses
                .into_iter()
                .flat_map(|topic| topic.partitions),
        )?;
        // Whatever the cause, a new cut is the way on.
        check(&self.subject(), data.error_code, None)
            .map_err(|error| Error::Moved(error.to_string()))?;
        Ok(data.records.unwrap_or_default())
    }

    fn only<T>(&self, mut answers: impl Iterator<Item = T>) -> Result<T> {
        Ok(answers
            .next()
            .ok_or_else(|| ottla_client::Error::Omitted(self.subject()))?)
    }

    fn subject(&self) -> String {
        format!("partition {} of topic {:?}", self.id().index, self.topic)
    }
}

#[cfg(test)]
mod tests;
