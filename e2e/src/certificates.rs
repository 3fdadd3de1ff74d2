//! Certificate authorities for tests.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType};
use rcgen::{IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn params(common_name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string())))?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "Tests");
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    Ok(params)
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = params(name, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(
            params,
            KeyPair::generate()?,
        )?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Writes `tls.crt` and `tls.key` for `CN=<name>,O=Tests` to `dir`, and this CA as `ca.crt`.
    pub fn issue(&self, dir: &Path, name: &str, hosts: &[&str]) -> Result<()> {
        self.sign(dir, params(name, hosts)?)
    }

    /// As [`Self::issue`], for a certificate that expired long ago.
    pub fn issue_expired(&self, dir: &Path, name: &str, hosts: &[&str]) -> Result<()> {
        let mut params = params(name, hosts)?;
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        self.sign(dir, params)
    }

    fn sign(&self, dir: &Path, params: CertificateParams) -> Result<()> {
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.0)?;
        fs::create_dir_all(dir)?;
        fs::write(dir.join("tls.crt"), certificate.pem())?;
        fs::write(dir.join("tls.key"), key.serialize_pem())?;
        Ok(fs::write(dir.join("ca.crt"), self.pem())?)
    }
}
