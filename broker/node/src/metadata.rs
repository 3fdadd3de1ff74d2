//! Following the metadata log, and calling the controller.

use std::collections::BTreeSet;

use ottla_metadata::{
    CallError, CallId, FromNode, MetadataIndex, PartitionEpoch, Record, Reply, Request, Scope,
    ToNode,
};
use ottla_wire::api::Header;
use ottla_wire::{PartitionId, TopicId};

use crate::clients::RequestId;
use crate::topics::LocalTopic;
use crate::{Node, Output};

/// Why the controller was called, and so what to do with its reply.
pub(crate) enum Call {
    AlterIsr(Vec<(PartitionId, PartitionEpoch)>),
    Forward(RequestId, Header, bytes::Bytes),
    AutoCreate(RequestId),
    Damaged,
    Coordination(crate::coordination::Call),
}

impl Node {
    pub(crate) fn apply_control(&mut self, message: ToNode) {
        match message {
            ToNode::Image(index, image) => {
                self.image = *image;
                self.refresh(index, BTreeSet::from([Scope::Settings]));
            }
            ToNode::Records(index, records) => {
                records.iter().for_each(|record| self.image.apply(record));
                self.refresh(index, records.iter().map(Record::scope).collect());
            }
            ToNode::Registered(epoch) => {
                self.replicas.handle_registered(epoch);
                self.refresh(self.applied, BTreeSet::from([Scope::Settings]));
            }
            ToNode::Controller(controller) => self.controller = controller,
            ToNode::Probe => self.owes_progress = true,
            ToNode::Reply(id, reply) => self.handle_call_ended(id, reply),
        }
    }

    pub(crate) fn call(&mut self, request: Request, purpose: Call) {
        self.last_call.0 += 1;
        self.calls.insert(self.last_call, purpose);
        self.output(Output::Control(FromNode::Call(self.last_call, request)));
    }

    /// Sends this turn's wishes for ISRs as one call.
    pub(crate) fn propose_isrs(&mut self) {
        let changes = self.replicas.take_proposals();
        if !changes.is_empty() {
            let made = changes
                .iter()
                .map(|change| (change.partition, change.partition_epoch));
            let purpose = Call::AlterIsr(made.collect());
            self.call(Request::AlterIsr(changes), purpose);
        }
    }

    pub(crate) fn report_damage(&mut self) {
        let damaged = self.replicas.take_damaged();
        if !damaged.is_empty() {
            self.call(Request::Damaged(damaged), Call::Damaged);
        }
    }

    fn handle_call_ended(&mut self, id: CallId, reply: Result<Reply, CallError>) {
        match self.calls.remove(&id) {
            Some(Call::AlterIsr(made)) => {
                for (partition, epoch) in made {
                    self.replicas.handle_proposal_ended(partition, epoch);
                }
            }
            Some(Call::Forward(request, header, body)) => {
                self.finish_forward(request, &header, body, reply)
            }
            Some(Call::AutoCreate(request)) => self.handle_auto_created(request),
            Some(Call::Damaged) => self.replicas.handle_damage_reported(match &reply {
                Ok(Reply::Damaged(accepted)) => Some(accepted),
                _ => None,
            }),
            Some(Call::Coordination(call)) => self.handle_coordination_reply(call, reply),
            None => {}
        }
    }

    /// Brings what is in `scopes` into line with the image. Settings take in everything.
    fn refresh(&mut self, index: MetadataIndex, scopes: BTreeSet<Scope>) {
        (self.applied, self.owes_progress) = (index, true);
        // An image from before this run's registration may be from before logs that are on disk.
        if !self.replicas.is_registered() {
            return;
        }
        self.replicas.begin_metadata(index, &self.image);
        let everything = scopes.contains(&Scope::Settings);
        if everything {
            self.refresh_everything();
        }
        for scope in scopes.iter().filter(|_| !everything) {
            match *scope {
                Scope::Partition(partition) => self.refresh_partition(partition),
                Scope::Topic(topic) => self.refresh_topic(topic),
                Scope::Broker(_) | Scope::Settings | Scope::Other => {}
            }
        }
        if everything || scopes.iter().any(|scope| matches!(scope, Scope::Broker(_))) {
            self.replicas.review_isrs();
            self.review_trims(None);
            let me = self.image.broker(self.config.id);
            self.is_serving |= me.is_some_and(|me| !me.fenced || !me.roles.broker);
        }
        self.replicas.finish_metadata();
        self.handle_coordination_metadata(&scopes);
    }

    fn refresh_everything(&mut self) {
        self.settings = self
            .image
            .broker_settings(self.config.id, &self.config.settings);
        self.replicas.configure(&self.settings);
        let held: Vec<_> = self
            .replicas
            .iter()
            .map(|(partition, _)| partition)
            .collect();
        for partition in held
            .into_iter()
            .filter(|id| self.image.partition(*id).is_none())
        {
            self.replicas.remove(partition);
        }
        // Deleted topics go first, since a new one may have taken the name of their metrics.
        let known = self
            .topics
            .keys()
            .copied()
            .filter(|id| self.image.topic(*id).is_none());
        for topic in known
            .chain(self.image.topics().map(|topic| topic.id))
            .collect::<Vec<_>>()
        {
            self.refresh_topic(topic);
        }
    }

    fn refresh_topic(&mut self, id: TopicId) {
        let before = self.topics.remove(&id);
        let count = match (self.image.topic(id), before) {
            (Some(topic), _) => topic.partitions.len() as i32,
            (None, Some(deleted)) => {
                let heir = self.image.topic_named(&deleted.name);
                if heir.is_none_or(|heir| !self.topics.contains_key(&heir.id)) {
                    self.topic_metrics.forget(&deleted.name);
                }
                deleted.partitions
            }
            (None, None) => 0,
        };
        for index in 0..count {
            self.refresh_partition(PartitionId { topic: id, index });
        }
    }

    fn refresh_partition(&mut self, id: PartitionId) {
        let topic = self.image.topic(id.topic);
        let found = topic.and_then(|topic| Some((topic, topic.partition(id.index)?)));
        let Some((topic, state)) =
            found.filter(|(_, state)| state.replicas.contains(&self.config.id))
        else {
            return self.replicas.remove(id);
        };
        let local = self.topics.entry(id.topic).or_insert_with(|| {
            LocalTopic::new(
                topic,
                &self.settings,
                self.topic_metrics.counters(&topic.name),
            )
        });
        local.partitions = local.partitions.max(id.index + 1);
        self.replicas
            .assign(id, state, self.image.min_isr(topic, state), local.log);
    }
}
