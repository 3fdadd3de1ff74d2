//! Kafka's clients and tools log in, by password and by certificate.

use std::fs;

use anyhow::Result;
use ottla_e2e::PATIENCE;
use ottla_e2e::process::{command, run_with};
use ottla_e2e::programs::{kafka_tool, setup, sources};

use crate::tls::Secured;

const PASSWORD: &str = "s3cret";

/// A broker whose user may use the topics and groups that start with `shop-`.
struct Shop {
    secured: Secured,
    password: &'static str,
}

impl Shop {
    async fn open(authentication: &'static str) -> Result<Self> {
        let secured = Secured::start(1, authentication).await?;
        secured.clients.issue(&secured.path("shop"), "shop", &[])?;
        let (user, password) = match authentication {
            "scram" => ("shop", PASSWORD),
            _ => ("CN=shop,O=Tests", ""),
        };
        secured.admin("user set shop", PASSWORD).await?;
        for grant in [
            "read,write --topic shop- --prefix",
            "read --group shop- --prefix",
        ] {
            secured
                .admin(&format!("acl allow {user} {grant}"), "")
                .await?;
        }
        Ok(Self { secured, password })
    }

    fn java_properties(&self) -> Result<String> {
        let read = |name| fs::read_to_string(self.secured.path("shop").join(name));
        let pem = |name| read(name).map(|text| text.replace('\n', "\\n"));
        let login = if self.password.is_empty() {
            let (chain, key) = (pem("tls.crt")?, pem("tls.key")?);
            format!(
                "security.protocol=SSL\nssl.keystore.type=PEM\n\
                 ssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}"
            )
        } else {
            let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
            format!(
                "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n\
                 sasl.jaas.config={module} required username=\"shop\" password=\"{PASSWORD}\";"
            )
        };
        let trust = pem("ca.crt")?;
        Ok(format!(
            "{login}\nssl.truststore.type=PEM\nssl.truststore.certificates={trust}\n"
        ))
    }

    /// Runs a line of one of Kafka's tools, as the user.
    async fn tool(&self, line: &str, input: &str) -> Result<String> {
        let properties = self.secured.path("java.properties");
        fs::write(&properties, self.java_properties()?)?;
        let mut words = line.split(' ');
        let mut tool = kafka_tool(words.next().unwrap_or_default()).await?;
        tool.args(["--bootstrap-server", &self.secured.cluster.bootstrap()]);
        tool.arg("--command-config").arg(properties).args(words);
        run_with(&mut tool, input.as_bytes(), PATIENCE).await
    }

    /// Has the client write the name of its topic, and read it back in a group.
    async fn round_trip(&self, client: &str) -> Result<()> {
        let topic = format!("shop-{client}");
        self.secured
            .admin(&format!("topic create {topic}"), "")
            .await?;
        let read = if client == "java" {
            self.tool(&format!("ConsoleProducer --topic {topic}"), &topic)
                .await?;
            let flags =
                format!("--topic {topic} --group {topic} --from-beginning --max-messages 1");
            self.tool(&format!("consumer.ConsoleConsumer {flags}"), "")
                .await?
        } else {
            let mut driver = command(setup("python").await?.join("bin/python"));
            driver
                .arg(sources().join("clients/python/login.py"))
                .arg(client);
            if client == "franz-go" {
                driver = command(setup("go").await?.join("driver"));
                driver.arg("login");
            }
            driver
                .args([&self.secured.cluster.bootstrap(), &topic])
                .arg(self.secured.path("shop"));
            run_with(&mut driver, self.password.as_bytes(), PATIENCE).await?
        };
        assert!(
            read.lines().any(|line| line == topic),
            "{client} read {read:?}"
        );
        Ok(())
    }

    async fn try_every_client(&self) -> Result<()> {
        self.round_trip("java").await?;
        let others = ["librdkafka", "franz-go", "kafka-python"].map(|it| self.round_trip(it));
        futures::future::try_join_all(others).await.map(drop)
    }
}

#[tokio::test]
async fn four_clients_log_in_with_a_password() -> Result<()> {
    Shop::open("scram").await?.try_every_client().await
}

#[tokio::test]
async fn four_clients_log_in_with_a_certificate() -> Result<()> {
    Shop::open("tls").await?.try_every_client().await
}

#[tokio::test]
async fn kafkas_tools_manage_acls_passwords_and_quotas() -> Result<()> {
    let shop = Shop::open("scram").await?;
    shop.secured
        .admin("acl allow shop all --cluster", "")
        .await?;
    let add = "AclCommand --add --allow-principal User:bank --producer --topic payments";
    shop.tool(add, "").await?;
    let listed = shop.tool("AclCommand --list --topic payments", "").await?;
    assert!(
        listed.contains("principal=User:bank, host=*, operation=WRITE"),
        "{listed}"
    );

    for config in ["SCRAM-SHA-256=[password=other]", "producer_byte_rate=1024"] {
        shop.tool(
            &format!("ConfigCommand --alter --user bank --add-config {config}"),
            "",
        )
        .await?;
    }
    let described = shop
        .tool("ConfigCommand --describe --user bank", "")
        .await?;
    for expected in ["SCRAM-SHA-256=iterations=4096", "producer_byte_rate=1024"] {
        assert!(described.contains(expected), "{described}");
    }

    let remove = "AclCommand --remove --force --topic payments";
    shop.tool(remove, "").await?;
    let delete = "ConfigCommand --alter --user bank --delete-config SCRAM-SHA-256";
    shop.tool(delete, "").await?;
    assert!(!shop.secured.admin("acl list", "").await?.contains("bank"));
    let users = shop.secured.admin("user list", "").await?;
    let bank = users.lines().find(|it| it.starts_with("bank"));
    assert!(bank.is_some_and(|it| !it.contains("256")), "{users}");
    Ok(())
}

#[tokio::test]
async fn the_java_client_is_told_to_hold_back_when_it_is_over_its_quotas() -> Result<()> {
    let shop = Shop::open("scram").await?;
    for line in [
        "topic create shop-a",
        "user quota shop --produce 20000 --fetch 20000",
    ] {
        shop.secured.admin(line, "").await?;
    }
    // One batch of three seconds' worth, which is too much however slowly it is sent or read.
    let write = "ProducerPerformance --num-records 1 --record-size 60000 --throughput -1";
    let read = "ConsumerPerformance --num-records 1 --group shop-a --timeout 60000";
    for (line, metric) in [
        (write, "produce-throttle-time-max"),
        (read, "fetch-throttle-time-max"),
    ] {
        let line = format!("{line} --topic shop-a --print-metrics");
        let printed = shop.tool(&line, "").await?;
        let row = printed.lines().find(|it| it.contains(metric));
        let millis = row.and_then(|it| it.rsplit(' ').next()?.parse::<f64>().ok());
        assert!(
            millis.is_some_and(|it| (1000.0..2100.0).contains(&it)),
            "{row:?}"
        );
    }
    Ok(())
}
