//! A broker's life, from its ports and its directory to its exit.

use std::sync::Arc;
use std::{io, panic};

use ottla_control::{ControlConfig, ControlPlane};
use ottla_log::StoreConfig;
use ottla_metadata::Incarnation;
use ottla_node::{NodeConfig, PEER_LISTENER};
use ottla_quorum::{Member, Quorum};
use ottla_reactor::Clock;
use ottla_wire::ClusterId;
use prometheus::Registry;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::bootstrap::{Standing, find_cluster, find_foreign};
use crate::data_dir::DataDir;
use crate::driver::{Driver, Setup, Sources};
use crate::greeter::Greeter;
use crate::http::Observer;
use crate::listener::Listener;
use crate::peers::{Addresses, Peers};
use crate::sockets::{FileBudget, Reserved};
use crate::stage::{Running, Stage};
use crate::{Address, Config, Error, client_ports, http, peer_port};

const MAX_WAITING_INPUTS: usize = 1024;

/// How to stop. A second request to hand over stops at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Move leadership to other nodes first.
    HandOver,
    /// Only close the logs.
    Now,
}

/// A node that has its data directory and its ports. It lives on a tokio runtime.
pub struct Broker {
    config: Config,
    dir: DataDir,
    files: FileBudget,
    client_ports: Vec<(Listener, Reserved)>,
    stage: watch::Sender<Stage>,
    registry: Registry,
    /// The tasks that serve the peer port and the HTTP port, which end when this is dropped.
    ports: JoinSet<()>,
}

/// Asks a broker what `/readyz` would.
#[derive(Clone)]
pub struct Probe(Observer);

impl Probe {
    pub async fn readiness(&self) -> Result<(), String> {
        self.0.readiness().await
    }
}

impl Broker {
    /// Locks the data directory and takes the ports. The HTTP port answers from here on.
    pub async fn open(config: Config) -> Result<Self, Error> {
        let flags = &config.flags;
        let files = FileBudget::raise();
        let dir = DataDir::open(&flags.data_dir, flags.node, config.discovery.cluster)?;
        let mut client_ports = Vec::new();
        for listener in &config.listeners {
            let purpose = format!("clients (--listen {})", listener.name);
            let port = Reserved::bind(purpose, &listener.bind).await?;
            client_ports.push((listener.clone(), port));
        }
        let peer_port = Reserved::bind("peers (--peer-listen)".into(), &flags.peer_listen).await?;
        let peer_port = peer_port.open(files.peers())?;
        let http_port = Reserved::bind("HTTP (--http-listen)".into(), &flags.http_listen).await?;
        let http_port = http_port.open(files.peers())?;

        let standing = Standing::of(&dir.identity, &config.discovery);
        let stage = watch::Sender::new(Stage::starting(standing, "starting"));
        let (registry, ports) = (Registry::new(), JoinSet::new());
        let mut broker = Self {
            config,
            dir,
            files,
            client_ports,
            stage,
            registry,
            ports,
        };
        broker.ports.spawn(peer_port::serve(
            peer_port,
            broker.greeter(),
            broker.stage.subscribe(),
        ));
        broker.ports.spawn(http::serve(http_port, broker.probe().0));
        Ok(broker)
    }

    pub fn probe(&self) -> Probe {
        Probe(Observer {
            stage: self.stage.subscribe(),
            registry: self.registry.clone(),
            config: Arc::new(self.config.clone()),
        })
    }

    fn me(&self) -> Member {
        self.dir.identity.member()
    }

    fn greeter(&self) -> Greeter {
        Greeter {
            me: self.me(),
            tls: self.config.peer_tls.clone(),
        }
    }

    /// Joins or founds a cluster, and serves until it is told to stop or can't go on.
    pub async fn run(mut self, mut stop: mpsc::Receiver<Stop>) -> Result<(), Error> {
        let cluster = tokio::select! {
            cluster = self.join() => cluster?,
            Some(_) = stop.recv() => return Ok(()),
        };
        let Member { node, disk } = self.me();
        tracing::info!(%node, %cluster, %disk, "starting");
        let (admitted, is_admitted) = watch::channel(false);
        let (mut this, driver) = self.start(cluster, stop, admitted).await?;
        let ports = std::mem::take(&mut this.client_ports);
        let clients = client_ports::serve(ports, this.files, driver.reactor(), is_admitted);
        let foreign = async {
            this.dir
                .error(find_foreign(&this.greeter(), cluster, &this.config.discovery).await)
        };
        let trouble = async {
            tokio::select! {
                error = clients => error,
                error = foreign => error,
            }
        };
        driver.run(trouble).await
    }

    async fn join(&mut self) -> Result<ClusterId, Error> {
        if let Some(cluster) = self.dir.identity.cluster_id() {
            return Ok(cluster);
        }
        let greeter = self.greeter();
        let cluster =
            find_cluster(&mut self.config, &greeter, &self.dir.identity, &self.stage).await;
        let id = cluster.id();
        // This blocks the runtime on purpose: no seed may hear "blank" once we have decided.
        self.dir.join(cluster)?;
        Ok(id)
    }

