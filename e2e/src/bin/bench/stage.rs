//! A cluster that is started, warmed up, and left quiet between rows.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ottla_e2e::{Cluster, Product, eventually};
use ottla_wire::TopicId;
use tokio::time::sleep;

use crate::clients::{Clients, Load};
use crate::meter::Meter;
use crate::rows::Venue;
use crate::slow_disk::SlowDisks;
use crate::{Args, disk};

/// How long Kafka keeps a deleted log. By default it would go while a later row is measured.
const DELETE_DELAY_MS: u32 = 200;

/// How often the cleaner looks for work while compaction is timed.
pub const CLEANER_BACKOFF_MS: u32 = 50;

const TOPIC: &str = "bench-";

pub struct Stage {
    pub side: Product,
    pub venue: Venue,
    pub cluster: Cluster,
    topics: Vec<String>,
    topics_made: u32,
    /// After the cluster, which must be dropped first.
    _disks: Option<SlowDisks>,
}

impl Stage {
    pub async fn open(side: Product, venue: Venue, ottla: &Path, args: &Args) -> Result<Self> {
        let size = if matches!(venue, Venue::Lone { .. }) {
            1
        } else {
            3
        };
        let mut plan = Cluster::of(side, size).benchmark().quiet();
        plan = plan
            .secure(venue == Venue::Secure)
            .program(ottla.to_owned());
        plan = plan.set("group.initial.rebalance.delay.ms", 0);
        plan = match side {
            Product::Ottla => plan
                // A move stands in for the refill of a lost replica, which has no throttle.
                .set("leader.replication.throttled.rate", i64::MAX)
                .set("follower.replication.throttled.rate", i64::MAX),
            Product::Kafka => plan.set("log.segment.delete.delay.ms", DELETE_DELAY_MS),
        };
        if venue == Venue::Cleaning {
            plan = plan.set("log.cleaner.backoff.ms", CLEANER_BACKOFF_MS);
        }
        for setting in &args.set {
            let (name, value) = setting.split_once('=').context("--set takes NAME=VALUE")?;
            plan = plan.set(name, value);
        }
        let mut disks = None;
        if venue == Venue::SlowDisk {
            plan = plan.data_dirs(disks.insert(SlowDisks::new(size).await?).paths());
        }
        let mut stage = Self {
            side,
            venue,
            cluster: plan.prepare()?,
            topics: Vec::new(),
            topics_made: 0,
            _disks: disks,
        };
        stage.start().await?;
        if side == Product::Kafka && !args.warm_up.is_zero() {
            stage.warm_up(args.warm_up).await?;
        }
        Ok(stage)
    }

    async fn start(&mut self) -> Result<()> {
        match self.venue {
            Venue::Blank => return Ok(()),
            Venue::Lone { threads } => {
                self.cluster
                    .spawn_with(1, &[("--threads", &threads.to_string())])?;
                self.cluster.wait_ready().await?;
            }
            Venue::Plain | Venue::Cleaning | Venue::SlowDisk => self.cluster.start().await?,
            Venue::Secure => {
                self.cluster.start().await?;
                self.cluster.add_user().await?;
            }
        }
        let (pids, dir) = (Meter::pid_list(&self.cluster), self.cluster.dir().display());
        eprintln!("{:?} runs as processes {pids} in {dir}", self.side);
        Ok(())
    }

    async fn warm_up(&mut self, whole: Duration) -> Result<()> {
        let (loads, share) = self.venue.warm_up();
        for &load in loads {
            let (each, started) = (whole.mul_f64(share / loads.len() as f64), Instant::now());
            let clients = self.begin(load).await?;
            sleep(each.saturating_sub(started.elapsed())).await;
            clients.finish().await?;
        }
        self.clear().await
    }

    /// Creates a topic, which the next [`Stage::clear`] deletes.
    pub async fn topic(&mut self, partitions: i32, config: &[(&str, &str)]) -> Result<String> {
        self.topics_made += 1;
        let name = format!("{TOPIC}{}", self.topics_made);
        self.topics.push(name.clone());
        self.cluster.create_topic(&name, partitions, config).await?;
        Ok(name)
    }

    /// Starts `load` on a new topic.
    pub async fn begin(&mut self, load: Load) -> Result<Clients> {
        let topic = self.topic(load.partitions, &[]).await?;
        Clients::start(&self.cluster, &topic, load).await
    }

    /// Deletes the topics, and waits until the brokers and the disk are done with that.
    pub async fn clear(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.topics) {
            let mut client = self.cluster.client();
            let id = TopicId(client.topic(&name).await?.topic_id);
            client.delete_topic(&name).await?;
            // Ottla names a topic's folder for its id.
            for node in self.cluster.ids().map(|node| self.cluster.node(node)) {
                let folder = node.data_dir().join(format!("topics/{id}"));
                eventually("a deleted topic to go", async || {
                    ensure!(!folder.exists(), "{} is there", folder.display());
                    Ok(())
                })
                .await?;
            }
        }
        self.await_deletions().await?;
        self.settle().await
    }

    /// Waits until nothing is left to write, and briefly for the brokers to fall idle.
    async fn settle(&self) -> Result<()> {
        const IDLE_CORES: f64 = 0.2;
        const LOOKS: u32 = 15;
        disk::sync(&self.cluster)?;
        for _ in 0..LOOKS {
            let before = Meter::of(&self.cluster)?;
            sleep(Duration::from_millis(200)).await;
            if Meter::of(&self.cluster)?.since(&before).cores() < IDLE_CORES {
                break;
            }
        }
        disk::sync(&self.cluster)
    }

    /// Waits until Kafka has the folders of no other topics than these, and none set aside.
    pub async fn await_deletions(&self) -> Result<()> {
        match self.side {
            Product::Kafka => {
                eventually("deleted logs to go", async || self.has_no_remains()).await
            }
            Product::Ottla => Ok(()),
        }
    }

    fn has_no_remains(&self) -> Result<()> {
        for id in self.cluster.ids() {
            for entry in fs::read_dir(self.cluster.node(id).data_dir())? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                let (topic, _) = name.rsplit_once('-').unwrap_or_default();
                let is_live = self.topics.iter().any(|live| live == topic);
                ensure!(is_live || !name.starts_with(TOPIC), "{name} is there");
            }
        }
        Ok(())
    }
}
