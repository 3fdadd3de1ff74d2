//! TLS between the nodes, and a second listener with TLS and SCRAM, alike on both products.
//!
//! The plain listener stays, for the harness's own calls.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use ottla_tls::PEER_NAME;
use tokio::process::Command;

use super::{Cluster, Node, Product};
use crate::Authority;
use crate::process::{command, run};

const USER: &str = "bench";
const PASSWORD: &str = "only-on-loopback";
const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";

impl Cluster {
    /// The addresses of the listener with TLS and SCRAM, with commas between.
    pub fn secure_bootstrap(&self) -> String {
        self.nodes
            .iter()
            .map(Node::secure_address)
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The user and password that [`Cluster::add_user`] adds, if there is such a listener.
    pub fn login(&self) -> Option<(&'static str, &'static str)> {
        self.plan.secure.then_some((USER, PASSWORD))
    }

    /// Adds a user who may do everything.
    pub async fn add_user(&self) -> Result<()> {
        self.client().set_password(USER, PASSWORD).await?;
        // Kafka runs without an authorizer, which can only save it work.
        if self.plan.product == Product::Ottla {
            for resource in ["--topic", "--group", "--transactional-id"] {
                let mut ottla = command(self.plan.ottla_program()?);
                ottla.args(["acl", "allow", USER, "all", resource, "*"]);
                run(ottla.args(["--bootstrap", &self.bootstrap()])).await?;
            }
        }
        Ok(())
    }

    /// One certificate serves every node, for clients and peers.
    pub(super) fn issue_certificate(&self) -> Result<()> {
        let dir = self.certificates();
        Authority::new("cluster")?.issue(&dir, "node", &["127.0.0.1", PEER_NAME])?;
        let both = [
            fs::read(dir.join("tls.key"))?,
            fs::read(dir.join("tls.crt"))?,
        ];
        Ok(fs::write(dir.join("keystore.pem"), both.concat())?)
    }

    /// The folder with that certificate, its key and `ca.crt`.
    pub fn certificates(&self) -> PathBuf {
        self.dir().join("certificates")
    }
}

pub(super) fn add_ottla_flags(command: &mut Command, cluster: &Cluster, node: &Node) {
    let dir = cluster.certificates();
    command.args(["--listen", &format!("secure={}", node.secure_address())]);
    command.args(["--tls", &format!("secure={}", dir.display())]);
    command
        .args(["--authentication", "secure=scram"])
        .arg("--peer-tls")
        .arg(dir);
}

/// Kafka's brokers replicate over a listener of their own, on the port that Ottla has for HTTP.
pub(super) fn kafka_properties(cluster: &Cluster, node: &Node) -> Vec<String> {
    let listeners = [
        ("PLAINTEXT", "PLAINTEXT", node.address()),
        ("SECURE", "SASL_SSL", node.secure_address()),
        ("REPLICATION", "SSL", node.http_address()),
        ("CONTROLLER", "SSL", node.peer_address()),
    ];
    let addresses = listeners
        .each_ref()
        .map(|(name, _, address)| format!("{name}://{address}"));
    let protocols = listeners.map(|(name, protocol, _)| format!("{name}:{protocol}"));
    let authority = cluster.certificates().join("ca.crt");
    vec![
        "ssl.truststore.type=PEM".to_owned(),
        format!("ssl.truststore.location={}", authority.display()),
        format!("listeners={}", addresses.join(",")),
        format!("listener.security.protocol.map={}", protocols.join(",")),
        "inter.broker.listener.name=REPLICATION".to_owned(),
        "ssl.client.auth=required".to_owned(),
        "ssl.keystore.type=PEM".to_owned(),
        format!(
            "ssl.keystore.location={}",
            cluster.certificates().join("keystore.pem").display()
        ),
        "sasl.enabled.mechanisms=SCRAM-SHA-512".to_owned(),
        format!("listener.name.secure.scram-sha-512.sasl.jaas.config={SCRAM};"),
    ]
}
