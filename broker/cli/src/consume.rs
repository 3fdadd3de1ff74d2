//! `ottla consume`

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};
use std::str::FromStr;

use anyhow::{Context, Result};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use ottla_client::{Client, Error, Isolation, Position, check, text};
use ottla_wire::{Batch, NodeId, Offset, Record, batches};
use serde_json::json;

use crate::connect::{Connect, retry};
use crate::report::Format;
use crate::topic::partitions;

const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 16 << 20;
/// Leaders are asked in turn, so an idle one may keep the others waiting this long.
const IDLE_WAIT_MS: i32 = 100;

/// A place in a partition, as people name it.
#[derive(Clone, Copy)]
pub enum Place {
    Named(Position),
    Offset(Offset),
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |digits: &str| digits.parse().ok().filter(|number| *number >= 0);
        let place = match (text, text.strip_prefix('@')) {
            ("start" | "earliest", _) => Some(Self::Named(Position::Start)),
            ("end" | "latest", _) => Some(Self::Named(Position::End)),
            (_, Some(ms)) => number(ms).map(|ms| Self::Named(Position::Time(ms))),
            _ => number(text).map(|offset| Self::Offset(Offset(offset))),
        };
        place.ok_or("write start, end, an offset, or @ and milliseconds since 1970")
    }
}

impl Place {
    /// The nearest offset that the partition has.
    pub async fn find(
        self,
        client: &mut Client,
        topic: &str,
        index: i32,
        isolation: Isolation,
    ) -> Result<Offset, Error> {
        let mut at = async |position| {
            retry(async || client.offset(topic, index, position, isolation).await).await
        };
        match self {
            Self::Offset(offset) => Ok(offset
                .max(at(Position::Start).await?)
                .min(at(Position::End).await?)),
            Self::Named(position) => match at(position).await? {
                Offset::NONE => at(Position::End).await,
                offset => Ok(offset),
            },
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
It prints each committed record's value on a line, or with --output json one object a line.
It joins no group and commits no offset. Example:
  ottla consume orders --from end --follow --output json")]
pub struct Args {
    topic: String,
    /// start, end, an offset, or @ and milliseconds since 1970
    #[arg(long, value_name = "PLACE", default_value = "start")]
    from: Place,
    /// Wait for new records, instead of stopping at the end
    #[arg(long, short)]
    follow: bool,
    /// Stop after this many records
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// [default: all]
    #[arg(long, short, value_name = "N")]
    partition: Option<i32>,
    /// Print the key and this before each value
    #[arg(long, short, value_name = "TEXT")]
    key_separator: Option<String>,
    #[command(flatten)]
    connect: Connect,
}

/// The offsets of a partition that are yet to be printed.
struct Unread {
    next: Offset,
    end: Offset,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (client, topic) = (&mut self.connect.client()?, &self.topic);
        let mut unread = BTreeMap::new();
        for index in partitions(&client.topic(topic).await?, self.partition)? {
            let next = self
                .from
                .find(client, topic, index, Isolation::Committed)
                .await?;
            let end = Place::Named(Position::End).find(client, topic, index, Isolation::Committed);
            let end = if self.follow {
                Offset(i64::MAX)
            } else {
                end.await?
            };
            unread.insert(index, Unread { next, end });
        }
        let left = self.count.unwrap_or(u64::MAX);
        let mut printer = Printer {
            args: &self,
            out: BufWriter::new(io::stdout()),
            left,
        };
        let mut wait_ms = 0;
        loop {
            unread.retain(|_, range| range.next < range.end);
            if unread.is_empty() || printer.left == 0 {
                return Ok(());
            }
            let left = printer.left;
            for data in retry(async || fetch(client, topic, &unread, wait_ms).await).await? {
                if let Some(range) = unread.get_mut(&data.partition_index) {
                    printer.print_partition(&data, range)?;
                }
            }
            printer.out.flush()?;
            wait_ms = if printer.left == left {
                IDLE_WAIT_MS
            } else {
                0
            };
        }
    }
}

/// One fetch from each leader.
async fn fetch(
    client: &mut Client,
    name: &str,
    unread: &BTreeMap<i32, Unread>,
    wait_ms: i32,
) -> Result<Vec<PartitionData>, Error> {
    let topic = client.topic(name).await?;
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for partition in &topic.partitions {
        let Some(range) = unread.get(&partition.partition_index) else {
            continue;
        };
        let subject = format!("partition {} of topic {name:?}", partition.partition_index);
        check(&subject, partition.error_code, None)?;
        let wanted = FetchPartition::default()
            .with_partition(partition.partition_index)
            .with_fetch_offset(range.next.0)
            .with_partition_max_bytes(PARTITION_BYTES);
        by_leader
            .entry(NodeId(partition.leader_id.0))
            .or_default()
            .push(wanted);
    }
    let mut fetched = Vec::new();
    for (leader, partitions) in by_leader {
        let wanted = FetchTopic::default()
            .with_topic(text(name))
            .with_topic_id(topic.topic_id);
        let request = FetchRequest::default()
            .with_max_wait_ms(wait_ms)
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES)
            .with_isolation_level(Isolation::Committed as i8)
            .with_topics(vec![wanted.with_partitions(partitions)]);
        let reply = client.broker(leader).await?.call(&request).await?;
        check(&format!("topic {name:?}"), reply.error_code, None)?;
        fetched.extend(
            reply
                .responses
                .into_iter()
                .flat_map(|topic| topic.partitions),
        );
    }
    for data in &fetched {
        check(
            &format!("partition {} of topic {name:?}", data.partition_index),
            data.error_code,
            None,
        )?;
    }
    Ok(fetched)
}

/// Tells, in order of offset, which batches of a fetch belong to aborted transactions.
struct Aborted {
    /// Where each begins, and its producer.
    ahead: BTreeSet<(i64, i64)>,
    open: BTreeSet<i64>,
}

impl Aborted {
    fn new(data: &PartitionData) -> Self {
        let listed = data.aborted_transactions.iter().flatten();
        let ahead = listed
            .map(|it| (it.first_offset, it.producer_id.0))
            .collect();
        Self {
            ahead,
            open: BTreeSet::new(),
        }
    }

