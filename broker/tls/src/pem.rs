//! Certificates and keys, from PEM.

use std::sync::Arc;
use std::time::Duration;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::Error;

/// A certificate with its chain, and its private key.
pub struct Identity {
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key: PrivateKeyDer<'static>,
}

impl Identity {
    /// Each may hold other sections too, so one file can be both.
    pub fn from_pem(chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(Self {
            chain: certificates(chain.as_ref(), "certificate")?,
            key: PrivateKeyDer::from_pem_slice(key.as_ref()).map_err(|_| Error::Key)?,
        })
    }

    /// The time since 1970 at which the first certificate of the chain to expire does so.
    pub(crate) fn expiry(&self) -> Option<Duration> {
        let parsed = self
            .chain
            .iter()
            .filter_map(|der| Certificate::from_der(der).ok());
        parsed
            .map(|it| it.tbs_certificate().validity().not_after.to_unix_duration())
            .min()
    }
}

fn certificates(pem: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or(Error::Certificates(what))
}

pub(crate) fn authorities(pem: &[u8]) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem, "CA bundle")? {
        roots.add(certificate)?;
    }
    Ok(Arc::new(roots))
}
