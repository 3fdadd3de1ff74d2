//! Where the coordinators meet the node: their inputs in, and their outputs carried out.

mod metrics;
mod shards;

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Bytes, BytesMut};
use ottla_coordinator::{
    Caller, Context, Coordinators, Kind, LeaderTicket, Marker, Output, Shard, Ticket,
};
use ottla_log::Origin;
use ottla_metadata::{CallError, Reply, Request, Scope};
use ottla_wire::api::Header;
use ottla_wire::{ErrorCode, Moment, NodeId, PartitionId};
use rustc_hash::FxHashMap;
use slab::Slab;

pub(crate) use ottla_coordinator::{API_KEYS, Enlistment as Verification};

use self::metrics::Gauges;
use self::shards::{Led, Load};
use crate::clients::RequestId;
use crate::replication::{Durability, Waiter};
use crate::requests::Handled;
use crate::{Node, NodeConfig, metadata};

pub(crate) struct Coordination {
    coordinators: Coordinators,
    /// The requests that the coordinators hold, by their tickets.
    requests: Slab<RequestId>,
    /// The markers that are not committed yet, by their waiters' tokens.
    markers: Slab<LeaderTicket>,
    led: FxHashMap<PartitionId, Led>,
    loads: BTreeMap<PartitionId, Load>,
    /// The internal topics that the controller is creating for us.
    creating: BTreeSet<Kind>,
    /// How many partitions the cluster had at the last look. It tells when a topic has grown.
    partition_count: usize,
    gauges: Gauges,
}

/// Why the coordinators called the controller.
pub(crate) enum Call {
    EnsureTopic(Kind),
    ProducerIds,
}

impl Coordination {
    pub fn new(config: &NodeConfig) -> Self {
        Self {
            coordinators: Coordinators::new(config.id, config.seed),
            requests: Slab::new(),
            markers: Slab::new(),
            led: FxHashMap::default(),
            loads: BTreeMap::new(),
            creating: BTreeSet::new(),
            partition_count: 0,
            gauges: Gauges::new(&config.metrics),
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        let loads = self.loads.values().filter_map(Load::deadline);
        loads
            .chain(self.coordinators.next_deadline())
            .chain([self.gauges.due])
            .min()
    }

    fn issue(&mut self, request: RequestId) -> Ticket {
        Ticket(self.requests.insert(request) as u64)
    }

    fn redeem(&mut self, ticket: Ticket) -> RequestId {
        self.requests.remove(ticket.0 as usize)
    }
}

impl Node {
    fn coordination(&mut self) -> (Context<'_>, &mut Coordination) {
        let cx = Context {
            now: self.now,
            image: &self.image,
            settings: &self.settings,
            next_connection: self.clients.next_connection().0,
        };
        (cx, &mut self.coordination)
    }

    pub(crate) fn coordinate(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let Some(connection) = self.clients.get(request.connection) else {
            return Ok(());
        };
        let (listener, address) = (connection.listener.clone(), connection.remote);
        let (cx, coordination) = self.coordination();
        let ticket = coordination.issue(request);
        let caller = Caller {
            ticket,
            listener,
            address,
            connection: request.connection.0,
        };
        let handled = coordination
            .coordinators
            .handle_request(&cx, caller, header, body.freeze());
        if handled.is_err() {
            coordination.redeem(ticket);
        }
        Ok(handled?)
    }

    pub(crate) fn verify_transaction(&mut self, request: RequestId, verification: Verification) {
        let (cx, coordination) = self.coordination();
        let ticket = coordination.issue(request);
        coordination.coordinators.enlist(&cx, ticket, verification);
    }

