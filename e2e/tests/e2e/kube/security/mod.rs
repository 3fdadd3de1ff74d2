//! A cluster that is closed by default, reachable from outside, and renews its certificates.

mod certificates;
mod namespaces;
mod strangers;
mod users;

use std::fs;

use anyhow::{Result, ensure};
use ottla_e2e::process::{command, run, run_with};
use ottla_e2e::{PATIENCE, eventually, programs};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Turn, assert_says, manifest};
use crate::command_line::refused;

// The listeners' ports.
const OUTSIDE: u16 = 9094;
const INSIDE: u16 = 9095;
const CLOUD: u16 = 9096;
const OWN: u16 = 9097;

const OWN_PASSWORD: &str = r#"mine "alone" \ é"#;

/// A user who may read and write these topics, with `fields` in its spec.
fn user(name: &str, topics: &[&str], mut fields: Value) -> String {
    let acl = |topic| json!({"resource": "topic", "name": topic, "operations": ["Read", "Write"]});
    fields["acls"] = topics.iter().map(acl).collect();
    fields["clusterRef"]["name"] = json!("demo");
    manifest("KafkaUser", name, fields)
}

impl Turn {
    /// `ottla` with these client properties, on a host that is no pod.
    fn client(&self, line: &str, properties: &str) -> Result<Command> {
        let file = tempfile::NamedTempFile::new_in(self.files.path())?;
        let (_, path) = file.keep()?;
        fs::write(&path, properties)?;
        let mut ottla = command(programs::ottla()?);
        ottla
            .args(line.split(' '))
            .arg("--command-config")
            .arg(path);
        Ok(self.inside(&ottla))
    }

    async fn properties(&self, user: &str) -> Result<String> {
        self.secret(user, "client.properties").await
    }

    /// Writes to a topic and reads it back, over new connections to each broker.
    async fn round_trip_on(&self, topic: &str, properties: &str) -> Result<()> {
        let word = format!("{:?}", self.started.elapsed());
        let mut produce = self.client(&format!("produce {topic}"), properties)?;
        run_with(&mut produce, word.as_bytes(), PATIENCE).await?;
        let mut consume = self.client(&format!("consume {topic}"), properties)?;
        let read = run_with(&mut consume, b"", PATIENCE).await?;
        ensure!(read.lines().any(|it| it == word), "{word} is not in {read}");
        Ok(())
    }

    /// A round trip with nothing but the user's Secret.
    async fn round_trip(&self, user: &str) -> Result<()> {
        let properties = self.properties(user).await?;
        self.round_trip_on("notes", &properties).await
    }

    async fn turns_away(&self, properties: &str, cause: &str) -> Result<()> {
        refused(&mut self.client("consume notes", properties)?, 1, cause).await
    }