    async fn start(
        self,
        cluster: ClusterId,
        stop: mpsc::Receiver<Stop>,
        admitted: watch::Sender<bool>,
    ) -> Result<(Self, Driver), Error> {
        let standing = Standing::of(&self.dir.identity, &self.config.discovery);
        self.stage
            .send_replace(Stage::starting(standing, "recovering its logs"));
        let clock = Clock::start();
        let recovery = tokio::task::spawn_blocking(move || (self.recover(clock), self));
        let (stores, this) = recovery
            .await
            .unwrap_or_else(|it| panic::resume_unwind(it.into_panic()));
        let (metadata, records) = stores?;

        let control = this.control_config(cluster, records.was_damaged());
        let (peers, quorum) = this.start_quorum(cluster, metadata).await?;
        let (events, data) = mpsc::unbounded_channel();
        let on_event = move |event| drop(events.send(event));
        let (node, threads) = (this.node_config(), this.config.flags.threads);
        let reactor = ottla_reactor::spawn(node, records, threads, clock, on_event)?;

        let (driver, inputs) = mpsc::channel(MAX_WAITING_INPUTS);
        let running = Running {
            peers,
            quorum: quorum.callee(),
            driver,
            reactor,
        };
        this.stage
            .send_modify(|stage| stage.running = Ok(running.clone()));
        let setup = Setup {
            incarnation: control.incarnation,
            stop_grace: control.stop_grace,
            plane: ControlPlane::new(control, clock.now()),
            seeds: this.seeds(),
            clock,
            running,
            admitted,
        };
        Ok((
            this,
            Driver::new(
                setup,
                Sources {
                    quorum,
                    data,
                    inputs,
                    stop,
                },
            ),
        ))
    }

    fn recover(&self, clock: Clock) -> Result<(ottla_quorum::Store, ottla_log::Store), Error> {
        let metadata = self.dir.open_quorum()?;
        let (settings, defaults) = (&self.config.settings, StoreConfig::default());
        let config = StoreConfig {
            seed: random(),
            open_files: defaults.open_files.min(self.files.logs()),
            cleaner_bytes: settings.log_cleaner_buffer_bytes,
            producer_expiry: settings.producer_id_expiration,
            retention_interval: settings.log_retention_check_interval,
            cleaner_interval: settings.log_cleaner_backoff,
            ..defaults
        };
        let records = self.dir.showing_progress(|report| {
            let open = |disk| ottla_log::Store::open_reporting(disk, config, clock.now(), report);
            self.dir
                .with_records(|disk| open(disk).map_err(io::Error::other))
        })?;
        Ok((metadata, records))
    }

    fn seeds(&self) -> Addresses {
        let seeds = self.config.discovery.seeds.iter();
        seeds
            .map(|(node, address)| (*node, [address.to_string()].into()))
            .collect()
    }

    async fn start_quorum(
        &self,
        cluster: ClusterId,
        store: ottla_quorum::Store,
    ) -> io::Result<(Arc<Peers>, Quorum)> {
        let me = self.me();
        let peers = Arc::new(Peers::new(self.greeter(), cluster, self.seeds()));
        let seeds = self.config.discovery.seeds.iter();
        let config = ottla_quorum::Config {
            me,
            address: self.config.peer_address.to_string(),
            seeds: seeds
                .map(|(node, address)| (*node, address.to_string()))
                .collect(),
        };
        Ok((peers.clone(), Quorum::start(config, store, peers).await?))
    }

    fn node_config(&self) -> NodeConfig {
        NodeConfig {
            id: self.me().node,
            settings: self.config.settings.clone(),
            seed: random(),
            metrics: self.registry.clone(),
            log_dir: self.config.flags.data_dir.display().to_string(),
        }
    }

    fn control_config(&self, cluster_id: ClusterId, damaged: bool) -> ControlConfig {
        let Config {
            flags,
            listeners,
            peer_address,
            discovery,
            settings,
            ..
        } = &self.config;
        let listeners = listeners.iter().map(|it| (&*it.name, &it.advertised));
        let listeners = listeners
            .chain([(PEER_LISTENER, peer_address)])
            .map(|(name, address)| {
                let Address { host, port } = address.clone();
                ottla_metadata::Listener {
                    name: name.to_owned(),
                    host,
                    port,
                }
            });
        let founders = self
            .dir
            .identity
            .cluster
            .as_ref()
            .map_or(0, |it| it.founders().len());
        ControlConfig {
            cluster_id,
            node: self.me().node,
            disk: self.me().disk,
            incarnation: Incarnation(random()),
            roles: flags.roles,
            listeners: listeners.collect(),
            peer_address: peer_address.to_string(),
            size: founders.max(discovery.seeds.len()) as u32,
            settings: settings.clone(),
            damaged,
            stop_grace: flags.stop_grace,
            seed: random(),
        }
    }
}

fn random() -> u64 {
    // Each half has a few fixed bits, in different places.
    let (high, low) = Uuid::new_v4().as_u64_pair();
    high ^ low
}
