//! SaslHandshake and SaslAuthenticate.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::StrBytes;
use ottla_security::{Sasl, SaslError};
use ottla_settings::BrokerSettings;
use ottla_wire::Payload;
use ottla_wire::api::{self, ApiKey, Header};

use super::Identity;
use crate::Node;
use crate::clients::{ConnId, RequestId};
use crate::requests::Handled;

/// How long a client that failed to log in waits to hear so, which slows down guessing.
const FAILURE_PAUSE: Duration = Duration::from_millis(100);

impl Identity {
    pub(super) fn prove(&mut self, name: &str, settings: &BrokerSettings) {
        let principal = format!("User:{name}");
        let mut super_users = settings.super_users.iter().flat_map(|all| all.split(';'));
        self.is_super_user = super_users.any(|it| it.trim() == principal);
        self.principal = Some(principal);
    }
}

impl Node {
    /// The header that stands in for the one that a token lacks after a handshake of version 0.
    pub(crate) fn raw_token_header(&self, id: ConnId) -> Option<Header> {
        self.identity(id)?.has_raw_tokens.then(|| Header {
            key: ApiKey::SaslAuthenticate as i16,
            version: 0,
            correlation_id: 0,
            client_id: StrBytes::default(),
        })
    }

    pub(crate) fn sasl_handshake(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        let asked: SaslHandshakeRequest = api::decode(body.freeze(), header.version)?;
        let mut reply = SaslHandshakeResponse::default();
        let connection = self.clients.get_mut(request.connection);
        let identity = connection.and_then(|it| it.session.identity.as_deref_mut());
        let Some(Identity {
            sasl: Some(sasl),
            has_raw_tokens,
            ..
        }) = identity
        else {
            reply.error_code = SaslError::OutOfTurn.code().code();
            self.reply(request, &header, &reply);
            return Ok(());
        };
        reply.mechanisms = sasl.mechanisms().map(StrBytes::from_static_str).collect();
        match sasl.handshake(&asked.mechanism) {
            Ok(()) => {
                *has_raw_tokens = header.version == 0;
                self.reply(request, &header, &reply);
            }
            Err(error) => {
                reply.error_code = error.code().code();
                self.fail_login(request, api::reply(&header, &reply)?, error);
            }
        }
        Ok(())
    }

    pub(crate) fn sasl_authenticate(
        &mut self,
        request: RequestId,
        header: Header,
        body: BytesMut,
    ) -> Handled {
        if self.raw_token_header(request.connection).is_some() {
            match self.take_token(request.connection, &body) {
                Ok((token, _)) => self.answer(request, length_prefixed(&token)),
                // This form has no way to say why.
                Err(error) => self.fail_login(request, Payload::default(), error),
            }
            return Ok(());
        }
        let asked: SaslAuthenticateRequest = api::decode(body.freeze(), header.version)?;
        let mut reply = SaslAuthenticateResponse::default();
        let has_sasl = (self.identity(request.connection)).is_some_and(|it| it.sasl.is_some());
        match self.take_token(request.connection, &asked.auth_bytes) {
            Ok((token, lifetime)) => {
                reply.auth_bytes = token;
                reply.session_lifetime_ms = lifetime.as_millis() as i64;
            }
            Err(error) => {
                reply.error_code = error.code().code();
                reply.error_message = Some(error.to_string().into());
                if has_sasl {
                    self.fail_login(request, api::reply(&header, &reply)?, error);
                    return Ok(());
                }
            }
        }
        self.reply(request, &header, &reply);
        Ok(())
    }

    /// The token to answer with, and for the last one the session's lifetime, if it has an end.
    fn take_token(&mut self, id: ConnId, token: &[u8]) -> Result<(Bytes, Duration), SaslError> {
        let (now, shared) = (self.now.moment, &mut self.security.authenticator);
        let identity = (self.clients.get_mut(id)).and_then(|it| it.session.identity.as_mut());
        let identity = identity.ok_or(SaslError::OutOfTurn)?;
        let sasl: &mut Sasl = identity.sasl.as_mut().ok_or(SaslError::OutOfTurn)?;
        let step = sasl.step(now, token, self.image.access(), shared)?;
        let Some(user) = sasl.user().filter(|_| step.is_last).map(str::to_owned) else {
            return Ok((step.token, Duration::ZERO));
        };
        let lifetime = self.settings.connections_max_reauth;
        identity.prove(&user, &self.settings);
        identity.has_raw_tokens = false;
        identity.expiry = (!lifetime.is_zero()).then(|| now + lifetime);
        Ok((step.token, lifetime))
    }

    /// The request stays unanswered meanwhile, so the connection can start no other.
    fn fail_login(&mut self, request: RequestId, reply: Payload, error: SaslError) {
        let id = request.connection;
        self.log_refusal(id, &error.to_string());
        if let Some(identity) =
            (self.clients.get_mut(id)).and_then(|it| it.session.identity.as_mut())
        {
            identity.farewell = Some((request, reply));
            (self.security.alarms).insert((self.now.moment + FAILURE_PAUSE, id));
        }
    }
}

fn length_prefixed(token: &[u8]) -> Payload {
    let mut frame = BytesMut::new();
    frame.put_u32(token.len() as u32);
    frame.put_slice(token);
    frame.freeze().into()
}
