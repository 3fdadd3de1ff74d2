//! DescribeTopicPartitions: topics in order of name, a page at a time.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use kafka_protocol::messages::{
    BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse as Page,
};
use ottla_metadata::{Image, Partition};
use ottla_wire::ErrorCode;

use super::name;
use crate::call::{Asker, Describe};
use crate::cluster::{Reach, TOPIC_OPERATIONS};
use crate::reply::{broker_ids, topic_name};

impl Describe for DescribeTopicPartitionsRequest {
    fn describe(&self, image: &Image, asker: &Asker, _: i16) -> Page {
        let named: BTreeSet<_> = self
            .topics
            .iter()
            .map(|topic| topic.name.as_str())
            .collect();
        let (from, index) = match &self.cursor {
            Some(cursor) => (cursor.topic_name.as_str(), cursor.partition_index),
            None => ("", 0),
        };
        let is_astray = self.cursor.is_some() && !named.is_empty() && !named.contains(from);
        if index < 0 || is_astray {
            let topics = self.topics.iter().map(|topic| {
                let entry = TopicEntry::default().with_name(Some(topic.name.clone()));
                entry.with_error_code(ErrorCode::InvalidRequest.code())
            });
            return Page::default().with_topics(topics.collect());
        }
        let names: Vec<&str> = if named.is_empty() {
            image.topics().map(|topic| &*topic.name).collect()
        } else {
            named.into_iter().collect()
        };
        let starts = (names.into_iter().skip_while(|name| *name < from))
            .map(|name| (name, if name == from { index as usize } else { 0 }));
        let wished = self.response_partition_limit.max(1) as usize;
        let room = wished.min(asker.settings.max_request_partitions);
        page(image, &Reach::new(image, asker), starts, room)
    }
}

/// Up to `room` partitions, from the given index of each topic.
fn page<'a>(
    image: &Image,
    reach: &Reach,
    starts: impl Iterator<Item = (&'a str, usize)>,
    mut room: usize,
) -> Page {
    let mut page = Page::default();
    for (name, start) in starts {
        let cursor = |index: usize| {
            let cursor = Cursor::default().with_topic_name(topic_name(name));
            Some(cursor.with_partition_index(index as i32))
        };
        if room == 0 {
            return page.with_next_cursor(cursor(0));
        }
        let entry = TopicEntry::default()
            .with_name(Some(topic_name(name)))
            .with_topic_authorized_operations(TOPIC_OPERATIONS);
        let Some(topic) = image.topic_named(name) else {
            page.topics
                .push(entry.with_error_code(name::absence(name).code()));
            continue;
        };
        let partitions: Vec<_> = (topic.iter().skip(start).take(room))
            .map(|(id, state)| partition(reach, state).with_partition_index(id.index))
            .collect();
        let end = start + partitions.len();
        room -= partitions.len();
        let entry = entry
            .with_topic_id(topic.id.0)
            .with_is_internal(topic.is_internal());
        page.topics.push(entry.with_partitions(partitions));
        if end < topic.partitions.len() {
            return page.with_next_cursor(cursor(end));
        }
    }
    page
}

fn partition(reach: &Reach, state: &Partition) -> PartitionEntry {
    PartitionEntry::default()
        .with_leader_id(reach.leader(state).unwrap_or(BrokerId(-1)))
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(broker_ids(&state.replicas))
        .with_isr_nodes(broker_ids(&state.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&state.elr)))
        .with_last_known_elr(Some(Vec::new()))
        .with_offline_replicas(reach.offline(&state.replicas))
}
