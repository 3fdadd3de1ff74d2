//! The foreign clients. `e2e/clients/README.md` says what their drivers do.

use anyhow::Result;
use tokio::process::Command;

use crate::process::command;
use crate::programs::{SHORT_LIVED_JVM, java, setup, sources};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Java,
    Java3,
    /// The current librdkafka, through confluent-kafka.
    Librdkafka,
    FranzGo,
    Sarama,
    KafkaPython,
    KafkaJs,
}

impl Driver {
    /// The command for `action` on `topic`. The action's further arguments are left to add.
    pub async fn command(self, action: &str, bootstrap: &str, topic: &str) -> Result<Command> {
        let mut command = match self {
            Self::Java => java(&SHORT_LIVED_JVM, &["kafka", "java"], "Driver").await?,
            Self::Java3 => java(&SHORT_LIVED_JVM, &["java3"], "Driver").await?,
            Self::Librdkafka => python("confluent.py").await?,
            Self::KafkaPython => python("kafka_python.py").await?,
            Self::FranzGo => go("franz-go").await?,
            Self::Sarama => go("sarama").await?,
            Self::KafkaJs => node("driver.js").await?,
        };
        command.args([action, bootstrap, topic]);
        Ok(command)
    }
}

async fn python(script: &str) -> Result<Command> {
    let mut python = command(setup("python").await?.join("bin/python"));
    python.arg(sources().join("clients/python").join(script));
    Ok(python)
}

async fn go(library: &str) -> Result<Command> {
    let mut driver = command(setup("go").await?.join("driver"));
    driver.arg(library);
    Ok(driver)
}

async fn node(script: &str) -> Result<Command> {
    let mut node = command("node");
    node.env("NODE_PATH", setup("node").await?.join("node_modules"));
    node.arg(sources().join("clients/node").join(script));
    Ok(node)
}
