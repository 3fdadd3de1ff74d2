//! Drives a `ControlPlane` as the server does.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use ottla_control::{ControlPlane, LinkEvent, Output};
use ottla_metadata::FromNode;
use ottla_wire::{Moment, NodeId, Now};

use super::data_thread::DataInput;
use super::link::Link;
use super::quorum::{Quorum, RaftEvent};
use crate::dice::Dice;
use crate::network::{Network, Packet, Purpose, Socket};

pub enum ControlInput {
    Packet(Socket, Packet),
    Raft(RaftEvent),
    Node(FromNode),
    Stop,
}

/// The way out to one peer. Its messages to us come over a connection that it dials.
struct Peer {
    link: Link,
    /// Messages that wait for a dial, and are lost if it fails.
    queued: Vec<Bytes>,
}

pub struct ControlThread {
    id: NodeId,
    dice: Dice,
    pub plane: ControlPlane,
    pub inbox: VecDeque<ControlInput>,
    peers: BTreeMap<NodeId, Peer>,
}

impl ControlThread {
    pub fn new(id: NodeId, plane: ControlPlane, dice: &Dice) -> Self {
        Self {
            id,
            dice: dice.clone(),
            plane,
            inbox: VecDeque::new(),
            peers: BTreeMap::new(),
        }
    }

    pub fn next_deadline(&self) -> Moment {
        let dials = self.peers.values().filter_map(|peer| peer.link.deadline());
        dials.fold(self.plane.next_deadline(), Moment::min)
    }

    /// Returns what is for the data thread.
    pub fn turn(&mut self, now: Now, network: &mut Network, raft: &mut Quorum) -> Vec<DataInput> {
        while let Some(input) = self.inbox.pop_front() {
            match input {
                ControlInput::Packet(socket, packet) => self.receive(now, socket, packet, network),
                ControlInput::Raft(event) => self.handle_raft(now, event, raft),
                ControlInput::Node(message) => self.plane.handle_node(now, message),
                ControlInput::Stop => self.plane.handle_stop(now),
            }
        }
        if self.plane.next_deadline() <= now.moment {
            self.plane.handle_timeout(now);
        }
        let mut to_data = Vec::new();
        while let Some(output) = self.plane.poll_output() {
            match output {
                Output::Propose(term, entry) => raft.propose(self.id, term, entry),
                Output::Quorum(change) => raft.request(self.id, change),
                Output::Send(to, message) => self.queue(now, to, message),
                Output::Node(message) => to_data.push(DataInput::Control(message)),
                Output::MayExit => to_data.push(DataInput::Stop),
                Output::Fatal(reason) => panic!("node {} gave up: {reason}", self.id),
            }
        }
        for (&to, Peer { link, queued }) in &mut self.peers {
            let was_dialing = link.socket().is_some();
            if link.maintain(now.moment, (self.id, to, Purpose::Control), network) && was_dialing {
                queued.clear();
            }
            if let Link::Up(socket) = *link {
                queued
                    .drain(..)
                    .for_each(|message| network.send(socket, message.into()));
            }
        }
        to_data
    }

    fn queue(&mut self, now: Now, to: NodeId, message: Bytes) {
        let link = Link::Down { redial: now.moment };
        let peer = self.peers.entry(to).or_insert(Peer {
            link,
            queued: Vec::new(),
        });
        let copies = if self.dice.percent(2) { 2 } else { 1 };
        peer.queued.extend(std::iter::repeat_n(message, copies));
    }

    fn handle_raft(&mut self, now: Now, event: RaftEvent, raft: &mut Quorum) {
        match event {
            RaftEvent::Committed(entry) => self.plane.handle_committed(now, &entry),
            RaftEvent::Snapshot(state) => self.plane.handle_snapshot(now, &state),
            RaftEvent::SnapshotWanted(index) => raft.compact(self.id, index, self.plane.snapshot()),
            RaftEvent::Status(status) => self.plane.handle_quorum_status(now, status),
            RaftEvent::Leadership(it) => {
                tracing::debug!(?it);
                self.plane
                    .handle_leadership(now, it.term, it.leader, it.confirmed);
            }
        }
    }

    fn receive(&mut self, now: Now, socket: Socket, packet: Packet, network: &Network) {
        let from = network
            .remote(socket)
            .place()
            .expect("only nodes send control messages");
        if let Packet::Frame(message) = packet {
            return self.plane.handle_message(now, from, &message);
        }
        let Some(peer) = self
            .peers
            .get_mut(&from)
            .filter(|it| it.link.socket() == Some(socket))
        else {
            return;
        };
        let event;
        (event, peer.link) = match packet {
            Packet::Accepted => (LinkEvent::Up, Link::Up(socket)),
            Packet::Refused => {
                peer.queued.clear();
                let redial = now.moment + self.dice.millis(50, 400);
                (LinkEvent::Refused, Link::Down { redial })
            }
            _ => (LinkEvent::Reset, Link::Down { redial: now.moment }),
        };
        self.plane.handle_link(now, from, event);
    }
}
