//! A cluster that is closed by default, reachable from outside, and renews its certificates.

use std::fs;

use anyhow::{Result, ensure};
use ottla_e2e::process::{command, run_with};
use ottla_e2e::{Authority, PATIENCE, eventually, programs};
use serde_json::json;
use tokio::process::Command;

use super::{Turn, assert_says, manifest};
use crate::command_line::refused;

const SCRAM: u16 = 9095;

impl Turn {
    /// `ottla` with these client properties, on a host that is no pod.
    fn client(&self, line: &str, properties: &str) -> Result<Command> {
        let path = self.files.path().join("client.properties");
        fs::write(&path, properties)?;
        let mut ottla = command(programs::ottla()?);
        ottla
            .args(line.split(' '))
            .arg("--command-config")
            .arg(path);
        Ok(self.inside(&ottla))
    }

    /// Writes and reads with nothing but the user's Secret.
    async fn round_trip(&self, user: &str, word: &str) -> Result<()> {
        let properties = self.secret(user, "client.properties").await?;
        run_with(
            &mut self.client("produce notes", &properties)?,
            word.as_bytes(),
            PATIENCE,
        )
        .await?;
        let read = run_with(
            &mut self.client("consume notes", &properties)?,
            b"",
            PATIENCE,
        )
        .await?;
        ensure!(
            read.lines().any(|line| line == word),
            "{user} did not read {word:?}: {read}"
        );
        Ok(())
    }

    async fn start_secured(&self) -> Result<()> {
        let listeners = json!([
            {"name": "plain", "port": 9092, "tls": false, "authentication": "none"},
            {"name": "outside", "port": 9094, "type": "nodePort", "authentication": "tls"},
            {"name": "inside", "port": SCRAM},
        ]);
        let spec = json!({"listeners": listeners, "certificates": {"caOverlapSeconds": 8}});
        let demo = json!({"name": "demo"});
        let acls = json!([{"resource": "topic", "name": "notes", "operations": ["Read", "Write"]}]);
        let user = |name, by| {
            manifest(
                "KafkaUser",
                name,
                json!({"clusterRef": demo, "authentication": by, "acls": acls}),
            )
        };
        let topic = |name| manifest("Topic", name, json!({"clusterRef": demo, "partitions": 3}));
        let users = user("shop", "scram-sha-512") + &user("partner", "tls");
        let all = manifest("KafkaCluster", "demo", spec) + &topic("orders") + &topic("notes");
        self.apply(&(all + &users)).await?;
        self.wait_ready("kc/demo topic/orders topic/notes ku/shop ku/partner")
            .await
    }

    async fn check_strangers_are_refused(&self) -> Result<()> {
        let shop = self.secret("shop", "client.properties").await?;
        let partner = self.secret("partner", "client.properties").await?;
        let forged = self.files.path().join("forged");
        Authority::new("clients")?.issue(&forged, "partner", &[])?;
        let pem = |name| fs::read_to_string(forged.join(name)).map(|it| it.replace('\n', "\\n"));
        let (chain, key) = (pem("tls.crt")?, pem("tls.key")?);
        let forged =
            format!("{partner}ssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}");
        let plaintext = format!(
            "bootstrap.servers={}",
            self.secret("shop", "bootstrap").await?
        );
        let anonymous = shop.lines().filter(|line| !line.starts_with("sasl."));
        let anonymous = anonymous
            .collect::<Vec<_>>()
            .join("\n")
            .replace("SASL_SSL", "SSL");
        let guess = shop.replace(&self.secret("shop", "password").await?, "guess");
        for (properties, cause) in [
            (&plaintext, "error:"),
            (&anonymous, "error:"),
            (&forged, "no broker answered"),
            (&guess, "SaslAuthenticationFailed"),
            (&shop, "TopicAuthorizationFailed"),
            (&partner, "TopicAuthorizationFailed"),
        ] {
            refused(&mut self.client("consume orders", properties)?, 1, cause).await?;
        }
        self.check_peer_port_is_closed().await
    }

