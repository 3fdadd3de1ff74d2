//! Flags and the config file, merged and checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ottla_metadata::Roles;
use ottla_settings::{BrokerSettings, SettingError, Values};
use ottla_tls::{Live, Peer};
use ottla_wire::{ClusterId, NodeId};

use crate::Address;
use crate::config_file::{ConfigFile, Id, Text};
use crate::listener::{Listener, ListenerFlags};

/// What the command line says. It outranks the config file.
#[derive(Clone, Debug)]
pub struct Flags {
    pub node: NodeId,
    pub data_dir: PathBuf,
    pub listeners: ListenerFlags,
    pub peer_listen: Address,
    pub peer_advertise: Option<Address>,
    pub peer_tls: Option<PathBuf>,
    /// Allows a peer port without TLS on an address that other machines can reach.
    pub insecure_peer_port: bool,
    pub http_listen: Address,
    pub seeds: Vec<(NodeId, Address)>,
    pub cluster: Option<ClusterId>,
    pub roles: Roles,
    pub config_file: Option<PathBuf>,
    pub settings: Values,
    pub stop_grace: Duration,
    pub threads: ottla_reactor::Threads,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("config file {path:?}: {cause}")]
    File {
        path: PathBuf,
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("{0:?} is not a node id: use a whole number from 0 to 2147483647")]
    NodeId(String),
    #[error("{flag} names {what} twice")]
    Twice { flag: &'static str, what: String },
    #[error(
        "{0:?} can't name a listener: use up to 63 letters, digits, '-' and '_', and not \"peer\""
    )]
    ListenerName(String),
    #[error("the listener {0:?} is configured, but --listen has none of that name")]
    UnknownListener(String),
    #[error("nobody can connect to {address}: say where this node is reached, with {flag}")]
    Wildcard { address: Address, flag: String },
    #[error("a node without the broker role serves no clients: drop --listen, or add the role")]
    ListenerWithoutBroker,
    #[error("seeds {0} and {1} have the same address: each node needs a peer port of its own")]
    SharedSeed(NodeId, NodeId),
    #[error(
        "node {0} would be among the first voters, but lacks the controller role: give it that \
         role, or list the controllers as its seeds"
    )]
    VoterWithoutRole(NodeId),
    #[error("{0:?} is no kind of authentication: use none, scram or tls")]
    Login(String),
    #[error(
        "client certificates need all of --authentication {0}=tls, --client-ca {0}=FILE and \
         --tls {0}=DIR"
    )]
    MutualTls(String),
    #[error("{flag}: {cause}")]
    Tls {
        flag: String,
        cause: ottla_tls::Error,
    },
    #[error(
        "whoever reaches the peer port at {0} would control the cluster: protect it with \
         --peer-tls DIR, or accept that with --insecure-peer-port"
    )]
    OpenPeerPort(Address),
}

/// How a blank node finds its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Discovery {
    pub seeds: BTreeMap<NodeId, Address>,
    pub cluster: Option<ClusterId>,
}

/// All that a broker is told.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) flags: Flags,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) peer_address: Address,
    pub(crate) peer_tls: Option<Live<Peer>>,
    pub(crate) discovery: Discovery,
    pub(crate) settings: BrokerSettings,
}

impl Config {
    pub fn load(flags: Flags) -> Result<Self, ConfigError> {
        let mut file = ConfigFile::read(flags.config_file.as_deref())?;
        let discovery = discovery(&flags, &file)?;
        let own = file.nodes.remove(&Text(Id(flags.node))).unwrap_or_default();

        let mut values = file.settings;
        values.extend(own.rack.map(|rack| ("broker.rack".to_owned(), rack)));
        values.extend(flags.settings.clone());

        let from_file = own
            .advertise
            .into_iter()
            .map(|(name, address)| (name, address.0));
        let listeners = flags
            .listeners
            .resolve(flags.roles.broker, from_file.collect())?;

        let peer_address = flags
            .peer_advertise
            .as_ref()
            .or(discovery.seeds.get(&flags.node));
        let peer_address = peer_address.unwrap_or(&flags.peer_listen).clone();
        Ok(Self {
            listeners,
            peer_address: dialable(peer_address, "--peer-advertise HOST:PORT".to_owned())?,
            peer_tls: peer_tls(&flags)?,
            settings: BrokerSettings::from_values(&values)?,
            discovery,
            flags,
        })
    }

    /// Reads the file again, as a mounted ConfigMap changes under a running process.
    pub(crate) fn rediscover(&self) -> Result<Discovery, ConfigError> {
        discovery(
            &self.flags,
            &ConfigFile::read(self.flags.config_file.as_deref())?,
        )
    }
}

pub(crate) fn distinct<K: Clone + Ord + ToString, V: Clone>(
    flag: &'static str,
    pairs: &[(K, V)],
) -> Result<BTreeMap<K, V>, ConfigError> {
    let mut map = BTreeMap::new();
    for (key, value) in pairs {
        if map.insert(key.clone(), value.clone()).is_some() {
            return Err(ConfigError::Twice {
                flag,
                what: key.to_string(),
            });
        }
    }
    Ok(map)
}

pub(crate) fn dialable(address: Address, flag: String) -> Result<Address, ConfigError> {
    if address.is_wildcard() {
        Err(ConfigError::Wildcard { address, flag })
    } else {
        Ok(address)
    }
}

fn peer_tls(flags: &Flags) -> Result<Option<Live<Peer>>, ConfigError> {
    if !(flags.peer_tls.is_some() || flags.insecure_peer_port || flags.peer_listen.is_loopback()) {
        return Err(ConfigError::OpenPeerPort(flags.peer_listen.clone()));
    }
    let flag = "--peer-tls".to_owned();
    let tls = flags.peer_tls.as_deref().map(Live::peer).transpose();
    tls.map_err(|cause| ConfigError::Tls { flag, cause })
}

fn discovery(flags: &Flags, file: &ConfigFile) -> Result<Discovery, ConfigError> {
    let mut seeds = distinct("--seeds", &flags.seeds)?;
    if seeds.is_empty() {
        seeds.extend(
            file.seeds
                .iter()
                .map(|(Text(id), Text(address))| (id.0, address.clone())),
        );
    }
    let mut owners = BTreeMap::new();
    for (node, address) in &seeds {
        if let Some(other) = owners.insert(address.to_string(), *node) {
            return Err(ConfigError::SharedSeed(other, *node));
        }
    }
    let cluster = flags.cluster.or(file.cluster_id.as_ref().map(|id| id.0));
    let may_found = cluster.is_none() && (seeds.is_empty() || seeds.contains_key(&flags.node));
    if may_found && !flags.roles.controller {
        return Err(ConfigError::VoterWithoutRole(flags.node));
    }
    Ok(Discovery { seeds, cluster })
}

#[cfg(test)]
mod tests;
