//! Each connection's identity, and the gate in front of its requests.

mod authentication;
mod authorization;
mod throttle;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ottla_metadata::access::AccessChange;
use ottla_metadata::{Record, ToNode};
use ottla_security::{Amendment, Audit, Authenticator, Meters, Protected, Sasl};
use ottla_settings::BrokerSettings;
use ottla_wire::api::{ApiKey, Header};
use ottla_wire::{Moment, Payload};

use self::throttle::Allowances;
use crate::clients::{ConnId, RequestId};
use crate::{Node, PEER_LISTENER};

const ANONYMOUS: &str = "User:ANONYMOUS";
/// Whoever calls on the peer port: the operator, a sidecar, or the command line in a pod.
const PEER: &str = "Peer";

// What a client that has not authenticated may cost.
const STRANGER_FRAME_BYTES: usize = 16 << 10;
const STRANGER_REQUESTS: u32 = 8;
const SILENT_TIME: Duration = Duration::from_secs(10);
/// SCRAM makes the client hash its password, which takes long when a hundred consumers start on one
/// busy machine. Cutting them off would have each do it again, and make all of them slower still.
const LOGIN_TIME: Duration = Duration::from_secs(60);
const STRANGERS_PER_ADDRESS: usize = 1024;

/// How a connection's client is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Authentication {
    /// It is not, and may do everything.
    None,
    /// It has to log in. PLAIN is offered only on an encrypted connection.
    Sasl { encrypted: bool },
    /// TLS has verified a certificate with this subject, in the form of RFC 2253.
    Certificate(String),
}

pub(crate) struct Security {
    authenticator: Authenticator,
    audit: Audit,
    meters: Meters,
    /// Kept only where the resources without an ACL are open.
    protected: Option<Protected>,
    /// Connections that may not have logged in yet, each with when it came.
    strangers: BTreeMap<IpAddr, Vec<(ConnId, Moment)>>,
    /// When to look at a connection again that has been made to wait.
    alarms: BTreeSet<(Moment, ConnId)>,
}

/// One connection's part.
#[derive(Default)]
pub(crate) struct Session {
    /// `None` on a listener without authentication.
    identity: Option<Box<Identity>>,
    allowances: Option<Box<Allowances>>,
    /// No request starts before this.
    muted_until: Moment,
}

#[derive(Default)]
struct Identity {
    /// `User:NAME`, once that is proven.
    principal: Option<String>,
    is_super_user: bool,
    sasl: Option<Sasl>,
    /// The tokens of the exchange under way come without Kafka's headers.
    has_raw_tokens: bool,
    /// When it must have authenticated again.
    expiry: Option<Moment>,
    requests_as_stranger: u32,
    /// For the reply to the request under way.
    amendment: Option<(Header, Amendment)>,
    /// The last reply to a client that failed to log in, which it gets after a pause.
    farewell: Option<(RequestId, Payload)>,
}

impl Security {
    pub fn new(seed: u64, settings: &BrokerSettings) -> Self {
        Self {
            authenticator: Authenticator::new(seed),
            audit: Audit::default(),
            meters: Meters::default(),
            protected: (settings.allow_everyone_if_no_acl_found).then(Protected::default),
            strangers: BTreeMap::new(),
            alarms: BTreeSet::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.alarms.first().map(|(at, _)| *at)
    }
}

impl Identity {
    /// Why it may not make this call now, if so.
    fn objection(&mut self, now: Moment, key: Option<ApiKey>) -> Option<&'static str> {
        let is_login = matches!(key, Some(ApiKey::SaslHandshake | ApiKey::SaslAuthenticate));
        if self.sasl.as_ref().is_some_and(Sasl::is_exchanging) && !is_login {
            return Some("it made another call in the middle of SASL");
        }
        if self.principal.is_some() {
            let is_late = !is_login && self.expiry.is_some_and(|at| now >= at);
            return is_late.then_some("it did not authenticate again in time");
        }
        if !is_login && key != Some(ApiKey::ApiVersions) {
            return Some("this listener needs SASL, and the client did not authenticate");
        }
        (self.requests_as_stranger >= STRANGER_REQUESTS)
            .then_some("it made too many requests without authenticating")
    }
}

impl Node {
    /// Says how a new connection's client is known. Call it before the first of its requests.
    pub fn handle_authentication(&mut self, id: ConnId, authentication: Authentication) {
        let Some(connection) = self.clients.get_mut(id) else {
            return;
        };
        let remote = connection.remote.to_canonical();
        let mut identity = Box::<Identity>::default();
        match &authentication {
            Authentication::None => return,
            Authentication::Sasl { encrypted } => identity.sasl = Some(Sasl::new(*encrypted)),
            Authentication::Certificate(subject) => identity.prove(subject, &self.settings),
        }
        let (is_stranger, since) = (identity.principal.is_none(), connection.last_active);
        connection.session.identity = Some(identity);
        if is_stranger {
            self.watch_stranger(id, remote, since);
        }
    }

    /// The largest frame to take from the connection now.
    pub fn frame_limit(&self, id: ConnId) -> usize {
        match self.identity(id) {
            Some(identity) if identity.principal.is_none() => STRANGER_FRAME_BYTES,
            _ => self.settings.socket_request_max_bytes,
        }
    }

    pub(crate) fn principal(&self, id: ConnId) -> &str {
        let proven = self.identity(id).and_then(|it| it.principal.as_deref());
        proven.unwrap_or(if self.is_peer(id) { PEER } else { ANONYMOUS })
    }

    fn is_peer(&self, id: ConnId) -> bool {
        (self.clients.get(id)).is_some_and(|it| &*it.listener == PEER_LISTENER)
    }