    async fn check_peer_port_is_closed(&self) -> Result<()> {
        let dir = self.files.path().join("impostor");
        Authority::new("peers")?.issue(&dir, "node", &[ottla_tls::PEER_NAME])?;
        fs::write(
            dir.join("ca.crt"),
            self.secret("demo-peer-tls", "ca.crt").await?,
        )?;
        let peer = format!("demo-broker-0.{}.svc.cluster.local:9093", self.namespace);
        let mut status = command(programs::ottla()?);
        status.arg("status").env("OTTLA_PEER", peer);
        refused(&mut self.inside(&status), 1, "error:").await?;
        refused(
            &mut self.inside(status.env("OTTLA_PEER_TLS", dir)),
            1,
            "error:",
        )
        .await
    }

    async fn rotate_the_cas(&self) -> Result<()> {
        let old = self.secret("demo-ca-cert", "ca.crt").await?;
        self.kubectl("annotate kc demo ottla.dev/rotate=1").await?;
        eventually("the old CA to be gone", async || {
            let trusted = self.secret("partner", "ca.crt").await?;
            ensure!(
                !trusted.contains(&old),
                "{}",
                self.status("kc/demo").await?["ca"]
            );
            Ok(())
        })
        .await?;
        let ca = self.status("kc/demo").await?["ca"].take();
        assert_eq!((&ca["signing"], &ca["trusted"]), (&json!(2), &json!([2])));
        Ok(())
    }
}

#[tokio::test]
async fn only_users_get_in_and_their_credentials_and_the_cas_rotate_under_load() -> Result<()> {
    let turn = Turn::take("secure").await?;
    turn.start_secured().await?;
    turn.stage("the cluster and its users are Ready");
    assert!(
        turn.secret("partner", "bootstrap")
            .await?
            .starts_with("10.200.0.")
    );
    for user in ["shop", "partner"] {
        turn.round_trip(user, user).await?;
    }
    turn.check_strangers_are_refused().await?;
    turn.stage("users get in, and strangers don't");

    let (pods, mut load) = (turn.pod_uids().await?, turn.load().await?);
    let first_certificate = turn.secret("partner", "client.properties").await?;
    turn.rotate_the_cas().await?;
    for user in ["shop", "partner"] {
        turn.round_trip(user, "after the rotation").await?;
    }
    refused(
        &mut turn.client("consume notes", &first_certificate)?,
        1,
        "error:",
    )
    .await?;
    load.advance().await?;
    load.finish().await?;
    assert_eq!(turn.pod_uids().await?, pods);
    assert_eq!(
        turn.each("pods", "status.containerStatuses[0].restartCount")
            .await?,
        ["0"; 3]
    );
    turn.stage("the CAs are new");

    let first_password = turn.secret("shop", "client.properties").await?;
    turn.kubectl("annotate ku shop ottla.dev/rotate=1").await?;
    turn.wait_for("jsonpath={.status.rotated}=1", "ku/shop")
        .await?;
    turn.round_trip("shop", "with a new password").await?;
    let second_password = turn.secret("shop", "client.properties").await?;
    let failure = "SaslAuthenticationFailed";
    refused(
        &mut turn.client("consume notes", &first_password)?,
        1,
        failure,
    )
    .await?;
    turn.kubectl("delete ku shop partner").await?;
    refused(
        &mut turn.client("consume notes", &second_password)?,
        1,
        failure,
    )
    .await?;
    assert_says(&turn.ottla("acl list").await?, "no acls");
    Ok(())
}

#[tokio::test]
async fn the_examples_need_a_login_and_their_user_has_one() -> Result<()> {
    let turn = Turn::take("closed").await?;
    turn.apply_examples().await?;
    turn.wait_ready("kc/demo topic/orders ku/shop").await?;
    turn.stage("the examples are Ready");
    let shop = turn.secret("shop", "client.properties").await?;
    run_with(&mut turn.client("produce orders", &shop)?, b"one", PATIENCE).await?;
    let consume = "exec -i demo-broker-0 -- ottla consume orders --command-config /dev/stdin";
    assert_eq!(turn.kubectl_with(consume, &shop).await?, "one\n");
    let plaintext = format!(
        "bootstrap.servers={}",
        turn.secret("shop", "bootstrap").await?
    );
    refused(&mut turn.client("topic list", &plaintext)?, 1, "error:").await
}
