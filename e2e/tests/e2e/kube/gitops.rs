//! How Flux and Argo CD judge the resources.

use anyhow::{Context, Result};
use ottla_e2e::process::{command, run_with};
use ottla_e2e::{PATIENCE, programs};
use serde_json::json;

use super::packages::GUIDE;
use super::{Turn, manifest};
use crate::manual::block;

impl Turn {
    /// Checks Flux's verdict and Argo CD's on each of `objects`.
    pub(super) async fn health_is(&self, objects: &str, expected: &str) -> Result<()> {
        let setting = block(GUIDE, "Argo CD and Flux", "yaml")?;
        let (_, script) = setting.split_once("health.lua: |").context("no script")?;
        let mut judge = command(programs::setup("gitops").await?.join("driver"));
        judge.arg(script);
        for name in objects.split(' ') {
            let object = self.get(name).await?.to_string();
            let verdicts = run_with(&mut judge, object.as_bytes(), PATIENCE).await?;
            assert_eq!(verdicts.trim_end(), expected, "{object}");
        }
        Ok(())
    }

    /// Needs the examples to be Ready, and leaves them so.
    pub(super) async fn health_follows_the_conditions(&self) -> Result<()> {
        self.health_is("kc/demo topic/orders kafkauser/shop", "Current Healthy")
            .await?;
        let waiting = json!({"clusterRef": {"name": "absent"}});
        self.apply(&manifest("Topic", "waiting", waiting)).await?;
        let wrong = json!({"clusterRef": {"name": "demo"}, "config": {"retention": 1}});
        self.apply(&manifest("Topic", "wrong", wrong)).await?;
        self.held_up("topic/waiting", "Reconciling", "WaitingForCluster")
            .await?;
        self.health_is("topic/waiting", "InProgress Progressing")
            .await?;
        self.held_up("topic/wrong", "Stalled", "InvalidSpec")
            .await?;
        self.health_is("topic/wrong", "Failed Degraded").await?;

        self.edit("kc/demo", json!({"paused": true})).await?;
        self.held_up("kc/demo", "Stalled", "Paused").await?;
        self.health_is("kc/demo", "Failed Suspended").await?;
        self.change("kc/demo", json!({"paused": false})).await?;
        Ok(())
    }
}
