//! A cluster's CAs, their rotation, and the certificates that they sign.
//!
//! Peers have a CA of their own, so no client's certificate can stand in for a broker's. A rotation
//! has three stages, each an overlap long: the new CAs are trusted, then they sign, and then the
//! old ones are dropped. Times are seconds since the Unix epoch.

use anyhow::{Context, Result};
use ottla_crds::Certificates;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

const DAY: i64 = 24 * 3600;
/// A certificate is valid from this long before it was made, for clocks that are behind.
const CLOCK_SKEW: i64 = 3600;

/// All of a cluster's CAs, with their keys.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Authorities {
    signing: Generation,
    /// During a rotation: the generation that is to sign next, or the one that signed last.
    other: Option<Generation>,
    /// When the present stage began.
    pub since: i64,
    /// The value of the annotation that asks for a rotation, when the last one began.
    requested: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Generation {
    number: i32,
    life: Life,
    peers: Authority,
    clients: Authority,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Authority {
    name: String,
    certificate: String,
    key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Life {
    from: i64,
    until: i64,
}

/// What a certificate is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// Brokers and the operator, on the peer port.
    Peer,
    /// The brokers' listeners, under these names and addresses.
    Listener(Vec<String>),
    User(String),
}

/// What is to be known of a certificate without parsing it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Issued {
    pub purpose: Purpose,
    issuer: String,
    life: Life,
}

/// A certificate and its key, as PEM.
pub struct Leaf {
    pub certificate: String,
    pub key: String,
    pub issued: Issued,
}

impl Life {
    fn new(now: i64, days: u32) -> Self {
        Self {
            from: now,
            until: now + i64::from(days) * DAY,
        }
    }

    fn is_old(self, now: i64) -> bool {
        now >= self.until - (self.until - self.from) / 3 || now < self.from - CLOCK_SKEW
    }

    fn limit(self, params: &mut CertificateParams) -> Result<()> {
        params.not_before = OffsetDateTime::from_unix_timestamp(self.from - CLOCK_SKEW)?;
        params.not_after = OffsetDateTime::from_unix_timestamp(self.until)?;
        Ok(())
    }
}

