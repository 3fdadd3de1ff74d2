//! Listeners and peer ports with TLS, and the commands that log in to them.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ottla_client::{Connection, Options};
use ottla_e2e::process::{command, run_with};
use ottla_e2e::{Authority, Cluster, PATIENCE, eventually, programs};
use ottla_tls::{Connector, Identity, PEER_NAME};
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::command_line::refused;

const LOOPBACK: &str = "127.0.0.1";

/// A cluster with mutual TLS between its nodes, and TLS and a login on its one listener.
pub struct Secured {
    pub cluster: Cluster,
    pub clients: Authority,
    peers: Authority,
    authentication: &'static str,
}

impl Secured {
    /// `authentication` is `scram` or `tls`.
    pub async fn start(size: i32, authentication: &'static str) -> Result<Self> {
        let cluster = Cluster::ottla(size).prepare()?;
        let (clients, peers) = (Authority::new("clients")?, Authority::new("peers")?);
        let mut secured = Self {
            cluster,
            clients,
            peers,
            authentication,
        };
        secured
            .clients
            .issue(&secured.path("listener"), "broker", &[LOOPBACK])?;
        secured
            .peers
            .issue(&secured.path("peer"), "node", &[PEER_NAME])?;
        for id in secured.cluster.ids() {
            secured.spawn(id)?;
        }
        secured.wait_healthy().await?;
        Ok(secured)
    }

    /// `listener/ca.crt` is what clients trust.
    pub fn path(&self, name: &str) -> PathBuf {
        self.cluster.dir().join(name)
    }

    fn text(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    fn spawn(&mut self, id: i32) -> Result<()> {
        let client_ca = (self.authentication == "tls").then(|| self.text("listener/ca.crt"));
        let flags = [
            ("--peer-tls", &*self.text("peer")),
            ("--tls", &*self.text("listener")),
            ("--authentication", self.authentication),
            ("--client-ca", &*client_ca.unwrap_or_default()),
        ];
        self.cluster.spawn_with(id, &flags)
    }

    async fn wait_healthy(&mut self) -> Result<()> {
        let waiting = eventually("health", async || match self.cluster.check_running() {
            Ok(()) => self.check_health().await.map(Ok),
            Err(gone) => Ok(Err(gone)),
        });
        waiting.await?
    }

    async fn check_health(&self) -> Result<()> {
        for id in self.cluster.ids() {
            let (status, reason) = self.cluster.node(id).http("/readyz").await?;
            ensure!(status == 200, "node {id}: {reason}");
        }
        self.admin("status", "").await.map(drop)
    }

    /// Runs `ottla` over the peer port.
    pub async fn admin(&self, line: &str, input: &str) -> Result<String> {
        let mut ottla = command(programs::ottla()?);
        ottla
            .args(line.split(' '))
            .env("OTTLA_PEER", self.cluster.node(1).peer_address());
        run_with(
            ottla.env("OTTLA_PEER_TLS", self.path("peer")),
            input.as_bytes(),
            PATIENCE,
        )
        .await
    }

    /// `ottla` as a client with these properties, beside the address and the CA.
    fn client(&self, line: &str, properties: &str) -> Result<Command> {
        let (bootstrap, ca) = (self.cluster.bootstrap(), self.text("listener/ca.crt"));
        let all =
            format!("bootstrap.servers={bootstrap}\nssl.truststore.location={ca}\n{properties}");
        fs::write(self.path("client.properties"), all)?;
        let mut ottla = command(programs::ottla()?);
        ottla
            .args(line.split(' '))
            .arg("--command-config")
            .arg(self.path("client.properties"));
        Ok(ottla)
    }

    /// Writes and reads back enough to fill many TLS records and socket buffers.
    async fn round_trip(&self, topic: &str, properties: &str) -> Result<()> {
        let lines: String = (0..2000).map(|n| format!("{n:01000}\n")).collect();
        let mut produce = self.client(&format!("produce {topic}"), properties)?;
        run_with(&mut produce, lines.as_bytes(), PATIENCE).await?;
        let mut consume = self.client(&format!("consume {topic}"), properties)?;
        ensure!(
            run_with(&mut consume, b"", PATIENCE).await? == lines,
            "other records came back"
        );
        Ok(())
    }

    fn identity(&self, dir: &str) -> Result<Identity> {
        let read = |name| fs::read(self.path(dir).join(name));
        Ok(Identity::from_pem(read("tls.crt")?, read("tls.key")?)?)
    }
}

fn password(mechanism: &str, password: &str) -> String {
    format!(
        "security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\n\
         sasl.jaas.config=Module required username=\"shop\" password=\"{password}\";"
    )
}

async fn open(address: &str, peer_port: bool, tls: Option<Connector>) -> Result<Connection> {
    Ok(Connection::open(
        address,
        &Options {
            peer_port,
            tls,
            ..Options::default()
        },
    )
    .await?)
}

#[tokio::test]
async fn a_user_with_a_password_may_do_what_its_acls_allow_until_it_is_deleted() -> Result<()> {
    let secured = Secured::start(3, "scram").await?;
    secured.admin("user set shop", "s3cret\n").await?;
    secured
        .admin("user quota shop --produce 99000000", "")
        .await?;
    assert!(secured.admin("user list", "").await?.contains("99000000"));
    secured.admin("topic create payroll", "").await?;
    secured
        .admin(
            "acl allow shop read,write,create --topic shop- --prefix",
            "",
        )
        .await?;
    for mechanism in ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] {
        secured
            .round_trip(&format!("shop-{mechanism}"), &password(mechanism, "s3cret"))
            .await?;
        let mut wrong = secured.client("topic list", &password(mechanism, "guess"))?;
        refused(&mut wrong, 1, "SaslAuthenticationFailed").await?;
    }
    let login = password("SCRAM-SHA-512", "s3cret");
    refused(
        &mut secured.client("consume payroll", &login)?,
        1,
        "TopicAuthorizationFailed",
    )
    .await?;
    for (protocol, cause) in [("SSL", "closed the connection"), ("PLAINTEXT", "want TLS")] {
        let stranger = format!("security.protocol={protocol}");
        refused(&mut secured.client("topic list", &stranger)?, 1, cause).await?;
    }

