//! One attempt's turn with the brokers: a consistent cut, and the pins that keep it readable.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{ListTransactionsRequest, MetadataResponse};
use ottla_client::{Connection, Options, check, text};
use ottla_metadata::backup::{Answer, Led, Pins, Range, SESSION_LIMIT, Step};
use ottla_wire::{PartitionId, TopicId};

use super::describe::{Groups, group_offsets};
use crate::brokers::call;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(2);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// What was read while no transaction could commit.
#[derive(Default)]
pub struct Snapshot {
    pub partitions: BTreeMap<PartitionId, Led>,
    pub groups: Groups,
    pub next_producer_id: i64,
}

pub struct Session {
    id: u64,
    /// In the order of their ids.
    brokers: Vec<Connection>,
    /// The place in `brokers` of each partition's leader.
    leaders: BTreeMap<PartitionId, usize>,
}

impl Session {
    /// Connects to every live broker, so that no time goes on that during the hold.
    pub async fn open(metadata: &MetadataResponse, options: &Options) -> Result<Self> {
        let mut brokers: Vec<_> = metadata.brokers.iter().collect();
        brokers.sort_by_key(|broker| broker.node_id);
        let connect = async |broker: &&MetadataResponseBroker| {
            let address = match broker.host.contains(':') {
                true => format!("[{}]:{}", broker.host, broker.port),
                false => format!("{}:{}", broker.host, broker.port),
            };
            Connection::open(&address, options).await
        };
        Ok(Self {
            id: uuid::Uuid::new_v4().as_u64_pair().1,
            brokers: try_join_all(brokers.iter().map(connect)).await?,
            leaders: BTreeMap::new(),
        })
    }

    /// Leaves commits held, until the first [`Self::pin`].
    pub async fn cut(&mut self) -> Result<Snapshot> {
        // The first broker decides between sidecars that try at once.
        if let Some(first) = self.brokers.first_mut() {
            call(first, self.id, Step::Hold(())).await?;
        }
        let mut answers = self.ask_all(|_| Step::Hold(())).await?;
        while !answers.iter().all(|answer| answer.is_settled) || self.is_ending().await? {
            tokio::time::sleep(POLL).await;
            answers = self.ask_all(|_| Step::Hold(())).await?;
        }
        let mut snapshot = Snapshot::default();
        // Before the records, so that no group is past the end of a log.
        for groups in try_join_all(self.brokers.iter_mut().map(group_offsets)).await? {
            snapshot.groups.extend(groups);
        }
        let cuts = self.ask_all(|_| Step::Cut(())).await?;
        for (broker, answer) in answers.iter().enumerate().chain(cuts.iter().enumerate()) {
            snapshot.next_producer_id = snapshot.next_producer_id.max(answer.next_producer_id);
            for led in &answer.partitions {
                let id = led.committed.partition.into();
                if snapshot
                    .partitions
                    .get(&id)
                    .is_none_or(|rival| rival.leader_epoch < led.leader_epoch)
                {
                    snapshot.partitions.insert(id, *led);
                    self.leaders.insert(id, broker);
                }
            }
        }
        Ok(snapshot)
    }

    /// Whether any transaction is decided and still lacks a marker. An abort counts, because a
    /// commit that was taken before the hold may be waiting behind it.
    async fn is_ending(&mut self) -> Result<bool> {
        let states = ["PrepareCommit", "PrepareAbort"].map(text).to_vec();
        let request = ListTransactionsRequest::default().with_state_filters(states);
        let replies =
            try_join_all(self.brokers.iter_mut().map(|broker| broker.call(&request))).await?;
        for reply in &replies {
            check("the list of transactions", reply.error_code, None)?;
        }
        Ok(replies
            .iter()
            .any(|reply| !reply.transaction_states.is_empty()))
    }

    /// Lets commits go on, and keeps only these ranges pinned. Success proves that the hold and the
    /// earlier pins lasted until now.
    pub async fn pin(&mut self, ranges: Vec<Range>) -> Result<()> {
        let mut pins = vec![Pins::default(); self.brokers.len()];
        for range in ranges {
            pins[self.leaders[&range.partition.into()]]
                .ranges
                .push(range);
        }
        self.ask_all(|broker| Step::Pin(std::mem::take(&mut pins[broker])))
            .await
            .map(drop)
    }

    /// Runs `work`, and fails unless the turn, and the pins on `ranges`, lasted all the while.
    pub async fn while_pinned<T>(
        &mut self,
        ranges: impl Fn() -> Vec<Range>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            let finished = tokio::time::timeout(SESSION_LIMIT / 4, &mut work).await;
            let finished = finished.ok().transpose()?;
            self.pin(ranges()).await?;
            if let Some(outcome) = finished {
                return Ok(outcome);
            }
        }
    }

    /// A broker that doesn't hear of it lets the session lapse.
    pub async fn release(mut self) {
        let released = self.ask_all(|_| Step::Release(()));
        tokio::time::timeout(RELEASE_TIMEOUT, released).await.ok();
    }

    async fn ask_all(&mut self, mut step: impl FnMut(usize) -> Step) -> Result<Vec<Answer>> {
        let brokers = self.brokers.iter_mut().enumerate();
        let calls = brokers.map(|(place, broker)| call(broker, self.id, step(place)));
        join_all(calls).await.into_iter().collect()
    }
}

impl Snapshot {
    pub fn ranges(&self) -> Vec<Range> {
        self.partitions.values().map(|led| led.committed).collect()
    }

    /// Fails unless every partition was cut by the leader that it has by `metadata`, which must be
    /// newer. A deposed leader's high watermark is old, and a new coordinator was not held.
    pub fn check(&self, metadata: &MetadataResponse) -> Result<()> {
        for topic in &metadata.topics {
            for partition in &topic.partitions {
                let index = partition.partition_index;
                let led = self.partitions.get(&PartitionId {
                    topic: TopicId(topic.topic_id),
                    index,
                });
                if led.is_none_or(|led| led.leader_epoch != partition.leader_epoch) {
                    let name = topic.name.as_ref().map_or("", |name| name.as_str());
                    return Err(Error::Moved(format!(
                        "partition {index} of {name:?} has no steady leader"
                    )));
                }
            }
        }
        Ok(())
    }
}