    /// Carries out all that the coordinators have to do, and says whether there was anything.
    pub(crate) fn step_coordination(&mut self) -> bool {
        self.step_gauges();
        let mut has_acted = self.step_load();
        let (cx, coordination) = self.coordination();
        coordination.coordinators.finish_turn(&cx);
        while let Some(output) = self.coordination.coordinators.poll_output() {
            self.carry_out(output);
            has_acted = true;
        }
        has_acted
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Reply(ticket, frame) => {
                let request = self.coordination.redeem(ticket);
                self.answer(request, frame);
            }
            Output::Close(ticket) => {
                let request = self.coordination.redeem(ticket);
                self.clients.close(
                    request.connection,
                    "the coordinator can't answer its request",
                );
            }
            Output::Enlisted(ticket, verdicts) => {
                let request = self.coordination.redeem(ticket);
                self.resume_produce(request, &verdicts);
            }
            Output::Append { shard, batch } => self.append_to_shard(shard, batch),
            Output::WriteMarker {
                ticket,
                partition,
                marker,
            } => {
                self.append_marker(ticket, partition, marker);
            }
            Output::ReadEnds(ticket, partitions) => {
                let ends = partitions.into_iter().map(|partition| {
                    let led = self
                        .replicas
                        .get(partition)
                        .filter(|replica| replica.leader().is_some());
                    led.map(|replica| self.replicas.log(replica).committed())
                });
                self.coordination.coordinators.handle_ends(ticket, ends);
            }
            Output::Send(node, message) => self.replicas.send_coordination(node, message),
            Output::EnsureTopic(kind) => {
                if self.coordination.creating.insert(kind) {
                    let purpose = metadata::Call::Coordination(Call::EnsureTopic(kind));
                    self.call(Request::EnsureTopic(kind.topic().to_owned()), purpose);
                }
            }
            Output::NeedProducerIds => {
                let purpose = metadata::Call::Coordination(Call::ProducerIds);
                self.call(Request::AllocateProducerIds, purpose);
            }
        }
    }

    fn append_to_shard(&mut self, shard: Shard, batch: BytesMut) {
        let partition = self.coordination().0.partition_of(shard);
        let appended = partition.and_then(|partition| {
            Some((
                partition,
                self.replicas
                    .append(partition, batch, Origin::Coordinator, None)?,
            ))
        });
        match appended {
            Some((_, Ok(_))) => {}
            Some((partition, Err(error))) => self.reload(partition, &error),
            None => self.coordination.coordinators.resign(shard),
        }
    }

    fn append_marker(&mut self, ticket: LeaderTicket, partition: PartitionId, marker: Marker) {
        let origin = if marker.bumps_epoch {
            Origin::CoordinatorV2
        } else {
            Origin::Coordinator
        };
        let token = self.coordination.markers.insert(ticket) as u64;
        let wait = Some((Durability::Committed, Waiter::Coordination(token)));
        let error =
            match self
                .replicas
                .append(partition, marker.batch(self.now.unix_ms), origin, wait)
            {
                Some(Ok(_)) => return,
                Some(Err(error)) => error.code(),
                None => ErrorCode::NotLeaderOrFollower,
            };
        self.handle_coordination_settled(token, Err(error));
    }

    pub(crate) fn handle_coordination_settled(
        &mut self,
        token: u64,
        result: Result<(), ErrorCode>,
    ) {
        let ticket = self.coordination.markers.remove(token as usize);
        self.coordination
            .coordinators
            .handle_marker_written(ticket, result);
    }

    pub(crate) fn handle_coordination_message(&mut self, from: NodeId, message: Bytes) {
        let (cx, coordination) = self.coordination();
        if let Err(error) = coordination
            .coordinators
            .handle_peer_message(&cx, from, &message)
        {
            tracing::warn!(peer = %from, %error, "ignoring a message from a peer's coordinators");
        }
    }

    pub(crate) fn handle_coordination_link(&mut self, node: NodeId, is_up: bool) {
        let (cx, Coordination { coordinators, .. }) = self.coordination();
        if is_up {
            coordinators.handle_peer_up(&cx, node);
        } else {
            coordinators.handle_peer_down(&cx, node);
        }
    }

    pub(crate) fn handle_coordination_metadata(&mut self, scopes: &BTreeSet<Scope>) {
        let count = self.image.partition_count();
        let has_grown = std::mem::replace(&mut self.coordination.partition_count, count) != count;
        if has_grown
            || scopes
                .iter()
                .any(|scope| matches!(scope, Scope::Topic(_) | Scope::Settings))
        {
            self.coordination.coordinators.handle_topics_changed();
        }
    }

    pub(crate) fn handle_coordination_reply(
        &mut self,
        call: Call,
        reply: Result<Reply, CallError>,
    ) {
        let (cx, coordination) = self.coordination();
        match (call, reply) {
            (Call::EnsureTopic(kind), _) => drop(coordination.creating.remove(&kind)),
            (Call::ProducerIds, Ok(Reply::ProducerIds { first, count })) => {
                let block = first.0..first.0 + i64::from(count);
                coordination
                    .coordinators
                    .handle_producer_ids(&cx, Some(block));
            }
            (Call::ProducerIds, _) => coordination.coordinators.handle_producer_ids(&cx, None),
        }
    }
}
