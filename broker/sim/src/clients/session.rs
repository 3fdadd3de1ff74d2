//! A consumer's side of an incremental fetch session with one node.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ottla_wire::TopicId;

use super::topic_name;
use crate::scenario::Topic;

/// The default has no session yet, and asks for one.
#[derive(Default)]
pub struct Session {
    id: i32,
    epoch: i32,
    topic: Option<TopicId>,
    /// The partitions as the node remembers them.
    known: Vec<FetchPartition>,
}

impl Session {
    /// Fills in the request with what has changed since the last.
    pub fn fill(
        &mut self,
        request: &mut FetchRequest,
        (topic, id): (Topic, TopicId),
        wanted: Vec<FetchPartition>,
    ) {
        if self.topic != Some(id) {
            *self = Self {
                topic: Some(id),
                ..Self::default()
            };
        }
        let changed: Vec<_> = wanted
            .iter()
            .filter(|it| !self.known.contains(it))
            .cloned()
            .collect();
        if !changed.is_empty() {
            let topic = FetchTopic::default()
                .with_topic(topic_name(topic))
                .with_topic_id(id.0);
            request.topics.push(topic.with_partitions(changed));
        }
        let known = self.known.iter().map(|it| it.partition);
        let dropped: Vec<_> = known
            .filter(|it| !wanted.iter().any(|w| w.partition == *it))
            .collect();
        if !dropped.is_empty() {
            let topic = ForgottenTopic::default()
                .with_topic(topic_name(topic))
                .with_topic_id(id.0);
            request
                .forgotten_topics_data
                .push(topic.with_partitions(dropped));
        }
        (request.session_id, request.session_epoch) = (self.id, self.epoch);
        self.known = wanted;
    }

    /// Without a good reply, what the node remembers is unknown.
    pub fn answered(&mut self, reply: Option<&FetchResponse>) {
        match reply.filter(|reply| reply.error_code == 0 && reply.session_id != 0) {
            Some(reply) => (self.id, self.epoch) = (reply.session_id, self.epoch + 1),
            None => *self = Self::default(),
        }
    }
}
