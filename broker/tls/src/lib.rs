//! TLS for Ottla's listeners, peers and clients, on rustls with ring.
//!
//! It owns what counts as a valid certificate for each kind of connection, and follows the files
//! as they are renewed. It issues no certificates, and opens no socket.

mod handshake;
mod live;
mod pem;
mod stream;

pub use handshake::{Acceptor, Connector, PEER_NAME, Peer};
pub use live::Live;
pub use pem::Identity;
pub use stream::{Stream, into_std, subject, tcp};

use std::io;
use std::path::PathBuf;

/// None of these quotes what it was given, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not read {path:?}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("the {0} is not in PEM form, or holds no certificate")]
    Certificates(&'static str),
    #[error("the private key is not in PEM form, or is encrypted")]
    Key,
    #[error("a peer certificate must have the DNS name {PEER_NAME:?}")]
    NotForPeers,
    #[error("the certificates and the key can't be used together: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("the CA bundle can't be used: {0}")]
    Authorities(#[from] rustls::server::VerifierBuilderError),
}
