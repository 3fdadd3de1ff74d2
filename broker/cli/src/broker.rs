//! `ottla broker`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ottla_metadata::Roles;
use ottla_server::{Address, Broker, Config, Flags, ListenerFlags, Login, Stop};
use ottla_wire::{ClusterId, NodeId};
use tokio::sync::mpsc;

use crate::signals::Signals;
use crate::{BadUsage, logs, pair};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Role {
    Broker,
    Controller,
}

#[derive(clap::Args)]
#[command(after_help = "\
The same command serves the first start and every restart. Example, for the first of three:
  ottla broker --node-id 1 --data-dir data/1 \\
    --seeds 1=127.0.0.1:9093,2=127.0.0.1:9193,3=127.0.0.1:9293")]
pub struct Args {
    /// This node's id, unique in its cluster
    #[arg(long, value_name = "ID", value_parser = pair::node_id, allow_negative_numbers = true)]
    #[arg(required_unless_present = "pod_name", conflicts_with_all = ["pod_name", "node_id_base"])]
    node_id: Option<NodeId>,
    /// Take the id from the number that ends this name, as a StatefulSet's pods have
    #[arg(long, value_name = "NAME")]
    pod_name: Option<String>,
    /// What to add to the number in --pod-name
    #[arg(long, value_name = "ID", value_parser = pair::node_id, default_value = "0")]
    node_id_base: NodeId,
    /// Where records and metadata are kept; it is created if it is missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// A port for Kafka clients; repeat it for more [default: plain=127.0.0.1:9092]
    #[arg(long, value_name = "[NAME=]HOST:PORT", value_parser = pair::of_listener::<Address>)]
    listen: Vec<(String, Address)>,
    /// Where clients reach a listener [default: where it listens]
    #[arg(long, value_name = "[NAME=]HOST:PORT", value_parser = pair::of_listener::<Address>)]
    advertise: Vec<(String, Address)>,
    /// Encrypt a listener with tls.crt and tls.key in DIR, which are read again when they change
    #[arg(long, value_name = "[NAME=]DIR", value_parser = pair::of_listener::<PathBuf>)]
    tls: Vec<(String, PathBuf)>,
    /// How a listener's clients log in: scram, tls, or none, which allows everything
    #[arg(long, value_name = "[NAME=]KIND", value_parser = pair::of_listener::<Login>)]
    authentication: Vec<(String, Login)>,
    /// The CAs that sign a listener's client certificates, in PEM
    #[arg(long, value_name = "[NAME=]FILE", value_parser = pair::of_listener::<PathBuf>)]
    client_ca: Vec<(String, PathBuf)>,
    /// The port for other nodes and the operator
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9093")]
    peer_listen: Address,
    /// Where other nodes reach the peer port [default: this node's seed, else --peer-listen]
    #[arg(long, value_name = "HOST:PORT")]
    peer_advertise: Option<Address>,
    /// Demand mutual TLS on the peer port, with tls.crt, tls.key and ca.crt in DIR
    #[arg(long, value_name = "DIR")]
    peer_tls: Option<PathBuf>,
    /// Allow a peer port without TLS off loopback; whoever reaches it controls the cluster
    #[arg(long, conflicts_with = "peer_tls")]
    insecure_peer_port: bool,
    /// The port for /metrics, /livez and /readyz
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9644")]
    http_listen: Address,
    /// The peer addresses of the first voters, or of a cluster to join [default: a cluster of one]
    #[arg(long, value_name = "ID=HOST:PORT,...", value_parser = pair::seed, value_delimiter = ',')]
    seeds: Vec<(NodeId, Address)>,
    /// Only ever join this cluster, and never form a new one
    #[arg(long, value_name = "ID")]
    cluster_id: Option<ClusterId>,
    /// A broker holds partitions; a controller may vote in the metadata quorum
    #[arg(long, value_delimiter = ',', default_value = "broker,controller")]
    roles: Vec<Role>,
    /// This node's failure domain; short for --set broker.rack=NAME
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// A YAML file with any of clusterId, seeds, settings and nodes; flags outrank it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A broker setting under Kafka's name; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::setting)]
    set: Vec<(String, String)>,
    /// On SIGTERM, keep serving for up to this long while stopping would make a partition unsafe
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    stop_grace: u32,
    /// The most threads that serve connections [default: one fewer than the CPU limit, 1 to 16]
    #[arg(long, value_name = "COUNT")]
    threads: Option<ottla_server::Threads>,
    /// How to write the log, on standard error; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    #[arg(env = "OTTLA_LOG_FORMAT")]
    log_format: logs::Format,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        logs::start(self.log_format, "info")?;
        let config = Config::load(self.flags()?)?;
        let mut signals = Signals::catch()?;
        let broker = Broker::open(config).await?;
        let (stop, stopping) = mpsc::channel(1);
        tokio::spawn(async move {
            loop {
                signals.next().await;
                stop.send(Stop::HandOver).await.ok();
            }
        });
        broker.run(stopping).await?;
        tracing::info!("stopped");
        Ok(())
    }

    fn node(&self) -> Result<NodeId, BadUsage> {
        let name = self.pod_name.as_deref().unwrap_or_default();
        let ordinal = name
            .rsplit('-')
            .next()
            .and_then(|digits| pair::node_id(digits).ok());
        let from_name = ordinal.and_then(|ordinal| ordinal.0.checked_add(self.node_id_base.0));
        self.node_id.or(from_name.map(NodeId)).ok_or_else(|| {
            BadUsage(format!(
                "--pod-name {name:?} gives no node id: it must end as in broker-0"
            ))
        })
    }

    fn flags(self) -> Result<Flags, BadUsage> {
        let node = self.node()?;
        let rack = self.rack.map(|rack| ("broker.rack".to_owned(), rack));
        Ok(Flags {
            node,
            data_dir: self.data_dir,
            listeners: ListenerFlags {
                listen: self.listen,
                advertise: self.advertise,
                tls: self.tls,
                client_ca: self.client_ca,
                authentication: self.authentication,
            },
            peer_listen: self.peer_listen,
            peer_advertise: self.peer_advertise,
            peer_tls: self.peer_tls,
            insecure_peer_port: self.insecure_peer_port,
            http_listen: self.http_listen,
            seeds: self.seeds,
            cluster: self.cluster_id,
            roles: Roles {
                broker: self.roles.contains(&Role::Broker),
                controller: self.roles.contains(&Role::Controller),
            },
            config_file: self.config,
            settings: self.set.into_iter().chain(rack).collect(),
            stop_grace: Duration::from_secs(self.stop_grace.into()),
            threads: self.threads.unwrap_or_default(),
        })
    }
}
