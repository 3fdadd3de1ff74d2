//! Rounds of faults, during changes of the quorum, under clients whose history is then checked.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla_e2e::network::Hub;
use ottla_e2e::{Cluster, Plan, eventually};
use ottla_metadata::Layout;
use ottla_metadata::ops::Op;
use ottla_wire::NodeId;
use tokio::time::sleep;

use crate::pipeline::Pipeline;
use crate::rig::{Fault, Rig};
use crate::schedule::{Quorum, Round, Schedule};

pub const NODES: i32 = 5;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long to go on. It does not stop before every kind of fault has struck.
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Draws the faults. What they meet depends on timing too, so a rerun is alike, not the same.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

pub async fn run(hub: &Hub, plan: Plan, args: &Args) -> Result<()> {
    // Sessions that a fault outlasts, so that the group rebalances.
    let plan = plan
        .set("group.consumer.min.session.timeout.ms", 6000)
        .set("group.consumer.session.timeout.ms", 6000)
        .set("group.consumer.min.heartbeat.interval.ms", 1000)
        .set("group.consumer.heartbeat.interval.ms", 1000)
        .set("group.initial.rebalance.delay.ms", 0);
    let mut rig = Rig::start(hub, plan).await?;
    let outcome = soak(&mut rig, args).await;
    if outcome.is_err() {
        rig.cluster.keep_evidence();
        // A node that has died explains a failure better than what waited for it.
        rig.cluster.check_running()?;
    }
    outcome.with_context(|| format!("seed {} failed", args.seed))
}

async fn soak(rig: &mut Rig, args: &Args) -> Result<()> {
    let mut pipeline = Pipeline::start(&rig.cluster).await?;
    let mut schedule = Schedule::new(args.seed, NODES);
    let (began, length) = (Instant::now(), Duration::from_secs(60 * args.minutes));
    let (mut faults, mut quorums) = (0, 0);
    while began.elapsed() < length || !schedule.has_dealt_every_kind() {
        let round = schedule.next_round(rig.cluster.controller().await?);
        println!("{:>4} s  {round:?}", began.elapsed().as_secs());
        play(rig, &round).await?;
        faults += round.faults.len();
        quorums += usize::from(round.quorum.is_some());
        if round.recovers {
            let healed = Instant::now();
            rig.cluster.wait_whole().await?;
            let whole = healed.elapsed();
            pipeline.advance(&rig.cluster).await?;
            let caught_up = healed.elapsed();
            println!("        whole after {whole:.1?}, clients caught up after {caught_up:.1?}");
        }
    }
    rig.cluster.wait_whole().await?;
    let work = pipeline.finish(&rig.cluster).await?;
    rig.cluster.check_running()?;
    let seconds = began.elapsed().as_secs();
    println!("Clean after {seconds} s: {faults} faults, {quorums} changes of the quorum, {work}");
    Ok(())
}

async fn play(rig: &mut Rig, round: &Round) -> Result<()> {
    // The last round may have left replicas behind, and a new voter without its seat.
    if (round.faults.iter()).any(|(_, fault)| matches!(fault, Fault::Wipe(_))) {
        rig.cluster.wait_whole().await?;
    }
    if let Some(quorum) = round.quorum {
        ask_for(&rig.cluster, quorum).await?;
    }
    for (pause, fault) in &round.faults {
        sleep(*pause).await;
        rig.strike(fault).await?;
    }
    sleep(round.length).await;
    rig.heal().await
}

async fn ask_for(cluster: &Cluster, quorum: Quorum) -> Result<()> {
    let barred = quorum.without.map(|id| (NodeId(id), false));
    let layout = Op::SetLayout(Layout {
        size: NODES as u32,
        voters: quorum.voters,
        pinned: barred.into_iter().collect(),
        ..Layout::default()
    });
    eventually("the controller to take a layout", async || {
        Ok(cluster.client().op(&layout).await.map(drop)?)
    })
    .await
}
