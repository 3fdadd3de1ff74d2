//! Certificates and CAs change while the brokers run.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ottla_e2e::process::{command, run};
use ottla_e2e::{Authority, Driver, Load, eventually};
use serde_json::{Value, json};

use super::super::Turn;
use super::{INSIDE, OUTSIDE, OWN};

/// Longer than the default overlap of a rotation's stages.
const MONTH: i64 = 31 * 24 * 3600;

fn pair(dir: &Path) -> Result<Value> {
    let read = |name| fs::read_to_string(dir.join(name));
    Ok(json!({"tls.crt": read("tls.crt")?, "tls.key": read("tls.key")?}))
}

impl Turn {
    /// Waits until every broker's handshake on a port, as OpenSSL prints it, passes `check`.
    async fn await_handshakes(&self, port: u16, check: impl Fn(&str) -> bool) -> Result<()> {
        let suffix = if port == OUTSIDE {
            format!("-{port}")
        } else {
            String::new()
        };
        for pod in 0..3 {
            let host = format!(
                "demo-broker-{pod}{suffix}.{}.svc.cluster.local",
                self.namespace
            );
            let mut openssl = command("openssl");
            openssl.args(["s_client", "-connect", &format!("{host}:{port}")]);
            eventually(&format!("{host} to load a certificate"), async || {
                let printed = String::from_utf8(self.inside(&openssl).output().await?.stdout)?;
                ensure!(check(&printed), "{printed}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn patch_secret(&self, name: &str, data: Value) -> Result<()> {
        let patch = format!("patch secret {name} --type=merge --patch-file=/dev/stdin");
        let data = json!({"stringData": data}).to_string();
        self.kubectl_with(&patch, &data).await.map(drop)
    }

    /// Kafka's Java client, set up by the user's Secret as it is now.
    async fn secured_load(&self, user: &str, topic: &str) -> Result<Load> {
        let file = self.files.path().join(format!("{user}.properties"));
        fs::write(&file, self.properties(user).await?)?;
        let bootstrap = self.secret(user, "bootstrap").await?;
        let mut java = Driver::Java.command("load", &bootstrap, topic).await?;
        let property = format!("-Dclient.properties={}", file.display());
        java.env("JAVA_TOOL_OPTIONS", property);
        Load::spawn(&mut self.inside(&java), &file.with_extension("log")).await
    }

    async fn authorities(&self) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.secret("demo-ca", "v1.json").await?,
        )?)
    }

    /// Ends a stage of a rotation by moving its start, so that none ends while it is examined.
    async fn let_a_month_pass(&self) -> Result<()> {
        let mut authorities = self.authorities().await?;
        authorities["since"] = json!(authorities["since"].as_i64().context("a time")? - MONTH);
        let data = json!({"v1.json": authorities.to_string()});
        self.patch_secret("demo-ca", data).await?;
        self.poke("kc/demo").await
    }

    /// Waits for a stage to reach the users and the brokers. Both users must get in throughout,
    /// with their Secrets of the stage before, and then with those of this one.
    async fn enter_stage(
        &self,
        before: &mut [String; 2],
        signing: i32,
        trusted: &[i32],
    ) -> Result<()> {
        let read = async || {
            anyhow::Ok([
                self.properties("shop").await?,
                self.properties("partner").await?,
            ])
        };
        let now = eventually("the next stage", async || {
            let (ca, now) = (self.status("kc/demo").await?["ca"].take(), read().await?);
            ensure!(
                ca["signing"] == signing && ca["trusted"] == json!(trusted),
                "{ca}"
            );
            let cas = now[0].matches("BEGIN CERTIFICATE").count();
            ensure!(
                cas == trusted.len() && now[1] != before[1],
                "the users' Secrets are behind"
            );
            Ok(now)
        })
        .await?;
        for properties in &*before {
            self.round_trip_on("notes", properties).await?;
        }
        let signer = self.authorities().await?["signing"]["clients"]["name"].take();
        let issuer = format!("issuer=CN={}", signer.as_str().context("a CA has a name")?);
        let is_signed = |printed: &str| printed.replace(" = ", "=").contains(&issuer);
        let accepted = |printed: &str| printed.lines().filter(|it| it.starts_with("CN")).count();
        self.await_handshakes(INSIDE, is_signed).await?;
        self.await_handshakes(OUTSIDE, |it| is_signed(it) && accepted(it) == trusted.len())
            .await?;
        for properties in before.iter().chain(&now) {
            self.round_trip_on("notes", properties).await?;
        }
        *before = now;
        self.stage(&format!("CA {signing} signs, and {trusted:?} are trusted"));
        Ok(())
    }

    /// A client must read its Secret once in each overlap, so one load hands over to the next.
    pub(super) async fn rotate_the_cas_under_load(&self) -> Result<()> {
        let first = [
            self.properties("shop").await?,
            self.properties("partner").await?,
        ];
        let mut latest = first.clone();
        let mut by_certificate = self.secured_load("partner", "parcels").await?;
        self.kubectl("annotate kc demo ottla.dev/rotate=1").await?;
        self.enter_stage(&mut latest, 1, &[1, 2]).await?;
        let mut by_password = self.secured_load("shop", "orders").await?;
        by_certificate.advance().await?;
        by_certificate.finish().await?;

        let replaced = latest[1].clone();
        for trusted in [&[1, 2][..], &[2]] {
            self.let_a_month_pass().await?;
            self.enter_stage(&mut latest, 2, trusted).await?;
            by_password.advance().await?;
        }
        by_password.finish().await?;
        self.turns_away(&first[0], "UnknownIssuer").await?;
        self.turns_away(&replaced, "no broker answered").await
    }

    /// As cert-manager writes a certificate by default: an RSA key in PKCS #1, and `ca.crt`.
    pub(super) async fn issue_as_cert_manager(&self, name: &str) -> Result<()> {
        let dir = self.files.path().join("own");
        let hosts = format!("subjectAltName=DNS:*.{}.svc.cluster.local", self.namespace);
        let leaf = format!(
            "req -x509 -CA ca.crt -CAkey ca.key -key tls.key -out tls.crt -subj /CN={name} \
             -addext basicConstraints=critical,CA:FALSE -addext {hosts}"
        );
        let authority =
            "req -x509 -newkey rsa:2048 -noenc -keyout ca.key -out ca.crt -subj /CN=own";
        let is_first = fs::create_dir(&dir).is_ok();
        let key = "genrsa -traditional -out tls.key 2048";
        for line in is_first
            .then_some(authority)
            .into_iter()
            .chain([key, &leaf])
        {
            run(command("openssl").args(line.split(' ')).current_dir(&dir)).await?;
        }
        let mut data = pair(&dir)?;
        data["ca.crt"] = json!(fs::read_to_string(dir.join("ca.crt"))?);
        self.put_secret("own", "kubernetes.io/tls", data).await
    }

    pub(super) async fn renew_the_own_certificate(&self) -> Result<()> {
        let guest = self.properties("guest").await?;
        self.issue_as_cert_manager("renewed").await?;
        self.poke("kc/demo").await?;
        self.await_handshakes(OWN, |it| it.contains("renewed"))
            .await?;
        self.round_trip_on("notes", &guest).await
    }

    /// While the operator is kept away, the brokers' certificates come to be expired ones.
    pub(super) async fn let_certificates_expire(&self) -> Result<()> {
        self.edit("kc/demo", json!({"paused": true})).await?;
        let generation = self.get("kc/demo").await?["metadata"]["generation"].take();
        let seen = format!("jsonpath={{.status.observedGeneration}}={generation}");
        self.wait_for(&seen, "kc/demo").await?;
        let dir = self.files.path().join("expired");
        Authority::new("long ago")?.issue_expired(&dir, "node", &[ottla_tls::PEER_NAME])?;
        for secret in ["demo-peer-tls", "demo-listener-tls"] {
            self.patch_secret(secret, pair(&dir)?).await?;
        }
        self.poke("pods --all").await?;
        self.await_handshakes(INSIDE, |it| it.contains("long ago"))
            .await?;
        let shop = self.properties("shop").await?;
        self.turns_away(&shop, "certificate expired").await?;

        self.change("kc/demo", json!({"paused": false})).await?;
        self.await_handshakes(INSIDE, |it| it.contains("ottla clients"))
            .await?;
        self.round_trip_on("notes", &shop).await?;
        eventually("the peer port", async || {
            self.ottla("status").await.map(drop)
        })
        .await
    }
}
