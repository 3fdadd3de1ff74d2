//! This node's standing in the cluster: its registration, its heartbeats and its readiness.

use ottla_metadata::{Broker, FormatVersion, Image, MetadataIndex, ToNode};
use ottla_wire::{BrokerEpoch, Moment};

use crate::ControlConfig;
use crate::message::{Heartbeat, Message, Registration, Stop};
use crate::output::Outbox;

/// Why a node should get no traffic yet, and should not be counted on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    #[error("no controller is active: a majority of the voters must be running and reachable")]
    NoController,
    #[error("the controller has not accepted this node: {0}")]
    Unregistered(String),
    #[error("this node is catching up with the cluster's metadata")]
    Fenced,
    #[error("replicas on this node are catching up: {count}, such as {first}")]
    OutOfSync { count: usize, first: String },
    #[error("this node is shutting down")]
    Stopping,
}

#[derive(Default)]
pub(crate) struct Session {
    /// The newest format that this node's release reads. It reads every older one too.
    pub newest_format: FormatVersion,
    /// The epoch of this run, once the log holds it.
    pub epoch: Option<BrokerEpoch>,
    /// How far the data thread has said that it is.
    pub applied: MetadataIndex,
    /// When the oldest unanswered probe went to the data thread.
    probed: Option<Moment>,
    /// The controller's last reason for making this node wait.
    obstacle: Option<String>,
}

impl Session {
    pub fn new(newest_format: FormatVersion) -> Self {
        Self {
            newest_format,
            ..Self::default()
        }
    }

    /// This run's registration.
    pub fn broker<'a>(&self, config: &ControlConfig, image: &'a Image) -> Option<&'a Broker> {
        (image.broker(config.node)).filter(|broker| Some(broker.epoch) == self.epoch)
    }

    /// Follows the image, and gives the reason if this node cannot go on in it.
    pub fn observe(
        &mut self,
        config: &ControlConfig,
        image: &Image,
        out: &mut Outbox,
    ) -> Result<(), String> {
        check_cluster(config, self.newest_format, image)?;
        let node = config.node;
        match (self.epoch, image.broker(node)) {
            (None, Some(broker)) if broker.incarnation == config.incarnation => {
                (self.epoch, self.obstacle) = (Some(broker.epoch), None);
                tracing::info!(%node, epoch = %broker.epoch, "joined the cluster");
                out.tell_node(ToNode::Registered(broker.epoch));
                Ok(())
            }
            (Some(_), Some(broker)) if broker.incarnation != config.incarnation => Err(format!(
                "another process, at {}, has registered as node {node}: give each its own id",
                broker.peer_address
            )),
            (Some(_), None) => Err(format!(
                "node {node} was removed from the cluster: start it again to rejoin"
            )),
            _ => Ok(()),
        }
    }

    pub fn handle_progress(&mut self, applied: MetadataIndex) {
        (self.applied, self.probed) = (applied, None);
    }

    /// Notes a probe. Gives this run's epoch if the data thread has been silent for a session.
    pub fn probe(&mut self, now: Moment, config: &ControlConfig) -> Option<BrokerEpoch> {
        let settings = &config.settings;
        let silence = now - *self.probed.get_or_insert(now) + settings.broker_heartbeat_interval;
        self.epoch
            .filter(|_| silence >= settings.broker_session_timeout)
    }

    /// The whole process was paused, so the data thread is not to blame.
    pub fn be_patient(&mut self) {
        self.probed = None;
    }

    pub fn handle_wait(&mut self, reason: String) {
        if self.obstacle.as_ref() != Some(&reason) {
            tracing::warn!("waiting for the controller's consent: {reason}");
            self.obstacle = Some(reason);
        }
    }

    /// What to tell the controller when the data thread has shown that it is alive.
    pub fn report(
        &self,
        config: &ControlConfig,
        image: &Image,
        oldest_call: u64,
        stop: Option<Stop>,
    ) -> Message {
        let Some(epoch) = self.epoch else {
            return Message::Register(Box::new(registration(config, self.newest_format, image)));
        };
        Message::Heartbeat(Heartbeat {
            epoch,
            applied: self.applied,
            oldest_call,
            stop,
        })
    }

    pub fn readiness(&self, config: &ControlConfig, image: &Image) -> Result<(), NotReady> {
        let Some(broker) = self.broker(config, image) else {
            let reason = self
                .obstacle
                .as_deref()
                .unwrap_or("it has not answered yet");
            return Err(NotReady::Unregistered(reason.to_owned()));
        };
        if broker.fenced {
            return Err(NotReady::Fenced);
        }
        // An offline partition has nobody to catch up with, and must not hold up a repair.
        let mut behind = image.partitions().filter(|(.., partition)| {
            partition.leader.is_some()
                && partition.replicas.contains(&broker.id)
                && !partition.isr.contains(&broker.id)
                && !partition.adding.contains(&broker.id)
        });
        match behind.next() {
            None => Ok(()),
            Some((id, topic, _)) => Err(NotReady::OutOfSync {
                count: 1 + behind.count(),
                first: format!("{}-{}", topic.name, id.index),
            }),
        }
    }
}

fn check_cluster(
    config: &ControlConfig,
    newest: FormatVersion,
    image: &Image,
) -> Result<(), String> {
    if let Some(id) = image.cluster_id().filter(|id| *id != config.cluster_id) {
        let ours = config.cluster_id;
        return Err(format!(
            "the metadata is of cluster {id}, but this data directory belongs to {ours}"
        ));
    }
    if image.format() > newest {
        return Err(format!(
            "the cluster's format is {}, and this release reads up to {}: run a newer release",
            image.format(),
            newest
        ));
    }
    Ok(())
}

fn registration(config: &ControlConfig, newest: FormatVersion, image: &Image) -> Registration {
    let broker = Broker {
        id: config.node,
        epoch: image.next_broker_epoch(),
        incarnation: config.incarnation,
        disk: config.disk,
        rack: config.settings.rack.clone(),
        listeners: config.listeners.clone(),
        peer_address: config.peer_address.clone(),
        roles: config.roles,
        newest_format: newest,
        fenced: true,
        stopping: false,
    };
    Registration {
        broker,
        replaces: image.broker(config.node).map(|earlier| earlier.epoch),
        damaged: config.damaged,
    }
}
