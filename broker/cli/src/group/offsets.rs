//! A group's committed offsets.

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use ottla_client::{Client, Coordinator, Error, Isolation, Position, check, text};
use ottla_wire::Offset;

use super::{ensure_idle, subject};
use crate::connect::retry;
use crate::consume::Place;
use crate::report::{Report, Row, row};
use crate::terminal::Consent;
use crate::topic::partitions;

/// The last versions that name topics and ask about one group.
const FETCH_VERSION: i16 = 7;
const COMMIT_VERSION: i16 = 9;

async fn committed(
    client: &mut Client,
    group: &str,
) -> Result<BTreeMap<(String, i32), i64>, Error> {
    let request = OffsetFetchRequest::default()
        .with_group_id(text(group))
        .with_topics(None);
    let coordinator = client.coordinator(Coordinator::Group, group).await?;
    let reply = coordinator.call_at(FETCH_VERSION, &request).await?;
    check(&subject(group), reply.error_code, None)?;
    let mut offsets = BTreeMap::new();
    for topic in &reply.topics {
        for it in &topic.partitions {
            check(&subject(group), it.error_code, None)?;
            offsets.insert(
                (topic.name.to_string(), it.partition_index),
                it.committed_offset,
            );
        }
    }
    Ok(offsets)
}

/// The group's lag in all, unless a partition does not answer, and in each partition.
pub async fn lag(client: &mut Client, group: &str) -> Result<(Option<i64>, Vec<Row>)> {
    let (mut total, mut rows) = (Some(0), Vec::new());
    for ((topic, index), offset) in retry(async || committed(client, group).await).await? {
        let end = client
            .offset(&topic, index, Position::End, Isolation::Uncommitted)
            .await;
        let end = end.ok().map(|end| end.0);
        let lag = end.map(|end| end.saturating_sub(offset).max(0));
        total = total
            .zip(lag)
            .map(|(total, lag): (i64, _)| total.saturating_add(lag));
        rows.push(row![topic: topic, partition: index, committed: offset, end: end, lag: lag]);
    }
    Ok((total, rows))
}

#[derive(clap::Args)]
pub struct Reset {
    group: String,
    #[arg(long, short)]
    topic: String,
    /// [default: all]
    #[arg(long, short, value_name = "N")]
    partition: Option<i32>,
    /// start, end, an offset, or @ and milliseconds since 1970
    #[arg(long, value_name = "PLACE")]
    to: Place,
    /// Only show the offsets that would be set
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Reset {
    pub async fn run(self, client: &mut Client) -> Result<Report> {
        let Self { group, topic, .. } = &self;
        let mut offsets = Vec::new();
        for index in partitions(&client.topic(topic).await?, self.partition)? {
            offsets.push((
                index,
                self.to
                    .find(client, topic, index, Isolation::Uncommitted)
                    .await?,
            ));
        }
        let before = retry(async || committed(client, group).await).await?;
        if !self.dry_run {
            ensure_idle(client, group).await?;
            self.consent
                .ask(format_args!("move {} in topic {topic:?}", subject(group)))?;
            retry(async || self.commit(client, &offsets).await).await?;
        }
        let rows = offsets.iter().map(|(index, offset)| {
            row![partition: index, from: before.get(&(topic.clone(), *index)), to: offset.0]
        });
        Ok(
            Report::new(row![group: group, topic: topic, dryRun: self.dry_run])
                .table("offsets", rows),
        )
    }

    async fn commit(&self, client: &mut Client, offsets: &[(i32, Offset)]) -> Result<(), Error> {
        let partitions = offsets.iter().map(|(index, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(*index)
                .with_committed_offset(offset.0)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(&self.topic))
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&self.group))
            .with_topics(vec![topic]);
        let coordinator = client.coordinator(Coordinator::Group, &self.group).await?;
        let reply = coordinator.call_at(COMMIT_VERSION, &request).await?;
        let mut results = reply.topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|it| check(&subject(&self.group), it.error_code, None))
    }
}
