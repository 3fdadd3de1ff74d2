//! How a blank node comes to have a cluster.
//!
//! It asks the seeds until one has a cluster, and joins that. Only the seed with the lowest id
//! founds one, and only when every seed is blank and lists the same seeds. The founding names each
//! seed's disk, so a seed that is wiped meanwhile has no vote in it.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryFutureExt};
use ottla_quorum::{Member, Roster};
use ottla_wire::hello::Purpose;
use ottla_wire::{ClusterId, NodeId};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::config::Discovery;
use crate::greeter::Greeter;
use crate::identity::{Founding, Identity};
use crate::peers::Backoff;
use crate::stage::Stage;
use crate::{Address, Config, Problem};

const MAX_ANSWER_BYTES: u64 = 1 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// Seeds seldom start at the same instant, so a short wait is not worth a line in the log.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_secs(1);

/// A node's answer to a blank one, as JSON after the hellos.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Standing {
    Member(Founding),
    /// Blank, and ready to found a cluster with these seeds.
    Willing(BTreeSet<i32>),
    /// Blank, and waiting for a cluster that already exists.
    JoinsOnly,
}

impl Standing {
    pub fn of(identity: &Identity, discovery: &Discovery) -> Self {
        match &identity.cluster {
            Some(cluster) => Self::Member(cluster.clone()),
            None if discovery.cluster.is_some() => Self::JoinsOnly,
            None => Self::Willing(discovery.seeds.keys().map(|node| node.0).collect()),
        }
    }

    pub fn cluster(&self) -> Option<&Founding> {
        match self {
            Self::Member(cluster) => Some(cluster),
            Self::Willing(_) | Self::JoinsOnly => None,
        }
    }
}

/// What one seed said, or why it said nothing.
type Answer = Result<(Member, Standing), String>;

async fn ask(greeter: &Greeter, node: NodeId, address: &Address) -> Answer {
    let asking = async {
        let (stream, theirs) = greeter
            .dial(&address.to_string(), Purpose::Bootstrap, None)
            .await?;
        if theirs.node != node {
            return Err(io::Error::other(format!(
                "node {} answers there",
                theirs.node
            )));
        }
        let (mut limited, mut json) = (stream.take(MAX_ANSWER_BYTES), Vec::new());
        timeout(ANSWER_TIMEOUT, limited.read_to_end(&mut json)).await??;
        Ok((
            Member {
                node,
                disk: theirs.disk,
            },
            serde_json::from_slice(&json)?,
        ))
    };
    asking
        .map_err(|error| format!("seed {node} at {address}: {error}"))
        .await
}

/// Asks the other seeds. Once one has a cluster, the slow ones get only a moment more.
async fn ask_seeds(greeter: &Greeter, discovery: &Discovery) -> Vec<Answer> {
    let me = greeter.me;
    let others = discovery.seeds.iter().filter(|(node, _)| **node != me.node);
    let mut asked: FuturesUnordered<_> = others.map(|(node, at)| ask(greeter, *node, at)).collect();
    let mut answers = Vec::new();
    let mut patience = Duration::MAX;
    while let Ok(Some(answer)) = timeout(patience, asked.next()).await {
        if matches!(answer, Ok((_, Standing::Member(_)))) {
            patience = Duration::from_millis(200);
        }
        answers.push(answer);
    }
    answers
}

fn clusters(answers: &[Answer]) -> impl Iterator<Item = &Founding> + Clone {
    answers
        .iter()
        .flatten()
        .filter_map(|(_, standing)| standing.cluster())
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Join(Founding),
    Found(Roster),
    Wait(String),
}

