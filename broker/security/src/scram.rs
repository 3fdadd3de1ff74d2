//! SCRAM (RFC 5802), as Kafka's clients speak it: without channel binding or SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use ottla_metadata::access::{Credential, ScramHash};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

/// The iteration counts that Kafka accepts.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;

const CLIENT_KEY: &[u8] = b"Client Key";

fn algorithms(hash: ScramHash) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match hash {
        ScramHash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        ScramHash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

pub(crate) fn sign(hash: ScramHash, key: &[u8], message: &[u8]) -> Bytes {
    let tag = hmac::sign(&hmac::Key::new(algorithms(hash).0, key), message);
    Bytes::copy_from_slice(tag.as_ref())
}

fn digest(hash: ScramHash, bytes: &[u8]) -> Bytes {
    let algorithm = algorithms(hash).0.digest_algorithm();
    Bytes::copy_from_slice(digest::digest(algorithm, bytes).as_ref())
}

/// What a client sends in place of a password to set it. It takes a few milliseconds.
pub fn salt_password(hash: ScramHash, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    let (mac, algorithm) = algorithms(hash);
    let mut salted = vec![0; mac.digest_algorithm().output_len()];
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(algorithm, iterations, salt, password, &mut salted);
    salted
}

/// What is stored of a salted password.
pub fn credential(hash: ScramHash, salted: &[u8], salt: &[u8], iterations: u32) -> Credential {
    Credential {
        salt: Bytes::copy_from_slice(salt),
        iterations,
        stored_key: digest(hash, &sign(hash, salted, CLIENT_KEY)),
        server_key: sign(hash, salted, b"Server Key"),
    }
}

pub(crate) fn is_password(hash: ScramHash, stored: &Credential, password: &[u8]) -> bool {
    let salted = salt_password(hash, password, &stored.salt, stored.iterations);
    let given = credential(hash, &salted, &stored.salt, stored.iterations);
    given.stored_key.ct_eq(&stored.stored_key).into()
}

/// The client's first message.
pub(crate) struct Hello<'a> {
    pub user: String,
    /// The part before the user's name, which the last message repeats.
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

/// An exchange that waits for the client's proof.
pub(crate) struct Challenge {
    pub user: String,
    header: String,
    client_nonce: String,
    nonce: String,
    /// The first two messages, which both sides sign.
    transcript: String,
}

impl<'a> Hello<'a> {
    pub fn parse(message: &'a str) -> Option<Self> {
        // "y" says that the client could bind to the channel, and sees that we don't offer to.
        let rest = message.strip_prefix("n,").or(message.strip_prefix("y,"))?;
        let (acting_as, bare) = rest.split_once(',')?;
        // What follows the nonce are extensions, which may be ignored.
        let mut fields = bare.split(',');
        let name = fields.next()?.strip_prefix("n=")?;
        let nonce = fields.next()?.strip_prefix("r=")?;
        let is_itself = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name);
        (is_itself && !nonce.is_empty()).then(|| Self {
            user: name.replace("=2C", ",").replace("=3D", "="),
            header: &message[..message.len() - bare.len()],
            bare,
            nonce,
        })
    }

    /// The server's first message, and what to remember until the client answers it.
    pub fn challenge(self, stored: &Credential, server_nonce: &str) -> (String, Challenge) {
        let nonce = format!("{}{server_nonce}", self.nonce);
        let salt = STANDARD.encode(&stored.salt);
        let message = format!("r={nonce},s={salt},i={}", stored.iterations);
        let challenge = Challenge {
            user: self.user,
            header: STANDARD.encode(self.header),
            client_nonce: self.nonce.to_owned(),
            nonce,
            transcript: format!("{},{message}", self.bare),
        };
        (message, challenge)
    }
}

impl Challenge {
    /// The server's last message, if the client's proves that it knows the password.
    pub fn verify(&self, hash: ScramHash, stored: &Credential, message: &str) -> Option<String> {
        let (signed, proof) = message.rsplit_once(",p=")?;
        let mut fields = signed.split(',');
        let header = fields.next()?.strip_prefix("c=")?;
        let nonce = fields.next()?.strip_prefix("r=")?;
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let is_ours = [Some(nonce), nonce.strip_prefix(&self.client_nonce)];
        if header != self.header || !is_ours.contains(&Some(&self.nonce)) {
            return None;
        }
        let transcript = format!("{},{signed}", self.transcript);
        let signature = sign(hash, &stored.stored_key, transcript.as_bytes());
        let proof = STANDARD.decode(proof).ok()?;
        let matches = digest(hash, &xor(&proof, &signature)).ct_eq(&stored.stored_key);
        let is_proven = proof.len() == signature.len() && bool::from(matches);
        is_proven.then(|| server_proof(hash, stored, &transcript))
    }
}

/// The client's side of an exchange.
pub struct Client {
    hash: ScramHash,
    nonce: String,
    bare: String,
    /// The server's last message, if it knows the credential.
    expected: Option<String>,
}

impl Client {
    /// `nonce` must be random, printable and without commas.
    pub fn new(hash: ScramHash, user: &str, nonce: &str) -> Self {
        let name = user.replace('=', "=3D").replace(',', "=2C");
        Self {
            hash,
            nonce: nonce.to_owned(),
            bare: format!("n={name},r={nonce}"),
            expected: None,
        }
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.bare)
    }

    /// Answers the server's first message, unless that is unsound.
    pub fn final_message(&mut self, challenge: &[u8], password: &str) -> Option<String> {
        let challenge = str::from_utf8(challenge).ok()?;
        let mut fields = challenge.split(',');
        let nonce = fields.next()?.strip_prefix("r=")?;
        let salt = STANDARD.decode(fields.next()?.strip_prefix("s=")?).ok()?;
        let iterations = fields.next()?.strip_prefix("i=")?.parse().ok()?;
        if !nonce.starts_with(&self.nonce) || !ITERATIONS.contains(&iterations) {
            return None;
        }
        let salted = salt_password(self.hash, password.as_bytes(), &salt, iterations);
        let keys = credential(self.hash, &salted, &salt, iterations);
        let signed = format!("c={},r={nonce}", STANDARD.encode("n,,"));
        let transcript = format!("{},{challenge},{signed}", self.bare);
        let proof = client_proof(self.hash, &salted, &keys, &transcript);
        self.expected = Some(server_proof(self.hash, &keys, &transcript));
        Some(format!("{signed},p={proof}"))
    }

    /// Whether the server's last message proves that it is the one that holds the credential.
    pub fn accepts(&self, message: &[u8]) -> bool {
        (self.expected.as_ref()).is_some_and(|expected| expected.as_bytes() == message)
    }
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(a, b)| a ^ b).collect()
}

pub(crate) fn client_proof(
    hash: ScramHash,
    salted: &[u8],
    keys: &Credential,
    transcript: &str,
) -> String {
    let signature = sign(hash, &keys.stored_key, transcript.as_bytes());
    STANDARD.encode(xor(&sign(hash, salted, CLIENT_KEY), &signature))
}

fn server_proof(hash: ScramHash, stored: &Credential, transcript: &str) -> String {
    let signature = sign(hash, &stored.server_key, transcript.as_bytes());
    format!("v={}", STANDARD.encode(signature))
}
