//! Connections that behave as TCP's do: in order and without loss, until they break.
//!
//! A cut path holds packets back, and delivers them when it heals. So a request can arrive long
//! after its sender gave up and sent it again.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::{Buf, Bytes};
use ottla_wire::{Moment, NodeId, Payload};

use crate::agenda::{Agenda, Event, TaskId};
use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Node(NodeId),
    Client(TaskId),
}

/// An end of a path. All clients are in one place.
pub type Place = Option<NodeId>;

impl Host {
    pub fn place(self) -> Place {
        match self {
            Self::Node(node) => Some(node),
            Self::Client(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Kafka,
    Replication,
    Control,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Socket(usize);

impl Socket {
    /// A number that it shares only with its other end.
    pub fn connection(self) -> usize {
        self.0 / 2
    }

    fn other(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Debug)]
pub enum Packet<F = Bytes> {
    Open,
    Accepted,
    /// Nothing listens on the host.
    Refused,
    Frame(F),
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unanswered,
    Open,
    Closed,
}

struct End {
    host: Host,
    purpose: Purpose,
    state: State,
    /// A frame's file ranges are read only on arrival, as late as `sendfile` may read them.
    incoming: VecDeque<(Moment, Packet<Payload>)>,
}

pub struct Network {
    agenda: Agenda,
    dice: Dice,
    ends: Vec<End>,
    cut_until: BTreeMap<(Place, Place), Moment>,
    /// Of ten thousand packets, how many take up to seconds.
    pub stragglers: u32,
}

impl Network {
    pub fn new(agenda: &Agenda, dice: &Dice) -> Self {
        Self {
            agenda: agenda.clone(),
            dice: dice.clone(),
            ends: Vec::new(),
            cut_until: BTreeMap::new(),
            stragglers: 0,
        }
    }

    pub fn host(&self, socket: Socket) -> Host {
        self.ends[socket.0].host
    }

    pub fn remote(&self, socket: Socket) -> Host {
        self.host(socket.other())
    }

    pub fn purpose(&self, socket: Socket) -> Purpose {
        self.ends[socket.0].purpose
    }

    pub fn dial(&mut self, from: Host, to: NodeId, purpose: Purpose) -> Socket {
        let socket = Socket(self.ends.len());
        for (host, state) in [(from, State::Open), (Host::Node(to), State::Unanswered)] {
            self.ends.push(End {
                host,
                purpose,
                state,
                incoming: VecDeque::new(),
            });
        }
        self.transmit(socket.other(), Packet::Open);
        socket
    }

    pub fn accept(&mut self, socket: Socket) {
        self.ends[socket.0].state = State::Open;
        self.transmit(socket.other(), Packet::Accepted);
    }

    pub fn refuse(&mut self, socket: Socket) {
        self.ends[socket.0].state = State::Closed;
        self.transmit(socket.other(), Packet::Refused);
    }

    pub fn send(&mut self, socket: Socket, frame: Payload) {
        if self.ends[socket.0].state == State::Open {
            self.transmit(socket.other(), Packet::Frame(frame));
        }
    }

    /// Sends a last frame that something on the way holds up, and closes.
    pub fn send_late(&mut self, socket: Socket, frame: Payload, delay: Duration) {
        if self.ends[socket.0].state == State::Open {
            self.transmit_in(delay, socket.other(), Packet::Frame(frame));
        }
        self.close(socket);
    }

    pub fn close(&mut self, socket: Socket) {
        if std::mem::replace(&mut self.ends[socket.0].state, State::Closed) == State::Open {
            self.transmit(socket.other(), Packet::Closed);
        }
    }

    /// The next packet that has arrived. Kafka and replication frames lose their length prefix.
    pub fn receive(&mut self, socket: Socket) -> Option<Packet> {
        let now = self.agenda.now();
        let healed = self.heals_at(self.remote(socket).place(), self.host(socket).place());
        loop {
            let end = &mut self.ends[socket.0];
            let (due, _) = end.incoming.front_mut().filter(|(due, _)| *due <= now)?;
            if healed > now {
                *due = healed + self.dice.skewed_millis(200);
                self.agenda.add(*due, Event::Arrival(socket));
                return None;
            }
            let (_, packet) = end.incoming.pop_front()?;
            if end.state != State::Closed {
                return Some(self.deliver(socket, packet));
            } else if matches!(packet, Packet::Frame(_)) {
                self.transmit(socket.other(), Packet::Closed);
            }
        }
    }

    fn deliver(&mut self, socket: Socket, packet: Packet<Payload>) -> Packet {
        let delivered = match packet {
            Packet::Open => Packet::Open,
            Packet::Accepted => Packet::Accepted,
            Packet::Refused => Packet::Refused,
            Packet::Closed => Packet::Closed,
            Packet::Frame(frame) => match frame.to_bytes() {
                Ok(bytes) => Packet::Frame(self.unframe(socket, bytes)),
                // The sender died before its file had been read.
                Err(_) => Packet::Closed,
            },
        };
        if matches!(delivered, Packet::Refused | Packet::Closed) {
            self.close(socket);
        }
        delivered
    }

    fn unframe(&self, socket: Socket, mut frame: Bytes) -> Bytes {
        self.agenda.trace(crc_fast::crc32_iscsi(&frame));
        if self.purpose(socket) != Purpose::Control {
            assert_eq!(
                frame.get_u32() as usize,
                frame.len(),
                "a frame's length prefix is wrong"
            );
        }
        frame
    }

    fn transmit(&mut self, to: Socket, packet: Packet<Payload>) {
        let latency = match self.dice.range(0..10_000) < self.stragglers {
            true => self.dice.millis(0, 3000),
            false => Duration::from_micros(self.dice.range(50..1500)),
        };
        self.transmit_in(latency, to, packet);
    }

    fn transmit_in(&mut self, latency: Duration, to: Socket, packet: Packet<Payload>) {
        let incoming = &mut self.ends[to.0].incoming;
        let behind = incoming.back().map_or(Moment(0), |(due, _)| *due);
        let due = behind.max(self.agenda.now() + latency);
        incoming.push_back((due, packet));
        self.agenda.add(due, Event::Arrival(to));
    }

    fn heals_at(&self, from: Place, to: Place) -> Moment {
        self.cut_until.get(&(from, to)).copied().unwrap_or_default()
    }

    /// Whether packets pass both ways.
    pub fn joins(&self, a: NodeId, b: NodeId) -> bool {
        self.heals_at(Some(a), Some(b))
            .max(self.heals_at(Some(b), Some(a)))
            <= self.agenda.now()
    }

    /// Stops packets in one direction.
    pub fn cut(&mut self, from: Place, to: Place, length: Duration) {
        let until = self.heals_at(from, to).max(self.agenda.now() + length);
        self.cut_until.insert((from, to), until);
    }

    /// Breaks a connection. One end hears at once, and the other after some of what was on its way.
    pub fn reset_any(&mut self) {
        let open = self.open_sockets(|_| true);
        if open.is_empty() {
            return;
        }
        let socket = self.dice.pick(&open);
        self.ends[socket.0].incoming.clear();
        self.transmit(socket, Packet::Closed);
        let incoming = &mut self.ends[socket.other().0].incoming;
        incoming.truncate(self.dice.range(0..=incoming.len()));
        self.transmit(socket.other(), Packet::Closed);
    }

    /// The node's process is gone. Its kernel tells the other ends, unless that is gone too.
    pub fn abandon(&mut self, node: NodeId, silently: bool) {
        for socket in self.open_sockets(|end| end.host == Host::Node(node)) {
            if silently {
                self.ends[socket.0].state = State::Closed;
            } else {
                self.close(socket);
            }
        }
    }

    fn open_sockets(&self, wanted: impl Fn(&End) -> bool) -> Vec<Socket> {
        let ends = self.ends.iter().enumerate();
        let open = ends.filter(|(_, end)| end.state == State::Open && wanted(end));
        open.map(|(index, _)| Socket(index)).collect()
    }
}
