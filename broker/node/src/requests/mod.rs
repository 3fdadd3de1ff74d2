//! From a client's frame to the code that answers it.

mod admin;
mod api_versions;
mod backup;
mod delete_records;
mod describe;
mod fetch;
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

use self::fetch::Fetches;
pub use self::produce::{Validated, Validation};
use crate::clients::{ConnId, RequestId};
use crate::{Node, Output, coordination};

/// The client's timeout is for replication, so one that waits only for our disk gets at least this.
const MIN_SYNC_TIMEOUT_MS: i32 = 30_000;
const MOST_VALIDATING_BYTES: usize = 8 << 20;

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
    (ApiKey::SaslHandshake, Node::sasl_handshake),
    (ApiKey::SaslAuthenticate, Node::sasl_authenticate),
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
    backups: backup::Backups,
    trims: FxHashMap<RequestId, delete_records::Pending>,
    creations: FxHashMap<RequestId, admin::Creating>,
    /// Connections whose next request waits for the metadata to be current.
    unserved: Vec<ConnId>,
    /// Connections whose next Produce waits for the disk to catch up, in turn.
    stalled: VecDeque<ConnId>,
    validating_bytes: usize,
}

impl Requests {
    pub fn new(seed: u64) -> Self {
        Self {
            produces: FxHashMap::default(),
            fetches: Fetches::new(seed),
            lookups: offsets::Lookups::default(),
            backups: backup::Backups::default(),
            trims: FxHashMap::default(),
            creations: FxHashMap::default(),
            unserved: Vec::new(),
            stalled: VecDeque::new(),
            validating_bytes: 0,
        }
    }
}

/// Whether the call has to wait until this node's metadata is current. Those that go to the
/// controller need not, so that an operator can mend a cluster through any node, unless they are
/// judged by ACLs.
fn needs_metadata(header: &Header, is_guarded: bool) -> bool {
    let is_forwarded = (header.api()).is_none_or(|key| ottla_admin::DECIDED.contains(&key));
    header.api() != Some(ApiKey::ApiVersions) && (is_guarded || !is_forwarded)
}

fn decode<T: Decodable>(header: &Header, body: BytesMut) -> Result<T, api::DecodeError> {
    api::decode(Bytes::from(body), header.version)
}

impl Node {
    pub(crate) fn receive(&mut self, connection: ConnId, mut frame: BytesMut) {
        let stand_in = self.raw_token_header(connection);
        match stand_in.map_or_else(|| Header::parse(&mut frame), Ok) {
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
        if !self.is_serving && needs_metadata(&header, self.is_guarded(id)) {
            self.requests.unserved.push(id);
            return self.clients.hold(id, header, body);
        }
        if header.key == ApiKey::Produce as i16 && !self.has_room_to_produce() {
            self.requests.stalled.push_back(id);
            return self.clients.hold(id, header, body);
        }
        if !self.admit(id, &header) {
            return self.clients.hold(id, header, body);
        }
        if self
            .requests
            .backups
            .holds_back(id, &header, self.now.moment)
        {
            return self.clients.hold(id, header, body);
        }
        let handler = match header.api() {
            Some(key) => served()
                .find(|(served, _)| *served == key)
                .map(|(_, handler)| handler),
            None if header.key == ottla_metadata::backup::API_KEY => Some(Node::backup as Handler),
            None => Some(Node::forward as Handler),
        };
        let Some(handler) = handler else {
            return self
                .clients
                .close(id, format_args!("API {} is not served", header.key));
        };
        if let Some(request) = self.clients.start(self.now.moment, id, &header)
            && let Err(error) = self.serve(handler, request, header, body)
        {
            self.clients.close(id, error);
        }
    }

    fn serve(
        &mut self,
        handler: Handler,
        id: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        match self.guard(id, &header, body)? {
            Some(body) => handler(self, id, header, body),
            None => Ok(()),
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

    /// Requests that are being validated are in no log yet, so the store can't count them.
    pub fn has_room_to_produce(&self) -> bool {
        !self.store().is_backlogged() && self.requests.validating_bytes < MOST_VALIDATING_BYTES
    }

    fn next_unblocked(&mut self) -> Option<ConnId> {
        let has_room = self.has_room_to_produce();
        let stalled = self.requests.stalled.pop_front_if(|_| has_room);
        stalled
            .or_else(|| self.requests.unserved.pop_if(|_| self.is_serving))
            .or_else(|| self.requests.backups.next_released(self.now.moment))
    }

    /// Each of these does nothing unless the request is its own.
    fn expire(&mut self, request: RequestId) {
        self.expire_fetch(request);
        self.finish_produce(request);
        self.finish_trim(request);
        self.finish_creating(request);
    }

    pub(crate) fn answer(&mut self, request: RequestId, frame: Payload) {
        match self.amend(request.connection, frame) {
            Ok(frame) => self.clients.answer(self.now.moment, request, frame),
            Err(error) => self.clients.close(request.connection, error),
        }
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

#[cfg(test)]
mod tests {
    use ottla_wire::api::{ApiKey, Header, ReplyShape};

    #[test]
    fn every_call_that_is_served_has_its_errors_counted() {
        for (key, _) in super::served() {
            let header = Header {
                key: key as i16,
                version: 0,
                correlation_id: 0,
                client_id: Default::default(),
            };
            let counts_its_own = matches!(key, ApiKey::Produce | ApiKey::Fetch);
            assert_ne!(ReplyShape::of(&header).is_some(), counts_its_own, "{key:?}");
        }
    }

    #[test]
    fn every_call_that_is_served_has_a_rule_for_who_may_make_it() {
        for (key, _) in super::served() {
            assert!(ottla_security::is_guarded(key), "{key:?}");
        }
    }
}
