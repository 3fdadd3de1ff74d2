//! Byte quotas. As in Kafka, a request is served, and its connection then pauses to pay for it.

use std::time::Duration;

use ottla_metadata::MetadataIndex;
use ottla_security::{Allowance, Direction};
use ottla_wire::Moment;
use ottla_wire::api::{ApiKey, Header};

use crate::Node;
use crate::clients::ConnId;

/// The longest pause. What it leaves unpaid lengthens the next.
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// A connection's quotas, as of one point in the metadata and for one client id.
pub(super) struct Allowances {
    index: MetadataIndex,
    client_id: String,
    produce: Option<Allowance>,
    fetch: Option<Allowance>,
}

impl Allowances {
    fn of(&self, header: &Header) -> Option<&Allowance> {
        match header.api()? {
            ApiKey::Produce => self.produce.as_ref(),
            ApiKey::Fetch => self.fetch.as_ref(),
            _ => None,
        }
    }
}

impl Node {
    /// Brings the connection's quotas up to date, and says whether they are new to it.
    fn find_allowances(&mut self, id: ConnId, header: &Header) -> bool {
        let known = (self.clients.get(id)).and_then(|it| it.session.allowances.as_deref());
        let is_same_client = known.is_some_and(|it| it.client_id == *header.client_id);
        if is_same_client && known.is_some_and(|it| it.index == self.applied) {
            return false;
        }
        let user = self.principal(id).strip_prefix("User:").unwrap_or_default();
        let find = |to| Allowance::find(self.image.access(), to, user, &header.client_id);
        let allowances = Box::new(Allowances {
            index: self.applied,
            client_id: header.client_id.to_string(),
            produce: find(Direction::Produce),
            fetch: find(Direction::Fetch),
        });
        if let Some(connection) = self.clients.get_mut(id) {
            connection.session.allowances = Some(allowances);
        }
        !is_same_client
    }

    /// When a connection may make this request. A client gains nothing by connecting anew.
    pub(super) fn inherit_debt(&mut self, id: ConnId, header: &Header) -> Moment {
        let moves_bytes = matches!(header.api(), Some(ApiKey::Produce | ApiKey::Fetch));
        if moves_bytes && self.find_allowances(id, header) {
            self.charge(id, header, 0);
        }
        (self.clients.get(id)).map_or(Moment::default(), |it| it.session.muted_until)
    }

    /// Counts the bytes of a Produce request, or of the records in the reply to a Fetch.
    pub(crate) fn charge(&mut self, id: ConnId, header: &Header, bytes: usize) {
        if !self.image.access().quotas().is_empty()
            && let Some(session) = self.clients.get_mut(id).map(|it| &mut it.session)
            && let Some(allowance) = session.allowances.as_ref().and_then(|it| it.of(header))
        {
            let pause = (self.security.meters).charge(self.now.moment, allowance, bytes);
            session.muted_until = self.now.moment + pause.min(MAX_PAUSE);
        }
    }

    /// How long the client is told to hold back.
    pub(crate) fn throttle_ms(&self, id: ConnId) -> i32 {
        let left = |until: Moment| (until - self.now.moment).as_millis() as i32;
        (self.clients.get(id)).map_or(0, |it| left(it.session.muted_until))
    }

    /// The most that one fetch should bring: a second's worth, so that no pause grows long.
    pub(crate) fn fetch_allowance(&self, id: ConnId) -> usize {
        let has_quotas = !self.image.access().quotas().is_empty();
        let session = self
            .clients
            .get(id)
            .filter(|_| has_quotas)
            .map(|it| &it.session);
        let allowance = session.and_then(|it| it.allowances.as_ref()?.fetch.as_ref());
        allowance.map_or(usize::MAX, |it| it.bytes_per_second as usize)
    }
}
