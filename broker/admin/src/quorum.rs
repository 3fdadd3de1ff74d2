//! DescribeQuorum, which shows the metadata log as the one partition of a topic.

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};
use ottla_metadata::{Member, QuorumStatus, Refusal};
use ottla_wire::ErrorCode;

use crate::call::{Change, Decide};
use crate::reply::{Outcome, text, topic_name};
use crate::topics::name::METADATA_LOG;

impl Decide for DescribeQuorumRequest {
    fn decide(&self, change: &mut Change, version: i16) -> Result<DescribeQuorumResponse, Refusal> {
        let is_metadata_log = matches!(&self.topics[..], [topic]
            if topic.topic_name.as_str() == METADATA_LOG
                && matches!(&topic.partitions[..], [only] if only.partition_index == 0));
        if !is_metadata_log {
            return Ok(unknown_partitions(self));
        }
        let quorum = change.quorum;
        let states = |voters: bool| {
            let members = quorum
                .members
                .iter()
                .filter(|member| member.voter == voters);
            members
                .map(|member| state(quorum, member, change.unix_ms, version))
                .collect()
        };
        let partition = PartitionData::default()
            .with_leader_id(BrokerId(quorum.leader.map_or(-1, |leader| leader.0)))
            .with_leader_epoch(quorum.term.try_into().unwrap_or(i32::MAX))
            .with_high_watermark(end(quorum.committed))
            .with_current_voters(states(true))
            .with_observers(states(false));
        let topic = TopicData::default()
            .with_topic_name(topic_name(METADATA_LOG))
            .with_partitions(vec![partition]);
        let nodes = quorum.voters().filter(|_| version >= 2).map(node);
        Ok(DescribeQuorumResponse::default()
            .with_topics(vec![topic])
            .with_nodes(nodes.collect()))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> DescribeQuorumResponse {
        DescribeQuorumResponse::refused(refusal)
    }
}

fn unknown_partitions(request: &DescribeQuorumRequest) -> DescribeQuorumResponse {
    let message = format!("ask for partition 0 of {METADATA_LOG}, and nothing else");
    let refusal = Refusal::new(ErrorCode::UnknownTopicOrPartition, message);
    let topics = request.topics.iter().map(|topic| {
        let indexes = topic
            .partitions
            .iter()
            .map(|partition| partition.partition_index);
        let partitions =
            indexes.map(|it| PartitionData::refused(&refusal).with_partition_index(it));
        let named = TopicData::default().with_topic_name(topic.topic_name.clone());
        named.with_partitions(partitions.collect())
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}

/// The offset that follows a Raft index.
fn end(index: u64) -> i64 {
    index as i64 + 1
}

/// Members don't fetch, so the only time known of one is that it is caught up now.
fn state(quorum: &QuorumStatus, member: &Member, unix_ms: i64, version: i16) -> ReplicaState {
    let caught_up = member.matched >= Some(quorum.committed);
    let time = if caught_up { unix_ms } else { -1 };
    let mut state = ReplicaState::default()
        .with_replica_id(BrokerId(member.node.0))
        .with_log_end_offset(member.matched.map_or(-1, end))
        .with_last_fetch_timestamp(time)
        .with_last_caught_up_timestamp(time);
    if version >= 2 {
        state.replica_directory_id = member.disk.0;
    }
    state
}

fn node(voter: &Member) -> Node {
    let listener = voter.address.rsplit_once(':').and_then(|(host, port)| {
        let listener = Listener::default().with_name("CONTROLLER".into());
        let host = host.trim_matches(['[', ']']);
        Some(listener.with_host(text(host)).with_port(port.parse().ok()?))
    });
    let node = Node::default().with_node_id(BrokerId(voter.node.0));
    node.with_listeners(listener.into_iter().collect())
}
