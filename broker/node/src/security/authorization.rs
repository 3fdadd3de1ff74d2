//! ACLs, for the connections of listeners with authentication.

use std::error::Error;

use bytes::{Buf, BytesMut};
use ottla_metadata::access::Operation;
use ottla_security::{Amendment, Caller, Verdict};
use ottla_wire::api::{self, Header};
use ottla_wire::{BatchHeader, ErrorCode, Payload, TopicId, TopicRef, produce};

use crate::Node;
use crate::clients::{ConnId, RequestId};

impl Node {
    /// `None` for a connection that may do everything.
    fn caller(&self, id: ConnId) -> Option<Caller<'_>> {
        let identity = self.identity(id).filter(|it| !it.is_super_user)?;
        Some(Caller {
            image: &self.image,
            principal: identity.principal.as_deref().unwrap_or_default(),
            host: self.clients.get(id)?.remote,
            auto_creates: self.settings.auto_create_topics,
            protected: self.security.protected.as_ref(),
            audit: &self.security.audit,
        })
    }

    /// Whether the connection's requests are judged by ACLs, and so need current metadata.
    pub(crate) fn is_guarded(&self, id: ConnId) -> bool {
        self.identity(id).is_some()
    }

    /// The body to serve, or `None` if the request has been refused.
    pub(crate) fn guard(
        &mut self,
        request: RequestId,
        header: &Header,
        body: BytesMut,
    ) -> Result<Option<BytesMut>, Box<dyn Error>> {
        let Some(caller) = self.caller(request.connection) else {
            return Ok(Some(body));
        };
        let refusal = match (ottla_security::guard(&caller, header, &body)?, header.api()) {
            (Verdict::Pass, _) => return Ok(Some(body)),
            (Verdict::Amend(body, amendment), _) => {
                let connection = self.clients.get_mut(request.connection);
                if let Some(identity) = connection.and_then(|it| it.session.identity.as_mut()) {
                    identity.amendment = Some((header.clone(), amendment));
                }
                return Ok(Some(body.into()));
            }
            (Verdict::Refuse(reply), _) => reply,
            (Verdict::Forbid(code), key) => {
                let key = key.ok_or("not one of Kafka's calls")?;
                ottla_admin::refuse(key, header.version, body.freeze(), code)?
            }
        };
        self.answer(request, api::reply_encoded(header, refusal));
        Ok(None)
    }

    /// The reply as its client may see it. A request that is amended has its connection to itself.
    pub(crate) fn amend(&mut self, id: ConnId, reply: Payload) -> Result<Payload, Box<dyn Error>> {
        let identity = (self.clients.get_mut(id)).and_then(|it| it.session.identity.as_mut());
        let pending: Option<(Header, Amendment)> = identity.and_then(|it| it.amendment.take());
        let Some(((header, amendment), caller)) = pending.zip(self.caller(id)) else {
            return Ok(reply);
        };
        let mut body = reply.to_bytes()?;
        let empty = api::reply_encoded(&header, Default::default());
        body.advance(empty.len().min(body.len()));
        Ok(api::reply_encoded(&header, amendment.apply(body, &caller)?))
    }

    /// For Produce and Fetch. An id that is unknown passes, since nothing can be done with it.
    pub(crate) fn authorize_topic(
        &self,
        request: RequestId,
        operation: Operation,
        topic: &TopicRef,
    ) -> Result<(), ErrorCode> {
        let Some(caller) = self.caller(request.connection) else {
            return Ok(());
        };
        match topic {
            TopicRef::Name(name) => caller.topic(operation, name),
            TopicRef::Id(id) => {
                (self.image.topic(*id)).map_or(Ok(()), |topic| caller.topic(operation, &topic.name))
            }
        }
    }

    pub(crate) fn resolve_for(
        &self,
        request: RequestId,
        operation: Operation,
        topic: &TopicRef,
    ) -> Result<TopicId, ErrorCode> {
        self.authorize_topic(request, operation, topic)?;
        self.resolve(topic)
    }

    /// A request with any batch of a transaction needs the right to write under its id.
    pub(crate) fn authorize_transaction(
        &self,
        request: RequestId,
        asked: &produce::Request,
    ) -> Result<(), ErrorCode> {
        let Some(caller) = self.caller(request.connection) else {
            return Ok(());
        };
        let partitions = asked.topics.iter().flat_map(|topic| &topic.partitions);
        let mut headers = partitions.filter_map(|it| BatchHeader::parse(&it.records).ok());
        match &asked.transactional_id {
            _ if !headers.any(|it| it.is_transactional()) => Ok(()),
            Some(id) => caller.transaction(Operation::Write, id),
            None => Err(ErrorCode::TransactionalIdAuthorizationFailed),
        }
    }
}
