//! Drives a `Node` as the reactor does, and keeps its replication links as the server does.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;

use bytes::Bytes;
use ottla_log::Done;
use ottla_metadata::{FromNode, ToNode};
use ottla_node::{ConnId, Node, Output};
use ottla_wire::{Moment, NodeId, Now};

use super::drive::Drive;
use super::link::Link;
use super::shards::{Order, Shards};
use crate::dice::Dice;
use crate::network::{Host, Network, Packet, Purpose, Socket};

pub const LISTENER: &str = "plain";

pub enum DataInput {
    Packet(Socket, Packet),
    Control(ToNode),
    Disk(Done),
    Stop,
}

#[derive(Default)]
pub struct Turn {
    pub to_control: Vec<FromNode>,
    pub stopped: Option<Result<(), String>>,
}

struct Client {
    id: ConnId,
    /// Frames that the node is not ready for.
    unread: VecDeque<Bytes>,
}

pub struct DataThread {
    id: NodeId,
    dice: Dice,
    pub node: Node,
    pub inbox: VecDeque<DataInput>,
    pub shards: Shards,
    clients: BTreeMap<Socket, Client>,
    /// The lower id dials, so a link to a lower id is here only while it is up.
    links: BTreeMap<NodeId, Link>,
}

impl DataThread {
    pub fn new(id: NodeId, node: Node, shards: usize, dice: &Dice) -> Self {
        Self {
            id,
            dice: dice.clone(),
            node,
            inbox: VecDeque::new(),
            shards: Shards::new(shards, dice),
            clients: BTreeMap::new(),
            links: BTreeMap::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.links
            .values()
            .filter_map(Link::deadline)
            .chain(self.node.next_deadline())
            .chain(self.shards.next_deadline())
            .min()
    }

    pub fn turn(&mut self, now: Now, network: &mut Network, drive: &mut Drive) -> Turn {
        while let Some(input) = self.inbox.pop_front() {
            match input {
                DataInput::Packet(socket, packet) => match network.remote(socket) {
                    Host::Client(_) => self.handle_client(now, socket, packet),
                    Host::Node(peer) => self.handle_peer(now, (peer, socket), packet, network),
                },
                DataInput::Control(message) => self.node.handle_control(now, message),
                DataInput::Disk(done) => self.node.handle_disk(now, done),
                DataInput::Stop => self.node.stop(now),
            }
        }
        let mut turn = Turn::default();
        while self.flush(now, network, drive, &mut turn) {}
        for peer in self
            .node
            .image()
            .brokers()
            .map(|it| it.id)
            .filter(|peer| *peer > self.id)
        {
            let link = self
                .links
                .entry(peer)
                .or_insert(Link::Down { redial: now.moment });
            link.maintain(now.moment, (self.id, peer, Purpose::Replication), network);
        }
        turn
    }

    /// Ends the node's turn and obeys it. Says whether that gave it more input.
    fn flush(
        &mut self,
        now: Now,
        network: &mut Network,
        drive: &mut Drive,
        turn: &mut Turn,
    ) -> bool {
        self.node.finish_turn(now);
        while let Some(output) = self.node.poll_output() {
            match output {
                Output::Reply(id, frame) => self.route(now, id, |to| Order::Send(to, frame)),
                Output::Resume(id) => self.route(now, id, Order::Resume),
                Output::Close(id) => {
                    self.route(now, id, Order::Close);
                    self.clients.retain(|_, client| client.id != id);
                }
                Output::Validate(validation) => {
                    let socket = self.socket_of(validation.connection());
                    (self.shards).give(now.moment, socket, Order::Validate(validation));
                }
                Output::Peer(peer, frame) => {
                    if let Some(&Link::Up(to)) = self.links.get(&peer) {
                        (self.shards).give(now.moment, Some(to), Order::Send(to, frame));
                    }
                }
                Output::DropPeer(peer) => self.drop_link(now, peer, network),
                Output::Control(message) => turn.to_control.push(message),
                Output::Disk(job) => drive.start(job),
                Output::Stopped(outcome) => turn.stopped = Some(outcome),
            }
        }
        self.obey(now, network)
    }

    fn route(&mut self, now: Now, id: ConnId, order: impl FnOnce(Socket) -> Order) {
        if let Some(socket) = self.socket_of(id) {
            self.shards.give(now.moment, Some(socket), order(socket));
        }
    }

    /// Runs the shards that are awake. Says whether they gave the node more input.
    fn obey(&mut self, now: Now, network: &mut Network) -> bool {
        let mut has_input = false;
        while let Some(order) = self.shards.next_order(now.moment) {
            has_input |= matches!(order, Order::Resume(_) | Order::Validate(_));
            match order {
                Order::Send(socket, frame) => network.send(socket, frame),
                Order::Close(socket) => network.close(socket),
                Order::Resume(socket) => self.read(now, socket),
                Order::Validate(validation) => self.node.handle_validated(now, validation.run()),
            }
        }
        has_input
    }

    fn socket_of(&self, id: ConnId) -> Option<Socket> {
        self.clients
            .iter()
            .find(|(_, client)| client.id == id)
            .map(|(socket, _)| *socket)
    }

    fn handle_client(&mut self, now: Now, socket: Socket, packet: Packet) {
        match (packet, self.clients.get_mut(&socket)) {
            (Packet::Open, _) => {
                let id = self
                    .node
                    .handle_connect(now, LISTENER.into(), Ipv4Addr::LOCALHOST.into());
                self.clients.insert(
                    socket,
                    Client {
                        id,
                        unread: VecDeque::new(),
                    },
                );
            }
            (Packet::Frame(frame), Some(client)) => {
                client.unread.push_back(frame);
                self.read(now, socket);
            }
            (_, Some(client)) => {
                self.node.handle_disconnect(client.id);
                self.clients.remove(&socket);
            }
            (_, None) => {}
        }
    }

    fn read(&mut self, now: Now, socket: Socket) {
        while let Some(client) = self.clients.get_mut(&socket)
            && self.node.accepts_requests(client.id)
            && let Some(frame) = client.unread.pop_front()
        {
            self.node.handle_request(now, client.id, frame.into());
        }
    }

    fn handle_peer(&mut self, now: Now, from: (NodeId, Socket), packet: Packet, net: &mut Network) {
        let (peer, socket) = from;
        let current = self.links.get(&peer).and_then(|link| link.socket());
        match packet {
            Packet::Open => {
                current.into_iter().for_each(|replaced| net.close(replaced));
                self.link_up(now, peer, socket);
            }
            _ if current != Some(socket) => {}
            Packet::Accepted => self.link_up(now, peer, socket),
            Packet::Frame(frame) => self.node.handle_peer_frame(now, peer, frame),
            Packet::Refused | Packet::Closed => {
                self.node.handle_peer_down(now, peer);
                self.drop_link(now, peer, net);
            }
        }
    }

    fn link_up(&mut self, now: Now, peer: NodeId, socket: Socket) {
        tracing::debug!(%peer, "replication link up");
        self.links.insert(peer, Link::Up(socket));
        self.node.handle_peer_up(now, peer);
    }

    fn drop_link(&mut self, now: Now, peer: NodeId, network: &mut Network) {
        if let Some(socket) = self.links.remove(&peer).and_then(Link::socket) {
            network.close(socket);
        }
        if peer > self.id {
            let redial = now.moment + self.dice.millis(5, 400);
            self.links.insert(peer, Link::Down { redial });
        }
    }
}
