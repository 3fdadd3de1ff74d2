//! The clients that are turned away, at the listeners and at the peer port.

use std::fs;

use anyhow::Result;
use ottla_e2e::process::{command, run};
use ottla_e2e::{Authority, programs};

use super::super::Turn;
use crate::command_line::refused;

impl Turn {
    pub(super) async fn check_strangers_are_refused(&self) -> Result<()> {
        let (shop, partner) = (
            self.properties("shop").await?,
            self.properties("partner").await?,
        );
        let forged = self.files.path().join("forged");
        Authority::new("clients")?.issue(&forged, "partner", &[])?;
        let pem = |name| fs::read_to_string(forged.join(name)).map(|it| it.replace('\n', "\\n"));
        let (chain, key) = (pem("tls.crt")?, pem("tls.key")?);
        let forged =
            format!("{partner}ssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}\n");
        let without = |properties: &str, start: &str| {
            let kept = properties.split_inclusive('\n');
            let kept: String = kept.filter(|line| !line.starts_with(start)).collect();
            kept.replace("SASL_SSL", "SSL")
        };
        let plaintext = format!(
            "bootstrap.servers={}\n",
            self.secret("shop", "bootstrap").await?
        );
        let guess = shop.replace(&self.secret("shop", "password").await?, "guess");
        let peer = format!("demo-broker-0.{}.svc.cluster.local:9093", self.namespace);
        for (properties, topic, cause) in [
            (&plaintext, "notes", "want TLS"),
            (&without(&shop, "sasl."), "notes", "closed the connection"),
            (
                &without(&partner, "ssl.keystore."),
                "notes",
                "no broker answered",
            ),
            (&forged, "notes", "no broker answered"),
            (&guess, "notes", "SaslAuthenticationFailed"),
            (&shop, "parcels", "TopicAuthorizationFailed"),
            (&partner, "orders", "TopicAuthorizationFailed"),
        ] {
            let mut consume = self.client(&format!("consume {topic}"), properties)?;
            refused(&mut consume, 1, cause).await?;
        }
        self.check_peer_port_is_closed(&peer).await
    }

    async fn check_peer_port_is_closed(&self, address: &str) -> Result<()> {
        let folder = |name: &str| self.files.path().join(name);
        let status = |tls: Option<&str>| {
            let mut status = command(programs::ottla()?);
            status.arg("status").env("OTTLA_PEER", address);
            status.envs(tls.map(|it| ("OTTLA_PEER_TLS", folder(it))));
            anyhow::Ok(self.inside(&status))
        };
        for secret in ["demo-peer-tls", "partner"] {
            fs::create_dir(folder(secret))?;
            for key in ["tls.crt", "tls.key", "ca.crt"] {
                fs::write(folder(secret).join(key), self.secret(secret, key).await?)?;
            }
        }
        Authority::new("peers")?.issue(&folder("impostor"), "node", &[ottla_tls::PEER_NAME])?;
        fs::copy(folder("demo-peer-tls/ca.crt"), folder("impostor/ca.crt"))?;
        run(&mut status(Some("demo-peer-tls"))?).await?;
        refused(&mut status(None)?, 1, "no broker answered").await?;
        refused(&mut status(Some("impostor"))?, 1, "alert").await?;

        // Ottla's client would not show these to a peer. Waiting on, OpenSSL hears the refusal.
        let mut openssl = command("openssl");
        openssl.args(["s_client", "-ign_eof", "-connect", address]);
        refused(&mut self.inside(&openssl), 1, "alert certificate required").await?;
        openssl.arg("-cert").arg(folder("partner/tls.crt"));
        openssl.arg("-key").arg(folder("partner/tls.key"));
        refused(&mut self.inside(&openssl), 1, "alert unknown ca").await
    }
}
