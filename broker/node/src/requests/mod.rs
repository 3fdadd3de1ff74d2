//! From a client's frame to the code that answers it.

mod admin;
mod api_versions;
mod delete_records;
mod describe;
mod fetch;
mod fetch_session;
mod locate;
mod offsets;
mod produce;

use std::collections::VecDeque;
use std::error::Error;

use bytes::{Bytes, BytesMut};
use kafka_protocol::protocol::{Decodable, Encodable};
use ottla_wire::Payload;
use ottla_wire::api::{self, ApiKey, Header};
use rustc_hash::FxHashMap;

use self::fetch_session::Fetches;
use crate::clients::{ConnId, RequestId};
use crate::{Node, Output, coordination};

/// Starts a request. An error means that it can't be understood, which ends its connection.
type Handler = fn(&mut Node, RequestId, Header, BytesMut) -> Handled;
pub(crate) type Handled = Result<(), Box<dyn Error>>;

/// The calls that are answered from this broker's own logs.
const LOCAL: &[(ApiKey, Handler)] = &[
    (ApiKey::Produce, Node::produce),
    (ApiKey::Fetch, Node::fetch),
    (ApiKey::ApiVersions, Node::api_versions),
    (ApiKey::ListOffsets, Node::list_offsets),
    (ApiKey::OffsetForLeaderEpoch, Node::offset_for_leader_epoch),
    (ApiKey::DeleteRecords, Node::delete_records),
    (ApiKey::DescribeProducers, Node::describe_producers),
    (ApiKey::DescribeLogDirs, Node::describe_log_dirs),
    (ApiKey::AlterReplicaLogDirs, Node::alter_replica_log_dirs),
];

/// Every Kafka call that is served. ApiVersions advertises exactly these.
fn served() -> impl Iterator<Item = (ApiKey, Handler)> {
    let all =
        |keys: &'static [ApiKey], handler: Handler| keys.iter().map(move |key| (*key, handler));
    (LOCAL.iter().copied())
        .chain(all(coordination::API_KEYS, Node::coordinate))
        .chain(all(ottla_admin::DESCRIBED, Node::describe))
        .chain(all(ottla_admin::DECIDED, Node::forward))
}

/// Requests that have started and not yet ended.
pub(crate) struct Requests {
    produces: FxHashMap<RequestId, produce::Pending>,
    pub fetches: Fetches,
    lookups: offsets::Lookups,
    trims: FxHashMap<RequestId, delete_records::Pending>,
    creations: FxHashMap<RequestId, admin::Creating>,
    /// Connections whose next request waits for the metadata to be current.
    unserved: Vec<ConnId>,
    /// Connections whose next Produce waits for the disk to catch up, in turn.
    stalled: VecDeque<ConnId>,
}

impl Requests {
    pub fn new(seed: u64) -> Self {
        Self {
            produces: FxHashMap::default(),
            fetches: Fetches::new(seed),
            lookups: offsets::Lookups::default(),
            trims: FxHashMap::default(),
            creations: FxHashMap::default(),
            unserved: Vec::new(),
            stalled: VecDeque::new(),
        }
    }
}

/// Whether the call can be taken before this node's metadata is current. Those that go to the
/// controller can, so that an operator can mend a cluster through any node.
fn needs_no_metadata(header: &Header) -> bool {
    header
        .api()
        .is_none_or(|key| key == ApiKey::ApiVersions || ottla_admin::DECIDED.contains(&key))
}

fn decode<T: Decodable>(header: &Header, body: BytesMut) -> Result<T, api::DecodeError> {
    api::decode(Bytes::from(body), header.version)
}

impl Node {
    pub(crate) fn receive(&mut self, connection: ConnId, mut frame: BytesMut) {
        match Header::parse(&mut frame) {
            Ok(header) => self.start_or_hold(connection, header, frame),
            Err(error) => self.clients.close(connection, error),
        }
    }

    fn start_or_hold(&mut self, id: ConnId, header: Header, body: BytesMut) {
        let Some(connection) = self.clients.get(id) else {
            return;
        };
        if !connection.can_start(&header) {
            return self.clients.hold(id, header, body);
        }
        if !self.is_serving && !needs_no_metadata(&header) {
            self.requests.unserved.push(id);
            return self.clients.hold(id, header, body);
        }
        if header.key == ApiKey::Produce as i16 && self.store().is_backlogged() {
            self.requests.stalled.push_back(id);
            return self.clients.hold(id, header, body);
        }
        let handler = match header.api() {
            Some(key) => served()
                .find(|(served, _)| *served == key)
                .map(|(_, handler)| handler),
            None => Some(Node::forward as Handler),
        };
        let Some(handler) = handler else {
            return self
                .clients
                .close(id, format_args!("API {} is not served", header.key));
        };
        if let Some(request) = self.clients.start(self.now.moment, id, &header)
            && let Err(error) = handler(self, request, header, body)
        {
            self.clients.close(id, error);
        }
    }

    /// Moves one waiting request on, and says whether there was any that could.
    pub(crate) fn step_requests(&mut self) -> bool {
        if let Some((id, header, body)) = self.clients.poll_held() {
            self.start_or_hold(id, header, body);
            if self.clients.accepts_requests(id) {
                self.output(Output::Resume(id));
            }
        } else if let Some(request) = self.clients.poll_expired(self.now.moment) {
            self.expire(request);
        } else if let Some(id) = self.next_unblocked() {
            self.clients.retry(id);
        } else {
            return self.step_fetches();
        }
        true
    }

    fn next_unblocked(&mut self) -> Option<ConnId> {
        let has_room = !self.store().is_backlogged();
        let stalled = self.requests.stalled.pop_front_if(|_| has_room);
        stalled.or_else(|| self.requests.unserved.pop_if(|_| self.is_serving))
    }

    /// Each of these does nothing unless the request is its own.
    fn expire(&mut self, request: RequestId) {
        self.expire_fetch(request);
        self.finish_produce(request);
        self.finish_trim(request);
        self.finish_creating(request);
    }

    pub(crate) fn answer(&mut self, request: RequestId, frame: Payload) {
        self.clients.answer(self.now.moment, request, frame);
    }

    pub(crate) fn reply(&mut self, request: RequestId, header: &Header, body: &impl Encodable) {
        match api::reply(header, body) {
            Ok(frame) => self.answer(request, frame),
            Err(error) => self.clients.close(request.connection, error),
        }
    }
}

fn error_code<T>(result: &Result<T, ottla_wire::ErrorCode>) -> i16 {
    result.as_ref().err().map_or(0, ottla_wire::ErrorCode::code)
}
