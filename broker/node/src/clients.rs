//! Client connections: which request may start, and answering in the order of asking.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use ottla_wire::api::{ApiKey, Header, ReplyShape};
use ottla_wire::{Moment, Payload};
use rustc_hash::FxHashMap;

use crate::Output;
use crate::metrics::RequestMetrics;
use crate::security::Session;

/// The most Produce requests of one connection that wait for their answers at once.
const MAX_PIPELINE: usize = 256;

/// A client's connection. Ids rise in the order of arrival, and are never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RequestId {
    pub connection: ConnId,
    sequence: u64,
}

pub(crate) struct Connection {
    pub listener: Arc<str>,
    pub remote: IpAddr,
    pub session: Session,
    /// Requests that have started and whose answers have not been sent, oldest first.
    slots: VecDeque<Slot>,
    first_sequence: u64,
    /// The next request, which has to wait.
    held: Option<(Header, BytesMut)>,
    /// The newest request must end, or let go, before another starts.
    exclusive: bool,
    /// The newest request is away in a [`crate::Validation`].
    is_validating: bool,
    pub last_active: Moment,
}

struct Slot {
    api: Option<ApiKey>,
    shape: Option<ReplyShape>,
    started: Moment,
    deadline: Option<Moment>,
    /// Empty for a request that gets no reply.
    answer: Option<Payload>,
}

pub(crate) struct Clients {
    connections: FxHashMap<ConnId, Connection>,
    by_address: BTreeMap<IpAddr, usize>,
    next_id: u64,
    deadlines: BTreeSet<(Moment, RequestId)>,
    /// Connections whose held request may be able to start.
    runnable: VecDeque<ConnId>,
    pub metrics: RequestMetrics,
    pub outputs: VecDeque<Output>,
}

impl Connection {
    /// Produce requests overlap, which is what fills a round of the journal. Any other sees the
    /// full effect of those before it, as in Kafka.
    pub fn can_start(&self, header: &Header) -> bool {
        let is_produce = header.key == ApiKey::Produce as i16;
        self.slots.is_empty() || (is_produce && !self.exclusive && self.slots.len() < MAX_PIPELINE)
    }

    fn slot(&mut self, request: RequestId) -> Option<&mut Slot> {
        let position = request.sequence.checked_sub(self.first_sequence)?;
        self.slots
            .get_mut(position as usize)
            .filter(|slot| slot.answer.is_none())
    }
}

impl Clients {
    pub fn new(metrics: RequestMetrics) -> Self {
        Self {
            connections: FxHashMap::default(),
            by_address: BTreeMap::new(),
            next_id: 0,
            deadlines: BTreeSet::new(),
            runnable: VecDeque::new(),
            metrics,
            outputs: VecDeque::new(),
        }
    }

    pub fn connect(&mut self, now: Moment, listener: Arc<str>, remote: IpAddr) -> ConnId {
        self.next_id += 1;
        *self.by_address.entry(remote).or_default() += 1;
        let connection = Connection {
            listener,
            remote,
            session: Session::default(),
            slots: VecDeque::new(),
            first_sequence: 0,
            held: None,
            exclusive: false,
            is_validating: false,
            last_active: now,
        };
        self.connections.insert(ConnId(self.next_id), connection);
        self.metrics.set_connections(self.connections.len());
        ConnId(self.next_id)
    }

    pub fn next_connection(&self) -> ConnId {
        ConnId(self.next_id + 1)
    }

    /// Forgets the connection. Its unanswered requests expire at once.
    pub fn disconnect(&mut self, id: ConnId) {
        let Some(connection) = self.connections.remove(&id) else {
            return;
        };
        self.metrics.set_connections(self.connections.len());
        if let Entry::Occupied(mut count) = self.by_address.entry(connection.remote) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        for (slot, sequence) in connection.slots.iter().zip(connection.first_sequence..) {
            if let Some(deadline) = slot.deadline {
                let request = RequestId {
                    connection: id,
                    sequence,
                };
                self.deadlines.remove(&(deadline, request));
                self.deadlines.insert((Moment::default(), request));
            }
        }
    }

    /// Ends a connection over something that its client did.
    pub fn close(&mut self, id: ConnId, cause: impl std::fmt::Display) {
        if let Some(Connection {
            remote, listener, ..
        }) = self.connections.get(&id)
        {
            tracing::info!(%remote, %listener, cause = cause.to_string(), "closing a connection");
            self.metrics.count_dropped();
            self.close_quietly(id);
        }
    }

    pub fn close_quietly(&mut self, id: ConnId) {
        if self.connections.contains_key(&id) {
            self.outputs.push_back(Output::Close(id));
            self.disconnect(id);
        }
    }