    /// Writes a Secret as its owner would.
    async fn put_secret(&self, name: &str, kind: &str, data: Value) -> Result<()> {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
            "type": kind, "stringData": data,
        });
        self.apply(&secret.to_string()).await
    }

    /// Changes a resource in no way that matters, so that it is looked at now.
    async fn poke(&self, what: &str) -> Result<()> {
        let mark = self.started.elapsed().as_millis();
        let annotate = format!("annotate --overwrite {what} test/poked={mark}");
        self.kubectl(&annotate).await.map(drop)
    }

    async fn start_secured(&self) -> Result<()> {
        let listeners = json!([
            {"name": "outside", "port": OUTSIDE, "type": "nodePort", "authentication": "tls"},
            {"name": "inside", "port": INSIDE},
            {"name": "cloud", "port": CLOUD, "type": "loadBalancer"},
            {"name": "own", "port": OWN, "certificateSecret": "own"},
        ]);
        let topic = json!({"clusterRef": {"name": "demo"}, "partitions": 3});
        let topics = ["orders", "parcels", "notes"].map(|it| manifest("Topic", it, topic.clone()));
        let remote = json!({"listener": "cloud", "passwordSecret": {"name": "vault"}});
        let others = [
            manifest("KafkaCluster", "demo", json!({"listeners": listeners})),
            user("shop", &["notes", "orders"], json!({})),
            user(
                "partner",
                &["notes", "parcels"],
                json!({"authentication": "tls"}),
            ),
            user("remote", &["notes"], remote),
            user("guest", &["notes"], json!({"listener": "own"})),
        ];
        self.set_own_password(OWN_PASSWORD).await?;
        self.apply(&(topics.concat() + &others.concat())).await?;

        let waiting = self.held_up("kc/demo", "Reconciling", "WaitingForCertificates");
        assert_says(&waiting.await?, "there is no Secret own");
        self.issue_as_cert_manager("first").await?;
        let waiting = self.held_up("kc/demo", "Reconciling", "WaitingForAddress");
        assert_says(&waiting.await?, &format!("-{CLOUD} has no address"));
        self.give_load_balancers().await?;
        self.wait_ready("kc/demo").await?;
        self.wait_ready("topics,kafkausers --all").await
    }

    /// Plays the cloud. The lab routes the Services' range to a node, whose proxy does the rest.
    async fn give_load_balancers(&self) -> Result<()> {
        let bases = ["bootstrap", "broker-0", "broker-1", "broker-2"];
        for (base, host) in bases.into_iter().zip(100..) {
            let ingress = json!([{"ip": format!("10.96.0.{host}")}]);
            let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
            let service = format!("service demo-{base}-{CLOUD} --subresource=status");
            let patch = format!("patch {service} --type=merge --patch-file=/dev/stdin");
            self.kubectl_with(&patch, &status.to_string()).await?;
        }
        Ok(())
    }

    async fn check_users_get_in(&self) -> Result<()> {
        let listeners = self.status("kc/demo").await?["listeners"].take();
        for (index, user, start) in [(0, "partner", "10.200.0."), (2, "remote", "10.96.0.100:")] {
            let bootstrap = self.secret(user, "bootstrap").await?;
            assert!(bootstrap.starts_with(start), "{bootstrap}");
            assert_eq!(listeners[index]["bootstrap"], bootstrap);
        }
        // The kubelets take a moment to hand over the certificate that names the last address.
        for user in ["remote", "partner", "shop", "guest"] {
            eventually(user, async || self.round_trip(user).await).await?;
        }
        Ok(())
    }

    async fn check_advertised_addresses(&self) -> Result<()> {
        let password = [("sasl.username", "username"), ("sasl.password", "password")];
        let certificate = [
            ("ssl.certificate.pem", "tls.crt"),
            ("ssl.key.pem", "tls.key"),
        ];
        // A client in the lab can reach the brokers' own Services too, but must not be sent there.
        for (user, protocol, login, address) in [
            ("remote", "sasl_ssl", password, " at 10.96.0.10"),
            ("partner", "ssl", certificate, " at 10.200.0.1"),
        ] {
            let mut kcat = command("kcat");
            kcat.args(["-L", "-m", "60", "-X", "sasl.mechanisms=SCRAM-SHA-512"]);
            kcat.args(["-X", &format!("security.protocol={protocol}")]);
            let place = [("bootstrap.servers", "bootstrap"), ("ssl.ca.pem", "ca.crt")];
            for (setting, key) in place.into_iter().chain(login) {
                kcat.args([
                    "-X",
                    &format!("{setting}={}", self.secret(user, key).await?),
                ]);
            }
            let listed = run(&mut self.inside(&kcat)).await?;
            assert_eq!(listed.matches(address).count(), 3, "{listed}");
        }
        Ok(())
    }
}

#[tokio::test]
async fn only_users_get_in_and_their_credentials_and_the_cas_rotate_under_load() -> Result<()> {
    let turn = Turn::take("secure").await?;
    turn.start_secured().await?;
    turn.stage("the cluster and its users are Ready");
    turn.check_users_get_in().await?;
    turn.check_advertised_addresses().await?;
    turn.check_strangers_are_refused().await?;
    turn.stage("users get in, and strangers don't");

    let (pods, mut secrets) = (turn.pod_uids().await?, turn.passwords_and_keys().await?);
    turn.rotate_the_cas_under_load().await?;
    turn.renew_the_own_certificate().await?;
    turn.let_certificates_expire().await?;
    assert_eq!(turn.pod_uids().await?, pods);
    let restarts = turn.each("pods", "status..restartCount");
    assert_eq!(restarts.await?, ["0"; 6]);
    turn.stage("every certificate is new, and nothing has restarted");

    turn.change_passwords().await?;
    secrets.extend(turn.passwords_and_keys().await?);
    turn.check_nothing_shows(&secrets).await?;
    turn.confine_another_namespace().await?;
    turn.delete_users().await
}

#[tokio::test]
async fn the_examples_need_a_login_and_their_user_has_one() -> Result<()> {
    let turn = Turn::take("closed").await?;
    turn.apply_examples().await?;
    turn.wait_ready("kc/demo topic/orders ku/shop").await?;
    turn.stage("the examples are Ready");
    let shop = turn.properties("shop").await?;
    run_with(&mut turn.client("produce orders", &shop)?, b"one", PATIENCE).await?;
    let consume = "exec -i demo-broker-0 -- ottla consume orders --command-config /dev/stdin";
    assert_eq!(turn.kubectl_with(consume, &shop).await?, "one\n");
    let plaintext = format!(
        "bootstrap.servers={}",
        turn.secret("shop", "bootstrap").await?
    );
    refused(&mut turn.client("topic list", &plaintext)?, 1, "want TLS").await
}