fn decide(me: Member, address: &Address, discovery: &Discovery, answers: &[Answer]) -> Step {
    let wanted = |cluster: &&Founding| discovery.cluster.is_none_or(|id| id == cluster.id());
    let mut met = clusters(answers).filter(wanted);
    if let Some(first) = met.next() {
        return match met.find(|other| other.id() != first.id()) {
            None => Step::Join(first.clone()),
            Some(other) => Step::Wait(format!(
                "the seeds belong to two clusters, {} and {}: choose with --cluster-id",
                first.id(),
                other.id()
            )),
        };
    }
    let silent: BTreeSet<_> = answers.iter().filter_map(|it| it.clone().err()).collect();
    let silent = Vec::from_iter(silent).join("; ");
    if let Some(id) = discovery.cluster {
        let waiting = format!("waiting to join cluster {id}, which no seed that answers is in");
        return Step::Wait(
            [waiting, silent]
                .join(". ")
                .trim_end_matches(". ")
                .to_owned(),
        );
    }
    if !silent.is_empty() {
        return Step::Wait(format!(
            "a new cluster forms once every seed answers: {silent}"
        ));
    }
    let mine = Standing::Willing(discovery.seeds.keys().map(|node| node.0).collect());
    let founder = discovery.seeds.keys().next().copied().unwrap_or(me.node);
    match answers
        .iter()
        .flatten()
        .find(|(_, standing)| *standing != mine)
    {
        Some((seed, Standing::JoinsOnly)) => Step::Wait(format!(
            "seed {} was given a cluster id, so no new cluster forms",
            seed.node
        )),
        Some((seed, _)) => Step::Wait(format!(
            "seed {} lists other seeds: give every node the same ones",
            seed.node
        )),
        None if founder != me.node => Step::Wait(format!("waiting for seed {founder} to found")),
        None => {
            let place = |seed: Member| (seed, discovery.seeds[&seed.node].to_string());
            let others = answers.iter().flatten().map(|(seed, _)| place(*seed));
            Step::Found(others.chain([(me, address.to_string())]).collect())
        }
    }
}

/// Returns the cluster to join, which may be new. `config` takes the seeds that led there.
pub(crate) async fn find_cluster(
    config: &mut Config,
    greeter: &Greeter,
    identity: &Identity,
    stage: &watch::Sender<Stage>,
) -> Founding {
    let (me, began) = (identity.member(), Instant::now());
    let (mut backoff, mut logged) = (Backoff::new(), String::new());
    loop {
        let step = match config.rediscover() {
            Err(error) => Step::Wait(error.to_string()),
            Ok(discovery) => {
                config.discovery = discovery;
                let answers = ask_seeds(greeter, &config.discovery).await;
                decide(me, &config.peer_address, &config.discovery, &answers)
            }
        };
        let reason = match step {
            Step::Join(cluster) => return cluster,
            Step::Found(founders) => return Founding::new(new_cluster_id(), founders),
            Step::Wait(reason) => reason,
        };
        if reason != logged && began.elapsed() > QUIET_WAIT {
            tracing::warn!("{reason}");
            logged.clone_from(&reason);
        }
        stage.send_replace(Stage::starting(
            Standing::of(identity, &config.discovery),
            reason,
        ));
        backoff.wait(&Notify::new()).await;
    }
}

/// An id that begins with a dash would be taken for a flag.
fn new_cluster_id() -> ClusterId {
    loop {
        let id = ClusterId(Uuid::new_v4());
        if !id.to_string().starts_with('-') {
            return id;
        }
    }
}

/// Returns only if most of the seeds turn out to be in another cluster than `owner`.
pub(crate) async fn find_foreign(
    greeter: &Greeter,
    owner: ClusterId,
    discovery: &Discovery,
) -> Problem {
    let half = discovery.seeds.len() / 2;
    // A configured cluster id outranks the seeds, and it has been checked.
    while discovery.cluster.is_none() {
        let answers = ask_seeds(greeter, discovery).await;
        let ids = clusters(&answers).map(Founding::id);
        let count = |id| ids.clone().filter(|other| *other == id).count();
        if let Some(cluster) = ids.clone().find(|id| *id != owner && count(*id) > half) {
            let source_of_claim = "most of its seeds are in";
            return Problem::OtherCluster {
                owner,
                cluster,
                source_of_claim,
            };
        }
        let ours = count(owner) + usize::from(discovery.seeds.contains_key(&greeter.me.node));
        if discovery.seeds.len() - ours <= half {
            break;
        }
        sleep(RECHECK).await;
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests;