fn named(name: &str, alternatives: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(alternatives).context("a host is not a DNS name")?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

impl Authority {
    fn new(kind: &str, life: Life) -> Result<Self> {
        // A name of its own, so that clients and this operator can tell one CA from another.
        let name = format!("ottla {kind} {}", uuid::Uuid::new_v4().simple());
        let (mut params, key) = (Self::params(&name)?, KeyPair::generate()?);
        life.limit(&mut params)?;
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self {
            name,
            certificate,
            key: key.serialize_pem(),
        })
    }

    fn params(name: &str) -> Result<CertificateParams> {
        let mut params = named(name, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(params)
    }
}

impl Generation {
    fn new(number: i32, now: i64, policy: &Certificates) -> Result<Self> {
        let life = Life::new(now, policy.ca_lifetime_days);
        let (peers, clients) = (
            Authority::new("peers", life)?,
            Authority::new("clients", life)?,
        );
        Ok(Self {
            number,
            life,
            peers,
            clients,
        })
    }

    fn authority(&self, purpose: &Purpose) -> &Authority {
        if *purpose == Purpose::Peer {
            &self.peers
        } else {
            &self.clients
        }
    }
}

impl Authorities {
    pub fn new(now: i64, policy: &Certificates, request: Option<&str>) -> Result<Self> {
        let (signing, requested) = (Generation::new(1, now, policy)?, request.map(str::to_owned));
        Ok(Self {
            signing,
            other: None,
            since: now,
            requested,
        })
    }

    /// Takes the next step of a rotation if it is time, and says whether it did.
    pub fn advance(
        &mut self,
        now: i64,
        policy: &Certificates,
        request: Option<&str>,
    ) -> Result<bool> {
        let life = self.signing.life;
        // An overlap is of no use once nothing that the old CA signed is valid.
        let has_expired = now >= life.until;
        let overlap = i64::from(policy.ca_overlap_seconds).min((life.until - life.from) / 6);
        let is_due = has_expired || now >= self.since + overlap;
        match &mut self.other {
            None if life.is_old(now)
                || (request.is_some() && request != self.requested.as_deref()) =>
            {
                self.other = Some(Generation::new(self.signing.number + 1, now, policy)?);
                self.requested = request.map(str::to_owned);
            }
            Some(next) if is_due && next.number > self.signing.number => {
                std::mem::swap(next, &mut self.signing);
            }
            Some(_) if is_due => self.other = None,
            _ => return Ok(false),
        }
        self.since = now;
        Ok(true)
    }

    fn trusted(&self) -> Vec<&Generation> {
        let mut all: Vec<_> = self.other.iter().chain([&self.signing]).collect();
        all.sort_by_key(|generation| generation.number);
        all
    }

    /// The CAs that the holder of such a certificate is to trust.
    pub fn bundle(&self, purpose: &Purpose) -> String {
        let all = self.trusted().into_iter();
        all.map(|it| it.authority(purpose).certificate.as_str())
            .collect()
    }

    /// The generation that signs, when it expires, and all that are trusted.
    pub fn summary(&self) -> (i32, i64, Vec<i32>) {
        let trusted = self.trusted().iter().map(|it| it.number).collect();
        (self.signing.number, self.signing.life.until, trusted)
    }

    /// Whether a certificate is good for this purpose, and not yet due for renewal.
    pub fn vouches_for(&self, issued: &Issued, purpose: &Purpose, now: i64) -> bool {
        let serves = match (&issued.purpose, purpose) {
            (Purpose::Listener(has), Purpose::Listener(needs)) => {
                needs.iter().all(|it| has.contains(it))
            }
            (has, needs) => has == needs,
        };
        serves && issued.issuer == self.signing.authority(purpose).name && !issued.life.is_old(now)
    }

    pub fn issue(&self, purpose: Purpose, now: i64, policy: &Certificates) -> Result<Leaf> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let peer = ottla_tls::PEER_NAME;
        let (mut params, usages) = match &purpose {
            Purpose::Peer => (
                named(peer, vec![peer.to_owned()])?,
                vec![ServerAuth, ClientAuth],
            ),
            Purpose::Listener(hosts) => (named("ottla", hosts.clone())?, vec![ServerAuth]),
            Purpose::User(name) => (named(name, Vec::new())?, vec![ClientAuth]),
        };
        params.extended_key_usages = usages;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        let life = Life::new(now, policy.lifetime_days);
        life.limit(&mut params)?;
        let (authority, key) = (self.signing.authority(&purpose), KeyPair::generate()?);
        let signer = KeyPair::from_pem(&authority.key)?;
        let issuer = Issuer::new(Authority::params(&authority.name)?, signer);
        Ok(Leaf {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
            issued: Issued {
                purpose,
                issuer: authority.name.clone(),
                life,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use ottla_tls::{Connector, Identity, Peer};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    fn now() -> i64 {
        OffsetDateTime::now_utc().unix_timestamp()
    }

    fn identity(authorities: &Authorities, purpose: Purpose) -> Identity {
        let leaf = authorities
            .issue(purpose, now(), &Certificates::default())
            .unwrap();
        Identity::from_pem(leaf.certificate, leaf.key).unwrap()
    }

    fn peer(authorities: &Authorities) -> Peer {
        let bundle = authorities.bundle(&Purpose::Peer);
        Peer::new(&identity(authorities, Purpose::Peer), bundle.as_bytes()).unwrap()
    }

    async fn shake_hands(caller: &Connector, called: &Peer) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tcp = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let answer = called.acceptor.accept(listener.accept().await.unwrap().0);
        let (calling, answering) = tokio::join!(caller.connect("ottla-peer:1", tcp), answer);
        calling.is_ok() && answering.is_ok()
    }

    #[tokio::test]
    async fn peers_that_are_one_stage_of_a_rotation_apart_still_trust_each_other() {
        let (policy, start) = (Certificates::default(), now());
        let overlap = i64::from(policy.ca_overlap_seconds);
        let mut authorities = Authorities::new(start, &policy, None).unwrap();
        let first = peer(&authorities);
        for (stage, expected) in (0..).zip([(1, vec![1, 2]), (2, vec![1, 2]), (2, vec![2])]) {
            let (before, at) = (peer(&authorities), start + stage * overlap);
            assert!(authorities.advance(at, &policy, Some("go")).unwrap());
            assert!(
                !authorities
                    .advance(at + overlap - 1, &policy, Some("go"))
                    .unwrap()
            );
            let ((signing, _, trusted), after) = (authorities.summary(), peer(&authorities));
            assert_eq!((signing, trusted), expected);
            assert!(shake_hands(&before.connector, &after).await);
            assert!(shake_hands(&after.connector, &before).await);
        }
        assert!(!shake_hands(&first.connector, &peer(&authorities)).await);
    }

    #[tokio::test]
    async fn a_users_certificate_does_not_open_the_peer_port_whatever_its_name() {
        let authorities = Authorities::new(now(), &Certificates::default(), None).unwrap();
        let user = identity(&authorities, Purpose::User(ottla_tls::PEER_NAME.to_owned()));
        let caller = Connector::client(Some(&user), authorities.bundle(&Purpose::Peer)).unwrap();
        assert!(!shake_hands(&caller, &peer(&authorities)).await);
    }

    #[test]
    fn a_certificate_is_renewed_when_it_is_old_or_lacks_a_name() {
        let policy = Certificates::default();
        let authorities = Authorities::new(0, &policy, None).unwrap();
        let hosts =
            |hosts: &[&str]| Purpose::Listener(hosts.iter().map(|it| (*it).into()).collect());
        let issued = authorities
            .issue(hosts(&["a", "10.0.0.1"]), 0, &policy)
            .unwrap()
            .issued;
        assert!(authorities.vouches_for(&issued, &hosts(&["a"]), 240 * DAY));
        assert!(!authorities.vouches_for(&issued, &hosts(&["a"]), 245 * DAY));
        assert!(!authorities.vouches_for(&issued, &hosts(&["a", "b"]), 0));
    }

    #[test]
    fn an_expired_ca_is_replaced_without_waiting_for_an_overlap() {
        let (policy, late) = (Certificates::default(), 4000 * DAY);
        let mut authorities = Authorities::new(0, &policy, None).unwrap();
        while authorities.advance(late, &policy, None).unwrap() {}
        let (signing, expires, _) = authorities.summary();
        assert!(signing == 2 && expires > late);
    }
}
