//! The calls that nodes make for themselves, and those that they forward for their clients.

use bytes::Bytes;
use ottla_admin::Decider;
use ottla_metadata::codec::Encoded;
use ottla_metadata::ops::{self, Op};
use ottla_metadata::{IsrChange, Record, Reply, Request, election};
use ottla_wire::api::ApiKey;
use ottla_wire::{NodeId, PartitionId, ProducerId};

use super::answers::Until;
use super::change_log::Cause;
use super::{Context, Controller, audit};
use crate::ledger::Decided;
use crate::message::{Answer, Call};

const PRODUCER_ID_BLOCK: u32 = 1000;

impl Controller {
    pub fn handle_call(&mut self, cx: &mut Context<'_>, from: NodeId, call: Call) {
        let caller = self.draft.image().broker(from);
        let is_current = call.term == self.draft.term()
            && caller.is_some_and(|it| it.incarnation == call.ticket.incarnation);
        if !is_current || !self.answers.admit(from, &call, cx.out) {
            return;
        }
        let until = match call.request {
            Request::Kafka { key, .. } if key != ops::API_KEY => Until::AppliedEverywhere,
            Request::EnsureTopic(_) => Until::AppliedEverywhere,
            _ => Until::Committed,
        };
        let principal = match &call.request {
            Request::Kafka { principal, .. } => Some(principal.clone()),
            _ => None,
        };
        let pending = self.draft.pending().len();
        let reply = self.decide(cx, from, call.request);
        let written = &self.draft.pending()[pending..];
        if let Some(principal) = principal {
            audit::log(&principal, written, self.draft.image());
        }
        if let Some(reply) = reply.as_ref().filter(|_| !written.is_empty()) {
            self.draft.attach(Decided {
                node: from,
                ticket: call.ticket,
                reply: reply.clone(),
            });
        }
        // Even a refusal waits, since it may rest on a decision that is never committed.
        let answer = Answer {
            term: call.term,
            ticket: call.ticket,
            index: self.draft.index(),
            reply,
        };
        self.answers.hold(from, answer, until);
        self.release_answers(cx);
    }

    fn decide(&mut self, cx: &mut Context<'_>, from: NodeId, request: Request) -> Option<Reply> {
        Some(match request {
            Request::AlterIsr(wishes) => self.alter_isrs(from, &wishes),
            Request::Damaged(partitions) => self.drop_damaged(from, partitions),
            Request::AllocateProducerIds => self.allocate_producer_ids(),
            Request::EnsureTopic(name) => self.ensure_topic(cx, &name),
            Request::Kafka { key, body, .. } if key == ops::API_KEY => {
                Reply::Kafka(self.run_op(cx, Op::decode(&body).ok()?).encode())
            }
            Request::Kafka {
                key, version, body, ..
            } => Reply::Kafka(self.administer(cx, ApiKey::try_from(key).ok()?, version, body)?),
        })
    }

    fn alter_isrs(&mut self, leader: NodeId, wishes: &[IsrChange]) -> Reply {
        let mut refused = Vec::new();
        for wish in wishes {
            match election::alter_isr(self.draft.image(), leader, wish) {
                Ok(next) => (self.draft).change(Cause::LeaderAsked(leader), wish.partition, next),
                Err(code) => refused.push((wish.partition, code)),
            }
        }
        Reply::AlterIsr(refused)
    }

    fn drop_damaged(&mut self, node: NodeId, mut partitions: Vec<PartitionId>) -> Reply {
        partitions.retain(|id| {
            let next = election::drop_damaged(self.draft.image(), *id, node);
            next.map(|next| self.draft.change(Cause::Distrusted(node), *id, next))
                .is_some()
        });
        Reply::Damaged(partitions)
    }

    fn allocate_producer_ids(&mut self) -> Reply {
        let (first, count) = (self.draft.image().next_producer_id(), PRODUCER_ID_BLOCK);
        let next = ProducerId(first.0 + i64::from(count));
        self.draft.write(Record::NextProducerId(next));
        Reply::ProducerIds { first, count }
    }

    fn ensure_topic(&mut self, cx: &Context<'_>, name: &str) -> Reply {
        let image = self.draft.image();
        match ottla_admin::ensure_topic(image, &cx.config.settings, &mut self.rng, name) {
            Ok(record) => {
                self.write_for_admin(record);
                Reply::EnsureTopic(None)
            }
            Err(refusal) => Reply::EnsureTopic(Some(refusal.code)),
        }
    }

    fn administer(
        &mut self,
        cx: &Context<'_>,
        key: ApiKey,
        version: i16,
        body: Bytes,
    ) -> Option<Bytes> {
        let mut decider = Decider {
            settings: &cx.config.settings,
            quorum: cx.quorum,
            unix_ms: cx.now.unix_ms,
            rng: &mut self.rng,
        };
        let decision = ottla_admin::decide(self.draft.image(), &mut decider, key, version, body);
        let decision = decision.ok()?;
        self.write_for_admin(decision.records);
        Some(decision.body)
    }

    fn write_for_admin(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            match record {
                Record::Partition(id, next) => self.draft.change(Cause::Admin, id, next),
                // New settings may allow an unclean election, or let a move complete.
                Record::TopicSettings(id, _) => {
                    self.draft.write(record);
                    self.draft.settle_topic(Cause::Settings, id);
                }
                Record::BrokerSettings(None, _) => {
                    self.draft.write(record);
                    self.draft.sweep(Cause::Settings, election::settle);
                }
                Record::DeleteTopic(id) => {
                    let topic = self.draft.image().topic(id).map(|it| &*it.name);
                    tracing::info!(topic, %id, "deleting a topic");
                    self.draft.write(record);
                }
                _ => self.draft.write(record),
            }
        }
    }
}
