//! The records and offsets that a cluster holds, to judge a client or a fault by.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use bytes::BytesMut;
use kafka_protocol::messages::OffsetFetchRequest;
use ottla_client::{Client, Coordinator, Isolation, Position, check, text};
use ottla_wire::{BatchBuilder, Compression, Offset, batches};

use crate::eventually;

/// The last version of OffsetFetch that asks about a single group.
const OFFSET_FETCH_VERSION: i16 = 7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub headers: Vec<(Vec<u8>, Vec<u8>)>,
    pub compression: Compression,
}

/// A batch of one record, as from a producer that is not idempotent.
pub fn batch(value: &[u8]) -> BytesMut {
    let mut builder = BatchBuilder::new(Compression::None);
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    builder.push(now.as_millis() as i64, None, Some(value));
    builder.finish()
}

/// Every record of a topic, aborted ones too, by partition and offset.
pub async fn records(client: &mut Client, topic: &str) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (partition, end) in end_offsets(client, topic).await? {
        // Seconds after a node has come back, its partitions return to it.
        let mut next = eventually("the leader to give its start", async || {
            let start = client.offset(topic, partition, Position::Start, Isolation::Uncommitted);
            Ok(start.await?)
        })
        .await?;
        while next < end {
            let wait = Duration::from_millis(100);
            let data = eventually("the leader to serve a fetch", async || {
                let fetch = client.fetch(topic, partition, next, Isolation::Uncommitted, wait);
                Ok(fetch.await?)
            })
            .await?;
            next = unpack(
                &data.records.unwrap_or_default(),
                partition,
                next,
                &mut records,
            )?;
        }
    }
    Ok(records)
}

/// Adds the records from `next` on, and returns the offset after the last whole batch.
fn unpack(
    bytes: &[u8],
    partition: i32,
    mut next: Offset,
    into: &mut Vec<Record>,
) -> Result<Offset> {
    // A reply may end in part of a batch.
    for batch in batches(bytes).map_while(Result::ok) {
        batch.verify_crc()?;
        for record in batch.records()?.iter() {
            let record = record?;
            if batch.is_control() || record.offset < next {
                continue;
            }
            let owned = |bytes: Option<&[u8]>| bytes.unwrap_or_default().to_vec();
            let headers = record
                .headers
                .iter()
                .map(|(name, value)| (name.to_vec(), owned(value)));
            into.push(Record {
                partition,
                offset: record.offset.0,
                key: owned(record.key),
                value: owned(record.value),
                headers: headers.collect(),
                compression: batch.compression(),
            });
        }
        next = batch.end_offset();
    }
    Ok(next)
}

/// The high watermark of each partition. A leader that is new needs a moment to learn its own.
pub async fn end_offsets(client: &mut Client, topic: &str) -> Result<BTreeMap<i32, Offset>> {
    eventually("every leader to know its end", async || {
        let mut ends = BTreeMap::new();
        for index in 0..client.topic(topic).await?.partitions.len() as i32 {
            let end = client
                .offset(topic, index, Position::End, Isolation::Uncommitted)
                .await?;
            ends.insert(index, end);
        }
        Ok(ends)
    })
    .await
}

/// What `group` has committed for each partition of `topic`, once no transaction is pending on it.
pub async fn committed(
    client: &mut Client,
    group: &str,
    topic: &str,
) -> Result<BTreeMap<i32, Offset>> {
    let request = OffsetFetchRequest::default()
        .with_group_id(text(group))
        .with_topics(None)
        .with_require_stable(true);
    eventually("the group's offsets to be stable", async || {
        let coordinator = client.coordinator(Coordinator::Group, group).await?;
        let reply = coordinator.call_at(OFFSET_FETCH_VERSION, &request).await?;
        check(group, reply.error_code, None)?;
        let mut offsets = BTreeMap::new();
        for entry in reply
            .topics
            .iter()
            .filter(|entry| entry.name.as_str() == topic)
        {
            for partition in &entry.partitions {
                check(group, partition.error_code, None)?;
                offsets.insert(
                    partition.partition_index,
                    Offset(partition.committed_offset),
                );
            }
        }
        Ok(offsets)
    })
    .await
}

/// The files of batches anywhere below `dir`, in order.
pub fn batch_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(batch_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "log") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
