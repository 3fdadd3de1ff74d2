//! `ottla produce`

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{InitProducerIdRequest, MetadataRequest};
use ottla_client::{Client, Error, check, text};
use ottla_wire::{BatchBuilder, Compression, ErrorCode, ProducerId};

use crate::connect::{Connect, retry};
use crate::report::{Format, Report, row};
use crate::topic::partitions;

/// Well under the default `max.message.bytes`.
const BATCH_BYTES: usize = 256 << 10;
/// What a record may add to its key and value.
const RECORD_OVERHEAD: usize = 24;
/// The default limit on a whole request.
const MAX_LINE_BYTES: u64 = 100 << 20;

#[derive(clap::Args)]
#[command(after_help = "\
Records are written once each, with acks=all. A key goes where Kafka's Java client would put it.
Example:
  printf 'k1:hello\\nk2:world\\n' | ottla produce greetings --key-separator :")]
pub struct Args {
    topic: String,
    /// Take what comes before this in each line as the key
    #[arg(long, short, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// [default: by key, or in turn]
    #[arg(long, short, value_name = "N")]
    partition: Option<i32>,
    #[command(flatten)]
    connect: Connect,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let mut producer = Producer::start(self.connect.client()?, &self).await?;
        let fed = self.feed(&mut producer).await;
        let written = producer.written;
        fed.with_context(|| format!("stopped after {written} records"))?;
        match self.connect.output {
            Format::Json => Report::new(row![records: written]).print(Format::Json),
            Format::Table => Ok(()),
        }
    }

    /// Reading blocks the runtime, which has nothing else to do meanwhile.
    async fn feed(&self, producer: &mut Producer) -> Result<()> {
        let mut input = BufReader::with_capacity(BATCH_BYTES, io::stdin());
        let mut line = Vec::new();
        while input
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)?
            > 0
        {
            let record = self.split(&line);
            if record.is_err() || producer.bytes + line.len() > BATCH_BYTES {
                producer.flush().await?;
            }
            let (key, value) = record?;
            producer.push(key, value);
            // The next line may be long in coming.
            if !input.buffer().contains(&b'\n') {
                producer.flush().await?;
            }
            line.clear();
        }
        Ok(())
    }

    fn split<'a>(&self, line: &'a [u8]) -> Result<(Option<&'a [u8]>, &'a [u8])> {
        ensure!(
            (line.len() as u64) < MAX_LINE_BYTES,
            "the next line is 100 MiB or longer"
        );
        let unended = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
        let line = unended.unwrap_or(line);
        let Some(separator) = &self.key_separator else {
            return Ok((None, line));
        };
        let at = line
            .windows(separator.len())
            .position(|it| it == separator.as_bytes());
        let at = at.with_context(|| format!("the next line has no {separator:?}"))?;
        Ok((Some(&line[..at]), &line[at + separator.len()..]))
    }
}

/// An idempotent producer, so that a batch can be sent again when its leader changes.
struct Producer {
    client: Client,
    topic: String,
    partitions: Vec<i32>,
    id: (ProducerId, i16),
    sequences: BTreeMap<i32, i32>,
    batches: BTreeMap<i32, BatchBuilder>,
    bytes: usize,
    /// Records without a key share a partition until the next flush.
    turn: usize,
    written: u64,
}

impl Producer {
    async fn start(mut client: Client, args: &Args) -> Result<Self> {
        let topic = args.topic.clone();
        create_if_allowed(&mut client, &topic).await?;
        let partitions = partitions(
            &retry(async || client.topic(&topic).await).await?,
            args.partition,
        )?;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let id = retry(async || {
            let reply = client.call(&request).await?;
            check("a producer id", reply.error_code, None)?;
            Ok((ProducerId(reply.producer_id.0), reply.producer_epoch))
        });
        let id = id.await?;
        let (sequences, batches) = Default::default();
        let turn = id.0.0 as usize;
        Ok(Self {
            client,
            topic,
            partitions,
            id,
            sequences,
            batches,
            bytes: 0,
            turn,
            written: 0,
        })
    }

    fn push(&mut self, key: Option<&[u8]>, value: &[u8]) {
        let choice = key.map_or(self.turn, |key| (murmur2(key) & 0x7fff_ffff) as usize);
        let index = self.partitions[choice % self.partitions.len()];
        let batch = self.batches.entry(index).or_insert_with(|| {
            let sequence = self.sequences.get(&index).copied().unwrap_or(0);
            BatchBuilder::new(Compression::None).producer(self.id.0, self.id.1, sequence)
        });
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_millis() as i64;
        batch.push(now, key, Some(value));
        self.bytes += key.map_or(0, <[u8]>::len) + value.len() + RECORD_OVERHEAD;
    }

    async fn flush(&mut self) -> Result<(), Error> {
        while let Some((index, batch)) = self.batches.pop_first() {
            let (count, batch) = (batch.record_count(), batch.finish().freeze());
            retry(async || self.client.produce(&self.topic, index, batch.clone()).await).await?;
            let sequence = self.sequences.entry(index).or_default();
            *sequence = sequence.wrapping_add(count) & i32::MAX;
            self.written += count as u64;
        }
        self.bytes = 0;
        self.turn = self.turn.wrapping_add(1);
        Ok(())
    }
}

/// Asks for the topic as producers do. A broker that creates it says "unknown" until it has.
async fn create_if_allowed(client: &mut Client, topic: &str) -> Result<(), Error> {
    let wanted = MetadataRequestTopic::default().with_name(Some(text(topic)));
    let request = MetadataRequest::default().with_topics(Some(vec![wanted]));
    let unknown = ErrorCode::UnknownTopicOrPartition.code();
    for _ in 0..40 {
        if client
            .call(&request)
            .await?
            .topics
            .iter()
            .all(|it| it.error_code != unknown)
        {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    Ok(())
}

/// MurmurHash2 with the seed of Kafka's default partitioner.
fn murmur2(key: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ (word >> 24)).wrapping_mul(M);
    }
    if !tail.is_empty() {
        let word = tail
            .iter()
            .rfold(0, |word, byte| (word << 8) | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}