    /// Ends the connections that have neither asked nor waited for anything in `limit`.
    pub fn close_idle(&mut self, now: Moment, limit: Duration) {
        let is_idle = |c: &Connection| c.slots.is_empty() && now - c.last_active > limit;
        let idle = self
            .connections
            .iter()
            .filter(|(_, connection)| is_idle(connection));
        for id in idle.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.close_quietly(id);
        }
    }

    /// How many connections there are in all, and from one address.
    pub fn count(&self, remote: IpAddr) -> (usize, usize) {
        (
            self.connections.len(),
            self.by_address.get(&remote).copied().unwrap_or(0),
        )
    }

    pub fn get(&self, id: ConnId) -> Option<&Connection> {
        self.connections.get(&id)
    }

    pub fn get_mut(&mut self, id: ConnId) -> Option<&mut Connection> {
        self.connections.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConnId, &Connection)> {
        self.connections.iter().map(|(id, it)| (*id, it))
    }

    pub fn accepts_requests(&self, id: ConnId) -> bool {
        self.get(id)
            .is_some_and(|connection| connection.held.is_none() && !connection.is_validating)
    }

    pub fn set_validating(&mut self, id: ConnId, is_validating: bool) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.is_validating = is_validating;
        }
    }

    pub fn hold(&mut self, id: ConnId, header: Header, body: BytesMut) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.held = Some((header, body));
        }
    }

    /// Has the connection's held request tried again.
    pub fn retry(&mut self, id: ConnId) {
        self.runnable.push_back(id);
    }

    /// Takes a held request that is worth trying again.
    pub fn poll_held(&mut self) -> Option<(ConnId, Header, BytesMut)> {
        loop {
            let id = self.runnable.pop_front()?;
            if let Some((header, body)) = self.connections.get_mut(&id).and_then(|c| c.held.take())
            {
                return Some((id, header, body));
            }
        }
    }

    /// Gives a request its place in the order of answers. It has the connection to itself until
    /// it is answered or calls [`Self::share`].
    pub fn start(&mut self, now: Moment, id: ConnId, header: &Header) -> Option<RequestId> {
        let connection = self.connections.get_mut(&id)?;
        let sequence = connection.first_sequence + connection.slots.len() as u64;
        connection.slots.push_back(Slot {
            api: header.api(),
            shape: ReplyShape::of(header),
            started: now,
            deadline: None,
            answer: None,
        });
        (connection.exclusive, connection.last_active) = (true, now);
        Some(RequestId {
            connection: id,
            sequence,
        })
    }

    /// The request has made its appends, so the next may make its own.
    pub fn share(&mut self, request: RequestId) {
        if let Some(connection) = self.connections.get_mut(&request.connection) {
            connection.exclusive = false;
            if connection.held.is_some() {
                self.runnable.push_back(request.connection);
            }
        }
    }

    /// Unless the request is answered first, [`Self::poll_expired`] returns it after `timeout_ms`,
    /// or when its connection ends.
    pub fn expire_after(&mut self, request: RequestId, timeout_ms: i32) {
        let connection = self.connections.get_mut(&request.connection);
        let deadline = connection
            .and_then(|connection| connection.slot(request))
            .map(|slot| {
                *slot
                    .deadline
                    .insert(slot.started + Duration::from_millis(timeout_ms.max(0) as u64))
            });
        self.deadlines
            .insert((deadline.unwrap_or_default(), request));
    }

    pub fn poll_expired(&mut self, now: Moment) -> Option<RequestId> {
        self.next_deadline().filter(|deadline| *deadline <= now)?;
        self.deadlines.pop_first().map(|(_, request)| request)
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Ends a request, and sends every answer that is now at the front. An empty one sends nothing.
    pub fn answer(&mut self, now: Moment, request: RequestId, answer: Payload) {
        let id = request.connection;
        let Some(connection) = self.connections.get_mut(&id) else {
            return;
        };
        let Some(slot) = connection.slot(request) else {
            return;
        };
        if let Some((api, shape)) = slot.api.zip(slot.shape) {
            for error in shape.errors(&answer) {
                self.metrics.count_error(api, Some(error));
            }
        }
        slot.answer = Some(answer);
        if let Some(deadline) = slot.deadline.take() {
            self.deadlines.remove(&(deadline, request));
        }
        while let Some(slot) = connection.slots.pop_front_if(|slot| slot.answer.is_some()) {
            connection.first_sequence += 1;
            self.metrics.observe(slot.api, now - slot.started);
            let answer = slot.answer.filter(|answer| !answer.is_empty());
            self.outputs
                .extend(answer.map(|answer| Output::Reply(id, answer)));
        }
        connection.last_active = now;
        if connection.held.is_some() {
            self.runnable.push_back(id);
        }
    }
}