    fn hides(&mut self, batch: &Batch) -> bool {
        while self
            .ahead
            .first()
            .is_some_and(|(first, _)| *first <= batch.last_offset().0)
        {
            self.open
                .extend(self.ahead.pop_first().map(|(_, producer)| producer));
        }
        let producer = batch.producer_id().map_or(-1, |id| id.0);
        if batch.is_control() {
            self.open.remove(&producer);
        }
        batch.is_control() || (batch.is_transactional() && self.open.contains(&producer))
    }
}

struct Printer<'a> {
    args: &'a Args,
    out: BufWriter<io::Stdout>,
    left: u64,
}

impl Printer<'_> {
    fn print_partition(&mut self, data: &PartitionData, unread: &mut Unread) -> Result<()> {
        let mut aborted = Aborted::new(data);
        let damaged = |at: Offset| format!("partition {} at offset {at}", data.partition_index);
        // A broker may cut the last batch short.
        for batch in batches(data.records.as_deref().unwrap_or_default()).map_while(Result::ok) {
            batch.verify_crc().with_context(|| damaged(unread.next))?;
            if !aborted.hides(&batch) {
                for record in batch
                    .records()
                    .with_context(|| damaged(unread.next))?
                    .iter()
                {
                    let record = record.with_context(|| damaged(unread.next))?;
                    if self.left > 0 && (unread.next..unread.end).contains(&record.offset) {
                        self.left -= 1;
                        self.print(data.partition_index, &record)?;
                    }
                }
            }
            unread.next = unread.next.max(batch.end_offset());
        }
        Ok(())
    }

    fn print(&mut self, partition: i32, record: &Record) -> io::Result<()> {
        if self.args.connect.output == Format::Json {
            let text = String::from_utf8_lossy;
            let header = |(name, value): (_, Option<_>)| json!([text(name), value.map(text)]);
            let object = json!({
                "partition": partition,
                "offset": record.offset.0,
                "timestamp": record.timestamp,
                "key": record.key.map(text),
                "value": record.value.map(text),
                "headers": record.headers.iter().map(header).collect::<Vec<_>>(),
            });
            return writeln!(self.out, "{object}");
        }
        if let Some(separator) = &self.args.key_separator {
            self.out.write_all(record.key.unwrap_or_default())?;
            self.out.write_all(separator.as_bytes())?;
        }
        self.out.write_all(record.value.unwrap_or_default())?;
        self.out.write_all(b"\n")
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::AbortedTransaction;
    use ottla_wire::{BatchBuilder, Compression, LeaderEpoch, ProducerId, marker, stamp};

    use super::*;

    #[test]
    fn only_the_aborted_transaction_of_a_producer_is_hidden() {
        let data = |producer| {
            let builder = BatchBuilder::new(Compression::None);
            let mut builder = builder.producer(ProducerId(producer), 0, 0).transactional();
            builder.push(0, None, Some(b"value"));
            builder.finish()
        };
        let end = |commit| marker(ProducerId(1), 0, commit, 0, 0);
        let log = [data(1), end(true), data(1), data(2), end(false), data(1)];
        let listed = AbortedTransaction::default()
            .with_producer_id(1.into())
            .with_first_offset(2);
        let fetched = PartitionData::default().with_aborted_transactions(Some(vec![listed]));
        let (mut aborted, mut shown) = (Aborted::new(&fetched), Vec::new());
        for (offset, mut bytes) in (0..).zip(log) {
            stamp(&mut bytes, Offset(offset), LeaderEpoch(0));
            shown.extend((!aborted.hides(&Batch::parse(&bytes).unwrap())).then_some(offset));
        }
        assert_eq!(shown, [0, 3, 5]);
    }
}
