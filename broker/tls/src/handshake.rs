//! The two ends of a handshake.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::pem::authorities;
use crate::{Error, Identity, Stream, stream};

/// The DNS name that every peer's certificate has, in place of its host's.
///
/// Addresses may then change without a new certificate. Both ends demand it, so a client's
/// certificate does not pass even if someone has the same CA sign both kinds.
pub const PEER_NAME: &str = "ottla-peer";

#[expect(
    deprecated,
    reason = "only aws-lc has post-quantum key exchange, and it is a heavy build"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn is_peer(certificate: &CertificateDer) -> bool {
    let parsed = ParsedCertificate::try_from(certificate).ok();
    let both = parsed.zip(ServerName::try_from(PEER_NAME).ok());
    both.is_some_and(|(parsed, name)| rustls::client::verify_server_name(&parsed, &name).is_ok())
}

/// The calling end.
#[derive(Clone)]
pub struct Connector {
    config: Arc<ClientConfig>,
    to_peers: bool,
}

impl Connector {
    /// For a client listener whose certificate one of `ca_pem` has signed.
    pub fn client(identity: Option<&Identity>, ca_pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(authorities(ca_pem.as_ref())?);
        let config = match identity {
            Some(own) => builder.with_client_auth_cert(own.chain.clone(), own.key.clone_key())?,
            None => builder.with_no_client_auth(),
        };
        Ok(Self {
            config: Arc::new(config),
            to_peers: false,
        })
    }

    /// For a peer port.
    pub fn peer(identity: &Identity, ca_pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        if !identity.chain.first().is_some_and(is_peer) {
            return Err(Error::NotForPeers);
        }
        Ok(Self {
            to_peers: true,
            ..Self::client(Some(identity), ca_pem)?
        })
    }

    /// `address` is the `HOST:PORT` that `tcp` was dialled at.
    pub async fn connect(&self, address: &str, tcp: TcpStream) -> io::Result<Stream> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = if self.to_peers {
            PEER_NAME
        } else {
            host.trim_matches(['[', ']'])
        };
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        let tls = TlsConnector::from(self.config.clone())
            .connect(name, tcp)
            .await?;
        Ok(Stream::Right(Box::new(tls.into())))
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}

/// The answering end.
#[derive(Clone)]
pub struct Acceptor {
    config: Arc<ServerConfig>,
    for_peers: bool,
    /// When its certificate expires, as the time since 1970.
    pub expiry: Option<Duration>,
}

impl Acceptor {
    /// With `client_ca_pem`, a client must show a certificate that one of those has signed.
    pub fn new(own: &Identity, client_ca_pem: Option<&[u8]>) -> Result<Self, Error> {
        let verifier = match client_ca_pem {
            Some(pem) => WebPkiClientVerifier::builder_with_provider(authorities(pem)?, provider())
                .build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(own.chain.clone(), own.key.clone_key())?;
        // A resumed session would outlive its certificate.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self {
            config: Arc::new(config),
            for_peers: false,
            expiry: own.expiry(),
        })
    }

    pub async fn accept(&self, tcp: TcpStream) -> io::Result<Stream> {
        let tls = TlsAcceptor::from(self.config.clone()).accept(tcp).await?;
        let stream = Stream::Right(Box::new(tls.into()));
        if self.for_peers && !stream::certificate(&stream).is_some_and(is_peer) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                Error::NotForPeers,
            ));
        }
        Ok(stream)
    }
}

/// Both ends of mutual TLS between nodes.
#[derive(Clone)]
pub struct Peer {
    pub connector: Connector,
    pub acceptor: Acceptor,
}

impl Peer {
    pub fn new(identity: &Identity, ca_pem: &[u8]) -> Result<Self, Error> {
        let acceptor = Acceptor {
            for_peers: true,
            ..Acceptor::new(identity, Some(ca_pem))?
        };
        Ok(Self {
            connector: Connector::peer(identity, ca_pem)?,
            acceptor,
        })
    }
}
