//! Passwords change, stay secret, and end with their users.

use anyhow::{Result, ensure};
use ottla_e2e::eventually;
use ottla_e2e::kube::OPERATOR_NAMESPACE;
use ottla_e2e::process::Process;
use serde_json::json;

use super::super::{Turn, assert_says};
use super::OWN_PASSWORD;

const WRONG: &str = "SaslAuthenticationFailed";
const NEXT_PASSWORD: &str = "the-next-one";

impl Turn {
    pub(super) async fn set_own_password(&self, password: &str) -> Result<()> {
        let data = json!({"password": password});
        self.put_secret("vault", "Opaque", data).await
    }

    pub(super) async fn change_passwords(&self) -> Result<()> {
        let first = self.properties("shop").await?;
        self.kubectl("annotate ku shop ottla.dev/rotate=1").await?;
        self.wait_for("jsonpath={.status.rotated}=1", "ku/shop")
            .await?;
        self.round_trip("shop").await?;
        self.turns_away(&first, WRONG).await?;

        assert_eq!(self.secret("remote", "password").await?, OWN_PASSWORD);
        let first = self.properties("remote").await?;
        self.set_own_password(&format!("{NEXT_PASSWORD}\n")).await?;
        self.poke("ku/remote").await?;
        let complaint = self.held_up("ku/remote", "Reconciling", "Retrying").await?;
        assert_says(&complaint, "no line break");
        self.round_trip_on("notes", &first).await?;
        self.set_own_password(NEXT_PASSWORD).await?;
        self.wait_ready("ku/remote").await?;
        assert_eq!(self.secret("remote", "password").await?, NEXT_PASSWORD);
        self.round_trip("remote").await?;
        self.turns_away(&first, WRONG).await
    }

    /// Each password, and the first line of each private key.
    pub(super) async fn passwords_and_keys(&self) -> Result<Vec<String>> {
        let decoded = async |each: &str| {
            let text = r#"{{.|base64decode}}{{"\n"}}"#;
            let template = ["{{range.items}}{{", each, "}}", text, "{{end}}{{end}}"].concat();
            self.kubectl(&format!("get secrets -o go-template={template}"))
                .await
        };
        let passwords = decoded("with.data.password").await?;
        let (passwords, all) = (
            passwords.lines(),
            decoded("range.data").await?.replace("\\n", "\n"),
        );
        let pairs = all.lines().zip(all.lines().skip(1));
        let keys = pairs.filter(|(it, _)| it.contains("BEGIN") && it.contains("PRIVATE KEY"));
        let found: Vec<_> = passwords
            .chain(keys.map(|it| it.1))
            .map(str::to_owned)
            .collect();
        ensure!(found.len() >= 10, "only {} were found", found.len());
        Ok(found)
    }

    /// Reads every log, event, status, metric and command line.
    pub(super) async fn check_nothing_shows(&self, secrets: &[String]) -> Result<()> {
        let (mut shown, operator) = (String::new(), self.within(OPERATOR_NAMESPACE));
        for (kube, ports) in [(&self.kube, &[9644, 9645][..]), (&operator, &[9644])] {
            let kinds = "ottla,events,pods,statefulsets,services,configmaps";
            shown += &kube.kubectl(&format!("get {kinds} -o json")).await?;
            let running = "get pods --field-selector=status.phase=Running -o name";
            for pod in kube.kubectl(running).await?.lines() {
                shown += &kube
                    .kubectl(&format!("logs --all-containers {pod}"))
                    .await?;
                let pod = pod.replace("pod/", "pods/");
                for port in ports {
                    let path = format!("/api/v1/namespaces/{}/{pod}:{port}", kube.namespace);
                    shown += &kube
                        .kubectl(&format!("get --raw {path}/proxy/metrics"))
                        .await?;
                }
            }
        }
        for line in shown.lines() {
            ensure!(
                !secrets.iter().any(|it| line.contains(it)),
                "a secret is in {line}"
            );
        }
        for words in [["denied", "User:shop"], ["admin change", "Peer"]] {
            let is_logged = |line: &str| words.iter().all(|it| line.contains(it));
            ensure!(shown.lines().any(is_logged), "no log has {words:?}");
        }
        Ok(())
    }

    pub(super) async fn delete_users(&self) -> Result<()> {
        let mut readers = Vec::new();
        for user in ["shop", "partner"] {
            let mut follow =
                self.client("consume notes --follow", &self.properties(user).await?)?;
            let log = self.files.path().join(format!("{user}-follows.log"));
            let mut reader = Process::spawn(&mut follow, &log)?;
            // Each record is a duration.
            reader.wait_for("s\n").await?;
            readers.push(reader);
        }
        let shop = self.properties("shop").await?;
        self.kubectl("delete kafkausers --all").await?;
        for mut reader in readers {
            assert_eq!(reader.wait().await?.code(), Some(1), "{}", reader.output()?);
        }
        self.turns_away(&shop, WRONG).await?;
        assert_says(&self.ottla("acl list").await?, "no acls");
        eventually("the users' Secrets to go", async || {
            let left = self
                .kubectl("get secrets -l ottla.dev/secret=user -o name")
                .await?;
            ensure!(left.is_empty(), "{left}");
            Ok(())
        })
        .await
    }
}