    fn identity(&self, id: ConnId) -> Option<&Identity> {
        self.clients.get(id)?.session.identity.as_deref()
    }

    fn is_stranger(&self, id: ConnId) -> bool {
        self.identity(id).is_some_and(|it| it.principal.is_none())
    }

    /// How long a stranger has to log in.
    fn patience(&self, id: ConnId) -> Duration {
        let has_spoken = (self.identity(id)).is_some_and(|it| it.requests_as_stranger > 0);
        if has_spoken { LOGIN_TIME } else { SILENT_TIME }
    }

    fn watch_stranger(&mut self, id: ConnId, remote: IpAddr, since: Moment) {
        let mut strangers = self.security.strangers.remove(&remote).unwrap_or_default();
        if strangers.len() >= STRANGERS_PER_ADDRESS {
            strangers.retain(|(id, _)| self.is_stranger(*id));
        }
        if strangers.len() >= STRANGERS_PER_ADDRESS {
            self.turn_away(
                id,
                "too many connections from its address have yet to authenticate",
            );
        } else {
            strangers.push((id, since));
        }
        self.security.strangers.insert(remote, strangers);
    }

    /// Whether the request may start now. If not, it is to be held: either it will be tried again,
    /// or its connection has been closed.
    pub(crate) fn admit(&mut self, id: ConnId, header: &Header) -> bool {
        let (now, access) = (self.now.moment, self.image.access());
        let Some(connection) = self.clients.get_mut(id) else {
            return false;
        };
        let mut not_before = connection.session.muted_until;
        if let Some(identity) = &mut connection.session.identity {
            let sasl = identity.sasl.as_ref();
            if sasl.is_some_and(Sasl::awaits_password) {
                not_before = not_before.max(self.security.authenticator.next_hash());
            }
            if let Some(cause) = identity.objection(now, header.api()) {
                self.turn_away(id, cause);
                return false;
            }
            let is_counted = identity.principal.is_none() && now >= not_before;
            identity.requests_as_stranger += u32::from(is_counted);
        }
        // A default quota is for users, and must not hold up a backup or a restore.
        if !access.quotas().is_empty() && !self.is_peer(id) {
            not_before = not_before.max(self.inherit_debt(id, header));
        }
        if now < not_before {
            self.security.alarms.insert((not_before, id));
        }
        now >= not_before
    }

    fn turn_away(&mut self, id: ConnId, cause: &str) {
        self.log_refusal(id, cause);
        self.clients.close_quietly(id);
    }

    fn log_refusal(&self, id: ConnId, cause: &str) {
        if let Some(connection) = self.clients.get(id)
            && self.security.audit.admits()
        {
            let (remote, listener) = (connection.remote, &*connection.listener);
            let user = self
                .identity(id)
                .and_then(|it| it.sasl.as_ref()?.claimed_user());
            tracing::info!(%remote, listener, user, cause, "refusing a client");
        }
    }

    /// Deals with one connection whose wait is over, and says whether there was any.
    pub(crate) fn step_security(&mut self) -> bool {
        let is_due = (self.security.next_deadline()).is_some_and(|at| at <= self.now.moment);
        if is_due && let Some((_, id)) = self.security.alarms.pop_first() {
            let identity = (self.clients.get_mut(id)).and_then(|it| it.session.identity.as_mut());
            match identity.and_then(|it| it.farewell.take()) {
                Some((request, reply)) => {
                    self.answer(request, reply);
                    self.clients.close_quietly(id);
                }
                None => self.clients.retry(id),
            }
        }
        is_due
    }

    pub(crate) fn tick_security(&mut self) {
        let now = self.now.moment;
        self.security.audit.tick();
        self.security.meters.tick(now);
        let mut strangers = std::mem::take(&mut self.security.strangers);
        strangers.retain(|_, waiting| {
            waiting.retain(|(id, _)| self.is_stranger(*id));
            let is_late = |(id, since): &mut (ConnId, Moment)| *since + self.patience(*id) <= now;
            for (id, _) in waiting.extract_if(.., is_late).collect::<Vec<_>>() {
                self.turn_away(id, "it did not authenticate in time");
            }
            !waiting.is_empty()
        });
        self.security.strangers = strangers;
        (self.security.authenticator).forget_deleted_users(self.image.access());
    }

    /// Takes note of changes to users and ACLs.
    pub(crate) fn follow_access(&mut self, message: &ToNode) {
        match message {
            ToNode::Image(_, image) => {
                if let Some(protected) = &mut self.security.protected {
                    *protected = Protected::of(image.access());
                }
                self.end_sessions(|it| it.is_revoked(image.access()));
            }
            ToNode::Records(_, records) => {
                for record in records.iter() {
                    if let Record::Access(change) = record {
                        self.follow_change(change);
                    }
                }
            }
            _ => {}
        }
    }

    /// A user that is deleted loses its connections, even if the next change creates it again.
    fn follow_change(&mut self, change: &AccessChange) {
        if let Some(protected) = &mut self.security.protected {
            protected.apply(change);
        }
        if let AccessChange::Credential(user, hash, None) = change {
            self.end_sessions(|it| it.rests_on(user, *hash));
        }
    }

    fn end_sessions(&mut self, is_over: impl Fn(&Sasl) -> bool) {
        let over = self.clients.iter().filter(|(_, connection)| {
            let identity = connection.session.identity.as_ref();
            identity
                .and_then(|it| it.sasl.as_ref())
                .is_some_and(&is_over)
        });
        for id in over.map(|(id, _)| id).collect::<Vec<_>>() {
            self.turn_away(id, "its user was deleted");
        }
    }
}
