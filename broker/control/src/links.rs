//! What this node's own connections say about whether its peers are alive.
//!
//! Every node keeps this, so that one that becomes the controller starts with the evidence.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_metadata::Image;
use ottla_wire::{BrokerEpoch, Moment, NodeId};

/// A message that arrives this soon after a link broke may have left before the peer died.
const IN_FLIGHT: Duration = Duration::from_millis(100);

/// What happened to the control connection that this node dials to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkEvent {
    Up,
    /// It was closed or reset.
    Reset,
    /// Nothing listens at the peer's address.
    Refused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Link {
    #[default]
    Fine,
    Reset(Moment),
    Refused(Moment),
    /// The peer has shown life though we cannot dial it, as behind a Service that has no endpoint
    /// yet. More refusals prove nothing, and acting on them would fence it over and over.
    OneWay,
}

#[derive(Default)]
pub(crate) struct Links {
    links: BTreeMap<NodeId, Link>,
    heard: BTreeMap<NodeId, Moment>,
    epochs: BTreeMap<NodeId, BrokerEpoch>,
}

impl Links {
    pub fn link(&self, peer: NodeId) -> Link {
        self.links.get(&peer).copied().unwrap_or_default()
    }

    /// When the last message came from the peer.
    pub fn heard(&self, peer: NodeId) -> Option<Moment> {
        self.heard.get(&peer).copied()
    }

    pub fn handle_event(&mut self, now: Moment, peer: NodeId, event: LinkEvent) {
        let link = self.links.entry(peer).or_default();
        *link = match (event, *link) {
            (LinkEvent::Up, _) => Link::Fine,
            (LinkEvent::Reset, Link::Fine) => Link::Reset(now),
            (LinkEvent::Refused, Link::Fine | Link::Reset(_)) => Link::Refused(now),
            (_, unchanged) => unchanged,
        };
    }

    pub fn handle_message(&mut self, now: Moment, peer: NodeId) {
        self.heard.insert(peer, now);
        if let Link::Reset(at) | Link::Refused(at) = self.link(peer)
            && now - at > IN_FLIGHT
        {
            self.links.insert(peer, Link::OneWay);
        }
    }

    /// Drops the evidence about any run of a peer that a newer run has replaced.
    pub fn observe(&mut self, image: &Image) {
        for broker in image.brokers() {
            let earlier = self.epochs.insert(broker.id, broker.epoch);
            if earlier != Some(broker.epoch) && self.link(broker.id) != Link::Fine {
                self.links.insert(broker.id, Link::OneWay);
            }
        }
    }
}
