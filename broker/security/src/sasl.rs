//! One connection's SASL exchange, from the handshake to its user, and again to re-authenticate.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use ottla_metadata::access::{AccessRules, ScramHash};
use ottla_wire::{ErrorCode, Moment};
use subtle::ConstantTimeEq;

use crate::scram::{self, Challenge, Hello};

/// The pause after hashing a password. It keeps that to about a tenth of the data thread's time.
const HASH_PAUSE: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mechanism {
    Scram(ScramHash),
    Plain,
}

/// PLAIN comes last, as only encrypted connections are offered it.
const MECHANISMS: [(&str, Mechanism); 3] = [
    ("SCRAM-SHA-256", Mechanism::Scram(ScramHash::Sha256)),
    ("SCRAM-SHA-512", Mechanism::Scram(ScramHash::Sha512)),
    ("PLAIN", Mechanism::Plain),
];

/// Why a connection is refused. The text goes to the client, and holds nothing that it sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("the mechanism is not offered: PLAIN needs TLS, and SCRAM-SHA-512 always works")]
    Mechanism,
    #[error("this step of SASL is out of turn")]
    OutOfTurn,
    #[error("Authentication failed: the user name or the password is wrong")]
    Credentials,
    #[error("Authentication failed: a connection cannot change its user or its mechanism")]
    Changed,
}

impl SaslError {
    pub fn code(self) -> ErrorCode {
        match self {
            Self::Mechanism => ErrorCode::UnsupportedSaslMechanism,
            Self::OutOfTurn => ErrorCode::IllegalSaslState,
            Self::Credentials | Self::Changed => ErrorCode::SaslAuthenticationFailed,
        }
    }
}

/// The answer to a token.
#[derive(Debug, PartialEq, Eq)]
pub struct Step {
    pub token: Bytes,
    pub is_last: bool,
}

pub struct Sasl {
    is_encrypted: bool,
    exchange: Option<(Mechanism, Option<Challenge>)>,
    /// The name that the client gave last, whether or not it has proved it.
    claimed: Option<String>,
    proven: Option<(String, Mechanism)>,
}

/// What the connections of one broker share.
pub struct Authenticator {
    secret: [u8; 8],
    nonces: u64,
    /// A keyed digest of the password that each PLAIN user last logged in with.
    verified: BTreeMap<String, Bytes>,
    next_hash: Moment,
}

impl Sasl {
    pub fn new(is_encrypted: bool) -> Self {
        Self {
            is_encrypted,
            exchange: None,
            claimed: None,
            proven: None,
        }
    }

