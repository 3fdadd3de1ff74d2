//! The protocol of KIP-848, in which heartbeats carry the assignment.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};

use super::{Member, NAME, REBALANCE_TIMEOUT_MS, expect_outdated};
use crate::clients::topic_name;
use crate::scenario::Topic;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

pub(super) async fn step(member: &mut Member<'_>) {
    if member.id.is_empty() {
        member.id = format!("member-{}", member.client.world.agenda.serial()).into();
    }
    let topic = member.client.routes(Topic::Events).await[0].partition.topic;
    let owned: Vec<_> = member.owned.iter().map(|tenure| tenure.partition).collect();
    let held = TopicPartitions::default()
        .with_topic_id(topic.0)
        .with_partitions(owned.clone());
    let request = heartbeat(member, member.epoch.unwrap_or(JOINING))
        .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
        .with_subscribed_topic_names(Some(vec![topic_name(Topic::Events)]))
        .with_topic_partitions(Some(Vec::from_iter((!owned.is_empty()).then_some(held))));
    match member
        .client
        .ask(&member.coordinator, (&request, 1), |it| it.error_code)
        .await
    {
        Some(Ok(reply)) => {
            let assigned = reply.assignment.map_or(owned, |assignment| {
                assignment
                    .topic_partitions
                    .into_iter()
                    .flat_map(|it| it.partitions)
                    .collect()
            });
            member.assign(reply.member_epoch, assigned);
        }
        Some(Err(error)) => {
            expect_outdated(error);
            member.give_up_partitions();
        }
        None => {}
    }
}

pub(super) async fn leave(member: &mut Member<'_>) {
    let request = heartbeat(member, LEAVING);
    member.start_over();
    member
        .client
        .ask(&member.coordinator, (&request, 1), |it| it.error_code)
        .await;
}

fn heartbeat(member: &Member<'_>, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(NAME))
        .with_member_id(member.id.clone())
        .with_member_epoch(epoch)
}
