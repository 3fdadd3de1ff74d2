//! Making batches whose records can be told apart, and reading them back.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use ottla_wire::{
    Batch, BatchBuilder, BatchError, Compression, LeaderEpoch, Offset, PartitionId, ProducerId,
    Record, batches,
};

use super::Route;
use crate::checkers::{Content, RecordId, Sent, Writer};
use crate::scenario::Topic;
use crate::world::World;

const ID_HEADER: &str = "id";
/// Few, so that compaction has much to do.
const KEYS: u8 = 6;

/// Who writes a batch, and where in its sequence.
#[derive(Clone, Copy)]
pub struct Author {
    pub writer: Writer,
    pub id: ProducerId,
    pub epoch: i16,
    pub sequence: i32,
}

/// A batch, kept until it is acknowledged.
pub struct Outgoing {
    pub topic: Topic,
    pub partition: PartitionId,
    pub bytes: Bytes,
    pub ids: Vec<RecordId>,
}

impl Outgoing {
    pub fn draw(world: &World, route: &Route, author: Option<Author>) -> Self {
        let (
            dice,
            Route {
                topic, partition, ..
            },
        ) = (&world.dice, *route);
        // zstd would need a newer Produce than some clients use.
        let compressed = dice.pick(&[Compression::Gzip, Compression::Snappy, Compression::Lz4]);
        let mut builder = BatchBuilder::new(if dice.percent(10) {
            compressed
        } else {
            Compression::None
        });
        let writer = author.map(|author| author.writer);
        if let Some(Author {
            id,
            epoch,
            sequence,
            ..
        }) = author
        {
            builder = builder.producer(id, epoch, sequence);
        }
        if let Some(Writer::Transaction(_)) = writer {
            builder = builder.transactional();
        }
        // A tombstone can vanish unread, so only a writer that learns every offset may send one.
        let may_delete = topic == Topic::Table && matches!(writer, Some(Writer::Idempotent(_)));
        let mut push = |_| {
            let (key, is_tombstone) = (dice.range(0..KEYS), may_delete && dice.percent(30));
            let id = world.checkers().ledger.send(Sent {
                partition,
                writer,
                key,
                is_tombstone,
            });
            let size = if dice.percent(4) {
                dice.range(0..6000)
            } else {
                dice.range(0..60)
            };
            let value = (!is_tombstone).then(|| vec![id.0 as u8; size]);
            let headers = [(ID_HEADER, Some(&id.0.to_be_bytes()[..]))];
            builder.push_with_headers(
                world.agenda.unix_ms(),
                Some(&[key]),
                value.as_deref(),
                &headers,
            );
            id
        };
        let ids = (0..dice.range(1..=3)).map(&mut push).collect();
        Self {
            topic,
            partition,
            bytes: builder.finish().freeze(),
            ids,
        }
    }

    /// Tells the checkers of an `acks=all` acknowledgement.
    pub fn acknowledged(&self, world: &World, base: Offset) {
        let (partition, end) = (self.partition, base + self.ids.len() as i64);
        tracing::debug!(%partition, ids = ?self.ids, %base, "acknowledged");
        world.promise(partition, end);
        let mut checkers = world.checkers();
        for (index, id) in (0..).zip(&self.ids) {
            checkers.committed(partition, base + index, Content::Record(*id));
        }
        if let Some(epoch) = checkers
            .metadata
            .image()
            .partition(partition)
            .map(|it| it.leader_epoch)
        {
            checkers.watermarks.reached(partition, epoch, end);
        }
    }
}

/// One offset of a log.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
    pub producer: Option<ProducerId>,
    pub content: Content,
    /// Whether a `read_committed` consumer is shown it, if it was read that way.
    pub is_visible: Option<bool>,
}

/// One answer's records.
pub struct Fetched {
    pub entries: Vec<Entry>,
    /// Where to read on.
    pub next: Offset,
    /// The leader epoch of the last batch.
    pub epoch: Option<LeaderEpoch>,
}

impl Fetched {
    /// Applies the list of aborted transactions as Kafka's consumer does.
    pub fn parse(
        bytes: &[u8],
        from: Offset,
        aborted: Option<Vec<(ProducerId, Offset)>>,
    ) -> Result<Self, BatchError> {
        let reads_committed = aborted.is_some();
        let mut upcoming = aborted.unwrap_or_default();
        let mut aborting = BTreeSet::new();
        let mut fetched = Self {
            entries: Vec::new(),
            next: from,
            epoch: None,
        };
        for batch in batches(bytes) {
            let batch = match batch {
                // An answer may end in the middle of a batch.
                Err(BatchError::Truncated { .. }) => break,
                batch => batch?,
            };
            batch.verify_crc()?;
            let begun = upcoming.extract_if(.., |(_, first)| *first <= batch.last_offset());
            aborting.extend(begun.map(|(producer, _)| Some(producer)));
            let producer = batch.producer_id();
            if batch.marker().is_some_and(|marker| !marker.commit) {
                aborting.remove(&producer);
            }
            let is_visible = !(batch.is_transactional() && aborting.contains(&producer));
            for record in &batch.records()? {
                let record = record?;
                fetched
                    .entries
                    .extend((record.offset >= from).then(|| Entry {
                        offset: record.offset,
                        epoch: batch.leader_epoch(),
                        producer,
                        content: content(&batch, &record),
                        is_visible: reads_committed.then_some(is_visible),
                    }));
            }
            fetched.next = fetched.next.max(batch.end_offset());
            fetched.epoch = Some(batch.leader_epoch());
        }
        Ok(fetched)
    }
}

fn content(batch: &Batch<'_>, record: &Record<'_>) -> Content {
    if let Some(marker) = batch.marker() {
        return Content::Marker {
            commit: marker.commit,
        };
    }
    let value = record.value.unwrap_or_default();
    let Some((_, Some(mut id))) = record.headers.iter().next() else {
        let key = record.key.unwrap_or_default();
        return Content::Internal(crc_fast::crc32_iscsi(&[key, value].concat()));
    };
    let id = id.get_u32();
    assert!(
        *value == *vec![id as u8; value.len()],
        "the value of record {id} has changed"
    );
    Content::Record(RecordId(id))
}
