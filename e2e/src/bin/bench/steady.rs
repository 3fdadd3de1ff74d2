//! Loads that run at a steady pace, or as fast as they can, and are measured in windows.

use std::time::Duration;

use anyhow::{Context, Result};
use ottla_e2e::Product;
use ottla_e2e::process::run as run_to_end;
use ottla_e2e::programs::{SHORT_LIVED_JVM, java};
use tokio::time::sleep;

use crate::Args;
use crate::clients::{Action, Clients, Load, Tally, p99};
use crate::disk::{self, Ring};
use crate::floor::Relay;
use crate::meter::{self, Meter, Used};
use crate::results::{Figures, Measure, percentile};
use crate::rows::{Row, Section, Venue};
use crate::stage::Stage;

const REPLICAS: f64 = 3.0;
const MANY_PARTITIONS: i32 = 1_000;

/// One window of a load.
struct Window {
    brokers: Used,
    clients: Used,
    tally: Tally,
    device_bytes: f64,
}

pub async fn run(
    stage: &mut Stage,
    row: &Row,
    load: Load,
    args: &Args,
    figures: &mut Figures,
) -> Result<()> {
    let (section, short) = (row.section, args.seconds / 5);
    let length = match section {
        Section::Main => args.seconds * 2,
        // Long enough to include the brokers' checkpoints.
        Section::Peak if load.partitions >= MANY_PARTITIONS => args.seconds * 3,
        _ => args.seconds,
    };
    if stage.side == Product::Ottla {
        gauge_disk(stage, section, load, args, figures)?;
    }
    let mut probe = None;
    if load.action == Action::Stream && load.rate > 0 {
        probe = Some(stage.begin(Load::PROBE).await?);
    }
    let mut clients = stage.begin(load).await?;
    // A broker takes a second to share its connections among its threads.
    sleep(short * if section == Section::Threads { 4 } else { 2 }).await;

    for _ in 0..args.runs {
        meter::take_peak_mib(&stage.cluster)?;
        p99(&mut probe).await?;
        let window = Window::watch(stage, &mut clients, length).await?;
        if let Some(p99) = p99(&mut probe).await? {
            figures.add(Measure::P99, p99);
        }
        window.record(row, load, figures);
        if matches!(section, Section::Main | Section::Peak) {
            figures.add(Measure::Memory, meter::take_peak_mib(&stage.cluster)?);
        }
    }
    if section == Section::Main {
        count_calls(stage, args, figures).await?;
    }

    if let Some(probe) = probe {
        probe.finish().await?;
    }
    let written = clients.finish().await?;
    if section == Section::Peak {
        figures.add(Measure::Checksum, written.first.into());
    }
    if section == Section::Main && stage.side == Product::Ottla {
        find_floor(stage, load, args, figures)?;
    }
    Ok(())
}

impl Window {
    async fn watch(stage: &Stage, clients: &mut Clients, length: Duration) -> Result<Self> {
        let (cluster, pids) = (&stage.cluster, [clients.pid()?]);
        let (clients_before, device_before) = (Meter::read(&pids)?, disk::written(cluster.dir())?);
        clients.tally().await?;
        let before = Meter::of(cluster)?;
        sleep(length).await;
        Ok(Self {
            tally: clients.tally().await?,
            brokers: Meter::of(cluster)?.since(&before),
            clients: Meter::read(&pids)?.since(&clients_before),
            device_bytes: disk::written(cluster.dir())? - device_before,
        })
    }

