//! From what a Fetch has gathered to its reply, which leaves out what the client knows already.

use ottla_wire::api::ApiKey;
use ottla_wire::{Topic, fetch};

use super::session::SessionKey;
use super::{Answer, Poll};
use crate::Node;
use crate::clients::RequestId;

impl Node {
    pub(super) fn finish_fetch(&mut self, key: SessionKey, mut poll: Poll) {
        let fetches = &mut self.requests.fetches;
        fetches.polls.remove(&poll.request);
        let mut reply = fetch::Reply {
            session_id: fetches.session(key).id,
            ..Default::default()
        };
        // The next fetch looks at these again, and first at those that there was no room for.
        for had_records in [false, true].into_iter().filter(|_| reply.session_id != 0) {
            let answers = poll
                .answers
                .iter()
                .filter(|a| a.outcome.records.is_empty() != had_records);
            answers.for_each(|answer| fetches.mark(answer.entry));
        }
        if !poll.is_full {
            poll.answers.sort_by(|a, b| {
                fetches
                    .entry(a.entry)
                    .topic
                    .cmp(&fetches.entry(b.entry).topic)
            });
        }
        for answer in poll.answers {
            self.report(poll.request, answer, &mut reply);
        }
        if reply.session_id == 0 {
            self.requests.fetches.end(key);
        }
        let outcomes = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let (connection, bytes) = (poll.request.connection, outcomes.map(|it| it.records.len()));
        self.charge(connection, &poll.header, bytes.sum());
        reply.throttle_time_ms = self.throttle_ms(connection);
        self.answer(poll.request, reply.encode(&poll.header));
    }

    fn report(&mut self, request: RequestId, answer: Answer, reply: &mut fetch::Reply) {
        let Answer {
            entry: key,
            mut outcome,
            ..
        } = answer;
        let entry = self.requests.fetches.entry_mut(key);
        entry.answer = None;
        let before = std::mem::replace(
            &mut entry.reported,
            outcome.error.is_none().then_some(outcome.bounds),
        );
        let redirects = outcome.preferred_replica.is_some() || outcome.diverging.is_some();
        if before == Some(outcome.bounds) && !redirects && outcome.records.is_empty() {
            return;
        }
        let entry = self.requests.fetches.entry(key);
        if let Some(topic) = entry
            .watching
            .and_then(|partition| self.topics.get(&partition.topic))
        {
            topic
                .counters
                .sent_bytes
                .inc_by(outcome.records.len() as u64);
        }
        self.clients
            .metrics
            .count_error(ApiKey::Fetch, outcome.error);
        let named = (&entry.topic, outcome.index);
        outcome.leader = self.leader_hint(request, named, outcome.error, &mut reply.endpoints);
        match reply
            .topics
            .last_mut()
            .filter(|last| last.topic == entry.topic)
        {
            Some(last) => last.partitions.push(outcome),
            None => reply.topics.push(Topic {
                topic: entry.topic.clone(),
                partitions: vec![outcome],
            }),
        }
    }
}
