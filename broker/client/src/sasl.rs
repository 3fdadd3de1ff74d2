//! Logging in with a password.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use ottla_metadata::access::ScramHash;
use ottla_security::scram;
use uuid::Uuid;

use crate::{Connection, Error, Result, check, text};

/// Version 0 would have tokens follow without Kafka's framing.
const HANDSHAKE_VERSION: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(ScramHash),
}

impl Mechanism {
    pub const ALL: [Self; 3] = [
        Self::Scram(ScramHash::Sha512),
        Self::Scram(ScramHash::Sha256),
        Self::Plain,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(ScramHash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(ScramHash::Sha512) => "SCRAM-SHA-512",
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

impl Credentials {
    /// Returns how long the broker honours the login, if there is a limit.
    pub(crate) async fn log_in(&self, connection: &mut Connection) -> Result<Option<Duration>> {
        let name = self.mechanism.name();
        let request = SaslHandshakeRequest::default().with_mechanism(text(name));
        let reply = connection.call_at(HANDSHAKE_VERSION, &request).await?;
        check(&format!("logging in with {name}"), reply.error_code, None)?;
        let last = match self.mechanism {
            Mechanism::Plain => {
                self.send(connection, format!("\0{}\0{}", self.user, self.password))
                    .await?
            }
            Mechanism::Scram(hash) => self.scram(connection, hash).await?,
        };
        let lifetime = u64::try_from(last.session_lifetime_ms)
            .ok()
            .filter(|ms| *ms > 0);
        Ok(lifetime.map(Duration::from_millis))
    }

    async fn scram(
        &self,
        connection: &mut Connection,
        hash: ScramHash,
    ) -> Result<SaslAuthenticateResponse> {
        let address = connection.address().to_owned();
        let unsound = || Error::Malformed {
            address: address.clone(),
            cause: "its part of the SCRAM exchange does not check out".to_owned(),
        };
        let mut client = scram::Client::new(hash, &self.user, &Uuid::new_v4().simple().to_string());
        let challenge = self.send(connection, client.first_message()).await?;
        let proof = client
            .final_message(&challenge.auth_bytes, &self.password)
            .ok_or_else(unsound)?;
        let last = self.send(connection, proof).await?;
        client
            .accepts(&last.auth_bytes)
            .then_some(last)
            .ok_or_else(unsound)
    }

    async fn send(
        &self,
        connection: &mut Connection,
        token: String,
    ) -> Result<SaslAuthenticateResponse> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(Bytes::from(token));
        let reply = connection.call(&request).await?;
        let subject = format!("logging in as {:?}", self.user);
        check(&subject, reply.error_code, reply.error_message.as_ref()).map(|()| reply)
    }
}
