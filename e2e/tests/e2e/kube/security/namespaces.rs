//! A team in another namespace gets only what the cluster allows it.

use anyhow::Result;
use ottla_e2e::eventually;
use serde_json::json;

use super::super::{Turn, assert_says, manifest};
use super::user;
use crate::command_line::refused;

const TEAM: &str = "secure-team";

impl Turn {
    async fn allow_team(&self, prefix: Option<&str>) -> Result<()> {
        let allowed = prefix.map(|it| json!([{"name": TEAM, "topicPrefix": it}]));
        self.edit("kc/demo", json!({"allowedNamespaces": allowed}))
            .await
    }

    async fn check_stalled(&self, what: &str, reason: &str, message: &str) -> Result<()> {
        let what = format!("{what} --namespace {TEAM}");
        assert_says(&self.held_up(&what, "Stalled", reason).await?, message);
        Ok(())
    }

    pub(super) async fn confine_another_namespace(&self) -> Result<()> {
        self.kubectl(&format!("create namespace {TEAM}")).await?;
        self.allow_team(Some("team-")).await?;
        let ours = json!({"clusterRef": {"name": "demo", "namespace": self.namespace}});
        let mut thief = ours.clone();
        (thief["topicName"], thief["deletionPolicy"]) = (json!("notes"), json!("Delete"));
        let team = self.within(TEAM);
        let resources = [
            manifest("Topic", "team-news", ours.clone()),
            manifest("Topic", "team-notes", thief),
            user("team-web", &["team-news"], ours.clone()),
            user("team-greedy", &["team-news", "notes"], ours.clone()),
            user("shop", &[], ours.clone()),
            user("nobody", &[], ours),
        ];
        team.apply(&resources.concat()).await?;
        team.wait_ready("topic/team-news ku/team-web").await?;
        self.check_stalled("topic/team-notes", "NotAllowed", "team-")
            .await?;
        self.check_stalled("ku/team-greedy", "NotAllowed", "spec.acls[1]")
            .await?;
        self.check_stalled("ku/nobody", "NotAllowed", "metadata.name")
            .await?;
        self.check_stalled("ku/shop", "Conflict", "came first")
            .await?;
        assert_eq!(
            team.kubectl("get secrets -o name").await?,
            "secret/team-web\n"
        );
        let web = team.secret("team-web", "client.properties").await?;
        self.round_trip_on("team-news", &web).await?;
        self.turns_away(&web, "TopicAuthorizationFailed").await?;

        self.allow_team(Some("team-w")).await?;
        self.check_stalled("ku/team-web", "NotAllowed", "spec.acls[0]")
            .await?;
        let mut consume = self.client("consume team-news", &web)?;
        refused(&mut consume, 1, "TopicAuthorizationFailed").await?;
        self.allow_team(None).await?;
        let is_unknown = async || self.turns_away(&web, "SaslAuthenticationFailed").await;
        eventually("the team's access to end", is_unknown).await?;

        // What it could not take over, it can't delete either.
        team.kubectl("delete kafkausers,topics --all").await?;
        self.round_trip("shop").await
    }
}