    secured
        .admin("acl remove shop read --topic shop- --prefix --yes", "")
        .await?;
    refused(
        &mut secured.client("consume shop-PLAIN", &login)?,
        1,
        "TopicAuthorizationFailed",
    )
    .await?;
    secured.admin("user delete shop --yes", "").await?;
    refused(
        &mut secured.client("topic list", &login)?,
        1,
        "SaslAuthenticationFailed",
    )
    .await?;
    assert_eq!(secured.admin("acl list", "").await?, "no acls\n");
    for id in secured.cluster.ids() {
        assert!(!secured.cluster.node(id).log()?.contains("s3cret"));
    }
    Ok(())
}

#[tokio::test]
async fn a_client_certificate_is_known_by_its_subject_and_a_foreign_one_is_refused() -> Result<()> {
    let secured = Secured::start(1, "tls").await?;
    secured.clients.issue(&secured.path("shop"), "shop", &[])?;
    Authority::new("clients")?.issue(&secured.path("forged"), "shop", &[])?;
    let with = |dir: &str| {
        let dir = secured.text(dir);
        let certificate = format!("ssl.certificate.location={dir}/tls.crt");
        format!("security.protocol=SSL\n{certificate}\nssl.key.location={dir}/tls.key")
    };
    secured.admin("topic create orders", "").await?;
    refused(
        &mut secured.client("consume orders", &with("shop"))?,
        1,
        "AuthorizationFailed",
    )
    .await?;
    secured
        .admin("acl allow CN=shop,O=Tests all --topic orders", "")
        .await?;
    secured.round_trip("orders", &with("shop")).await?;
    for stranger in [&with("forged"), "security.protocol=SSL"] {
        refused(
            &mut secured.client("consume orders", stranger)?,
            1,
            "no broker answered",
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_peer_port_takes_only_a_peer_certificate_from_the_peer_ca() -> Result<()> {
    let secured = Secured::start(1, "scram").await?;
    secured
        .clients
        .issue(&secured.path("other-ca"), "node", &[PEER_NAME])?;
    secured
        .peers
        .issue(&secured.path("other-name"), "node", &["other"])?;
    // The test's node also has its address as a name, so that a plain client gets as far as it can.
    secured
        .peers
        .issue(&secured.path("peer"), "node", &[PEER_NAME, LOOPBACK])?;
    let (address, ca) = (secured.cluster.node(1).peer_address(), secured.peers.pem());
    let showing = |dir| anyhow::Ok(Connector::client(Some(&secured.identity(dir)?), &ca)?);
    eventually("the new name", async || {
        open(&address, true, Some(showing("peer")?)).await
    })
    .await?;

    let anonymous = Connector::client(None, &ca)?;
    for tls in [
        None,
        Some(anonymous),
        Some(showing("other-ca")?),
        Some(showing("other-name")?),
    ] {
        assert!(open(&address, true, tls).await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn certificates_change_without_a_restart_and_a_bad_file_changes_nothing() -> Result<()> {
    let mut secured = Secured::start(3, "scram").await?;
    let address = secured.cluster.node(1).address();
    let trusting = |ca: &Authority| anyhow::Ok(Some(Connector::client(None, ca.pem())?));
    let before = open(&address, false, trusting(&secured.clients)?).await?;
    fs::write(secured.path("listener/tls.key"), "half written")?;
    eventually("the warning", async || {
        open(&address, false, trusting(&secured.clients)?).await?;
        ensure!(
            secured
                .cluster
                .node(1)
                .log()?
                .contains("keeping the last certificates")
        );
        Ok(())
    })
    .await?;

    let next = Authority::new("next")?;
    next.issue(&secured.path("listener"), "broker", &[LOOPBACK])?;
    eventually("the new CA", async || {
        open(&address, false, trusting(&next)?).await
    })
    .await?;
    assert!(before.is_usable());
    let (_, metrics) = secured.cluster.node(1).http("/metrics").await?;
    let expiry = "ottla_certificate_expiry_timestamp_seconds{listener=\"plain\"} 67090118400";
    assert!(
        metrics.contains(expiry),
        "rcgen's certificates expire with the year 4095"
    );

    // A node that starts with only the new files gets in, so the others have read them too.
    Authority::new("next peers")?.issue(&secured.path("peer"), "node", &[PEER_NAME])?;
    secured.cluster.node_mut(3).kill()?;
    secured.spawn(3)?;
    secured.wait_healthy().await
}

#[tokio::test]
async fn one_address_that_stalls_its_handshakes_leaves_room_for_others() -> Result<()> {
    let secured = Secured::start(1, "scram").await?;
    let node = secured.cluster.node(1);
    let mut stalled = Vec::new();
    for _ in 0..520 {
        let socket = TcpSocket::new_v4()?;
        socket.bind("127.0.0.2:0".parse()?)?;
        stalled.push(socket.connect(node.address().parse()?).await?);
    }
    let tls = Connector::client(None, secured.clients.pem())?;
    open(&node.address(), false, Some(tls)).await?;
    assert!(node.log()?.contains("too many handshakes"));
    Ok(())
}