    fn record(&self, row: &Row, load: Load, figures: &mut Figures) {
        // A window in which nothing was acknowledged must still have a finite cost.
        let (done, seconds) = (self.tally.done.max(1.0), self.brokers.seconds);
        let bytes = done * f64::from(load.record_bytes);
        figures.add(Measure::Rate, done / seconds);
        if matches!(load.action, Action::Commit | Action::Transact) {
            figures.add(Measure::CpuACall, self.brokers.cpu_seconds() / done * 1e6);
        } else {
            figures.add(Measure::Cpu, self.brokers.cpu_seconds() / bytes * 1e9);
        }
        match row.section {
            Section::Main => {
                figures.add(Measure::Batches, self.tally.batches / seconds);
                figures.add(Measure::Requests, self.tally.requests / seconds);
                figures.add(Measure::Written, self.brokers.written / bytes / REPLICAS);
                // Kafka's writes reach the device later, or never if the topic is deleted first.
                if self.device_bytes >= bytes * REPLICAS * 0.9 {
                    figures.add(Measure::DeviceWritten, self.device_bytes / bytes / REPLICAS);
                }
            }
            Section::Peak => {
                figures.add(Measure::Batches, self.tally.batches / seconds);
                figures.add(Measure::Replicated, bytes * REPLICAS / seconds / 1e6);
                figures.add(Measure::DeviceSpeed, self.device_bytes / seconds / 1e6);
                self.record_cores(figures);
            }
            Section::Threads => {
                self.record_cores(figures);
                for (name, used) in &self.brokers.threads {
                    if used / seconds >= 0.01 {
                        figures.add(Measure::Thread(name.clone()), used / seconds);
                    }
                }
            }
            _ => {}
        }
    }

    fn record_cores(&self, figures: &mut Figures) {
        figures.add(Measure::BrokerCores, self.brokers.cores());
        figures.add(Measure::ClientCores, self.clients.cores());
    }
}

/// Measures the disk itself, for the rows in which it may be the limit.
fn gauge_disk(
    stage: &Stage,
    section: Section,
    load: Load,
    args: &Args,
    figures: &mut Figures,
) -> Result<()> {
    let (dir, time) = (stage.cluster.dir(), args.seconds / 5);
    for _ in 0..args.runs {
        if stage.venue == Venue::SlowDisk {
            let delays = Ring::new(stage.cluster.node(1).data_dir())?.delays(time / 5)?;
            figures.add(
                Measure::SyncTime,
                percentile(delays, 50).context("no sync")?,
            );
        } else if section == Section::Peak && load.partitions >= MANY_PARTITIONS {
            let speed = disk::spread_speed(dir, load.partitions as usize, time)?;
            figures.add(Measure::SpreadDiskSpeed, speed / 1e6);
        } else if section == Section::Peak {
            figures.add(Measure::DiskSpeed, disk::speed(dir, time)? / 1e6);
        }
    }
    disk::sync(&stage.cluster)
}

async fn count_calls(stage: &Stage, args: &Args, figures: &mut Figures) -> Result<()> {
    let batches = figures.median(&Measure::Batches).context("no batches")?;
    for _ in 0..args.runs {
        let [calls, switches] = meter::count_calls(&stage.cluster, args.seconds / 5).await?;
        figures.add(Measure::SystemCalls, calls / batches);
        figures.add(Measure::ContextSwitches, switches / batches);
    }
    Ok(())
}

fn find_floor(stage: &Stage, load: Load, args: &Args, figures: &mut Figures) -> Result<()> {
    let rate = figures.median(&Measure::Requests).context("no requests")?;
    let records = figures.median(&Measure::Rate).context("no records")?;
    let request_bytes = (records * f64::from(load.record_bytes) / rate) as usize;
    let (dir, time) = (stage.cluster.dir(), args.seconds / 3);
    let relay = Relay {
        request_bytes,
        rate,
        synced: false,
    };
    let synced = Relay {
        synced: true,
        ..relay
    };
    let mut ring = Ring::new(dir)?;
    for _ in 0..args.runs {
        figures.add(Measure::Floor, relay.run(dir, time / 3, || Ok(()))?.0);
        let (cost, delays) = synced.run(dir, time, || ring.delays(time))?;
        figures.add(Measure::SyncedFloor, cost);
        figures.add(Measure::SyncP99, percentile(delays, 99).context("no sync")?);
    }
    Ok(())
}

/// Times a group of 100 Java consumers that its last member keeps joining.
pub async fn rebalance(stage: &mut Stage, time: Duration, figures: &mut Figures) -> Result<()> {
    const MEMBERS: i32 = 100;
    let topic = stage.topic(MEMBERS, &[]).await?;
    let mut group = java(&SHORT_LIVED_JVM, &["kafka", "java"], "Rebalances").await?;
    group.args([stage.cluster.bootstrap(), topic, MEMBERS.to_string()]);
    let output = run_to_end(group.arg((time / 2).as_millis().to_string())).await?;
    for millis in output.lines() {
        figures.add(Measure::Time, millis.parse()?);
    }
    Ok(())
}