    fn offered(&self) -> &'static [(&'static str, Mechanism)] {
        &MECHANISMS[..MECHANISMS.len() - usize::from(!self.is_encrypted)]
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.offered().iter().map(|(name, _)| *name)
    }

    pub fn user(&self) -> Option<&str> {
        self.proven.as_ref().map(|(user, _)| user.as_str())
    }

    /// For the log of a failure. It is only ever a user that exists, since people mistype their
    /// password into the field for their name.
    pub fn claimed_user(&self) -> Option<&str> {
        self.claimed.as_deref()
    }

    pub fn is_exchanging(&self) -> bool {
        self.exchange.is_some()
    }

    pub fn awaits_password(&self) -> bool {
        matches!(self.exchange, Some((Mechanism::Plain, _)))
    }

    /// Whether the credential that it logged in with is gone. A new password leaves it be.
    pub fn is_revoked(&self, access: &AccessRules) -> bool {
        self.proven.as_ref().is_some_and(|(user, how)| match how {
            Mechanism::Scram(hash) => access.credential(user, *hash).is_none(),
            Mechanism::Plain => !access.credentials().contains_key(user),
        })
    }

    /// Whether it may have logged in with this credential.
    pub fn rests_on(&self, user: &str, hash: ScramHash) -> bool {
        let ways = [Mechanism::Scram(hash), Mechanism::Plain];
        (self.proven.as_ref()).is_some_and(|(name, how)| name == user && ways.contains(how))
    }

    pub fn handshake(&mut self, name: &str) -> Result<(), SaslError> {
        let found = self.offered().iter().find(|(offered, _)| *offered == name);
        let (_, mechanism) = found.ok_or(SaslError::Mechanism)?;
        match self.exchange.replace((*mechanism, None)) {
            Some(_) => Err(SaslError::OutOfTurn),
            None => Ok(()),
        }
    }

    /// Takes the client's next token. After an error the connection must be closed.
    pub fn step(
        &mut self,
        now: Moment,
        token: &[u8],
        access: &AccessRules,
        shared: &mut Authenticator,
    ) -> Result<Step, SaslError> {
        let (mechanism, challenge) = self.exchange.take().ok_or(SaslError::OutOfTurn)?;
        let token = str::from_utf8(token).map_err(|_| SaslError::Credentials)?;
        let proven = match (mechanism, challenge) {
            (Mechanism::Scram(hash), None) => {
                let hello = Hello::parse(token).ok_or(SaslError::Credentials)?;
                self.claim(&hello.user, access);
                let stored =
                    (access.credential(&hello.user, hash)).ok_or(SaslError::Credentials)?;
                let (reply, challenge) = hello.challenge(stored, &shared.nonce());
                self.exchange = Some((mechanism, Some(challenge)));
                let (token, is_last) = (reply.into(), false);
                return Ok(Step { token, is_last });
            }
            (Mechanism::Scram(hash), Some(challenge)) => (access.credential(&challenge.user, hash))
                .and_then(|stored| challenge.verify(hash, stored, token))
                .map(|reply| (challenge.user, reply)),
            (Mechanism::Plain, _) => parse_plain(token).and_then(|(user, password)| {
                self.claim(user, access);
                let is_right = shared.is_password(now, access, user, password);
                is_right.then(|| (user.to_owned(), String::new()))
            }),
        };
        let (user, reply) = proven.ok_or(SaslError::Credentials)?;
        let identity = (user, mechanism);
        if *self.proven.get_or_insert_with(|| identity.clone()) != identity {
            return Err(SaslError::Changed);
        }
        let (token, is_last) = (reply.into(), true);
        Ok(Step { token, is_last })
    }

    fn claim(&mut self, user: &str, access: &AccessRules) {
        self.claimed = (access.credentials().contains_key(user)).then(|| user.to_owned());
    }
}

/// The user and the password. Nobody may act as another.
fn parse_plain(token: &str) -> Option<(&str, &str)> {
    let (acting_as, rest) = token.split_once('\0')?;
    let (user, password) = rest.split_once('\0')?;
    ["", user].contains(&acting_as).then_some((user, password))
}

impl Authenticator {
    /// `seed` must differ from run to run, or a recorded exchange could be played again.
    pub fn new(seed: u64) -> Self {
        Self {
            secret: seed.to_le_bytes(),
            nonces: 0,
            verified: BTreeMap::new(),
            next_hash: Moment::default(),
        }
    }

    /// When the next PLAIN password may be checked.
    pub fn next_hash(&self) -> Moment {
        self.next_hash
    }

    pub fn forget_deleted_users(&mut self, access: &AccessRules) {
        (self.verified).retain(|user, _| access.credentials().contains_key(user));
    }

    fn nonce(&mut self) -> String {
        self.nonces += 1;
        let bytes = scram::sign(ScramHash::Sha256, &self.secret, &self.nonces.to_le_bytes());
        URL_SAFE_NO_PAD.encode(&bytes[..18])
    }

    /// Checks against the strongest of the user's credentials, without hashing if that was done.
    fn is_password(&mut self, now: Moment, access: &AccessRules, user: &str, given: &str) -> bool {
        let strongest = access
            .credentials()
            .get(user)
            .and_then(|it| it.last_key_value());
        let Some((hash, stored)) = strongest else {
            return false;
        };
        let key = [&self.secret[..], &stored.stored_key].concat();
        let digest = scram::sign(ScramHash::Sha256, &key, given.as_bytes());
        if (self.verified.get(user)).is_some_and(|known| known.ct_eq(&digest).into()) {
            return true;
        }
        self.next_hash = now + HASH_PAUSE * (stored.iterations / scram::ITERATIONS.start()).max(1);
        let is_right = scram::is_password(*hash, stored, given.as_bytes());
        if is_right {
            self.verified.insert(user.to_owned(), digest);
        }
        is_right
    }
}
