//! The open connections, and which of them can be read or need flushing.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use mio::event::Event;
use mio::{Interest, Registry, Token};
use ottla_node::ConnId;
use ottla_wire::{Moment, NodeId, Payload};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::channel::{Channel, Stream};
use crate::intake::Intake;

const SCRATCH_BYTES: usize = 64 << 10;
/// A client with this much unsent is not read, so one that never reads costs no more than that and
/// one reply.
const UNSENT_LIMIT: usize = 256 << 10;
/// Above this much memory in replies to all clients, those that have stopped reading are closed.
const ALL_UNSENT_LIMIT: usize = 128 << 20;
const STUCK_ROUNDS: u32 = 3;
const POLICE_INTERVAL: Duration = Duration::from_secs(1);

/// The memory that clients tie up, on all shards together.
#[derive(Default)]
pub(crate) struct ClientMemory {
    intake: Mutex<Intake>,
    /// In replies, as of each shard's last round of policing.
    unsent: AtomicUsize,
}

impl ClientMemory {
    fn intake(&self) -> MutexGuard<'_, Intake> {
        self.intake.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Who is at the other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Party {
    Client(ConnId),
    /// With a number that no other link has, since an old link may outlast the start of a new one.
    Peer(NodeId, u64),
}

/// Where a client's frame of more than one read stands with the [`Intake`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Large {
    None,
    Asked,
    /// It keeps its room until the node is ready for another request.
    Delivered,
}

pub(crate) struct Socket {
    party: Party,
    channel: Channel,
    /// The kernel may hold bytes that we have not read. It says so only once.
    is_readable: bool,
    /// The other end has closed, so a short read does not mean that there is no more to learn.
    is_ending: bool,
    is_writable: bool,
    in_ready: bool,
    in_unsent: bool,
    large: Large,
    /// Rounds of policing since it last took any of what it is being sent.
    stuck_rounds: u32,
    /// Time spent on it since [`Sockets::take_work`].
    work: Duration,
}

impl Socket {
    pub fn new(party: Party, stream: Stream) -> io::Result<Self> {
        Ok(Self {
            party,
            channel: Channel::new(stream)?,
            is_readable: true,
            is_ending: false,
            is_writable: true,
            in_ready: false,
            in_unsent: false,
            large: Large::None,
            stuck_rounds: 0,
            work: Duration::ZERO,
        })
    }

    pub fn party(&self) -> Party {
        self.party
    }

    /// Whether more of the frame under way may be read. If it needs room, this asks for it.
    fn has_room(&mut self, now: Moment, memory: &ClientMemory) -> bool {
        let large = self
            .channel
            .awaited()
            .filter(|bytes| *bytes > SCRATCH_BYTES);
        let (Party::Client(id), Some(bytes)) = (self.party, large) else {
            return true;
        };
        let mut intake = memory.intake();
        if std::mem::replace(&mut self.large, Large::Asked) == Large::None {
            intake.ask(now, id, bytes);
        }
        intake.holds(id)
    }
}

pub(crate) struct Sockets<'a> {
    sockets: Slab<Socket>,
    keys: FxHashMap<Party, usize>,
    /// To be read this turn, and to be flushed at its end.
    ready: VecDeque<Party>,
    unsent: Vec<Party>,
    scratch: Vec<u8>,
    memory: &'a ClientMemory,
    /// This shard's part of the unsent replies in `memory`.
    unsent_memory: usize,
    next_policing: Moment,
}

impl<'a> Sockets<'a> {
    pub fn new(memory: &'a ClientMemory) -> Self {
        Self {
            sockets: Slab::new(),
            keys: FxHashMap::default(),
            ready: VecDeque::new(),
            unsent: Vec::new(),
            scratch: vec![0; SCRATCH_BYTES],
            memory,
            unsent_memory: 0,
            next_policing: Moment::default(),
        }
    }

    /// Takes a new socket, or one that another shard has given up. The poller then reports what it
    /// is ready for, which has it flushed. After an error it has to be removed.
    pub fn insert(&mut self, mut socket: Socket, registry: &Registry) -> io::Result<()> {
        let (party, vacant) = (socket.party, self.sockets.vacant_entry());
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registered = registry.register(&mut socket.channel.tcp, Token(vacant.key()), interest);
        self.keys.insert(party, vacant.key());
        vacant.insert(socket);
        self.resume(party);
        registered
    }

    /// Closes the socket, after one try at sending what it has left.
    pub fn remove(&mut self, party: Party) {
        if let Some(socket) = self.take(party) {
            if let (Party::Client(id), Large::Asked | Large::Delivered) = (party, socket.large) {
                self.memory.intake().release(id);
            }
            socket.channel.close(&mut self.scratch);
        }
    }

    /// Takes the socket out, with all that it has read and has yet to send, for another shard.
    pub fn give_up(&mut self, party: Party, registry: &Registry) -> Option<Socket> {
        registry
            .deregister(&mut self.get(party)?.channel.tcp)
            .ok()?;
        self.take(party)
    }

    fn take(&mut self, party: Party) -> Option<Socket> {
        let mut socket = self.sockets.remove(self.keys.remove(&party)?);
        (socket.in_ready, socket.in_unsent) = (false, false);
        Some(socket)
    }

    /// The time spent on each socket since the last call.
    pub fn take_work(&mut self) -> impl Iterator<Item = (Party, Duration)> {
        let sockets = self.sockets.iter_mut();
        sockets.map(|(_, socket)| (socket.party, std::mem::take(&mut socket.work)))
    }

    fn get(&mut self, party: Party) -> Option<&mut Socket> {
        self.sockets.get_mut(*self.keys.get(&party)?)
    }

    pub fn handle_event(&mut self, event: &Event) {
        let Some(socket) = self.sockets.get_mut(event.token().0) else {
            return;
        };
        let party = socket.party;
        socket.is_ending |= event.is_read_closed() || event.is_error();
        socket.is_readable |= event.is_readable() || socket.is_ending;
        socket.is_writable |= event.is_writable() || event.is_error();
        if socket.channel.unsent() > 0 && !std::mem::replace(&mut socket.in_unsent, true) {
            self.unsent.push(party);
        }
        self.resume(party);
    }

    /// Gives the socket a turn at being read, if it may have anything.
    pub fn resume(&mut self, party: Party) {
        if let Some(socket) = self.get(party)
            && (socket.is_readable
                || socket.channel.has_frame()
                || socket.large == Large::Delivered)
            && !std::mem::replace(&mut socket.in_ready, true)
        {
            self.ready.push_back(party);
        }
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// A socket to read now. [`Self::finish_reading`] must follow.
    pub fn next_ready(&mut self) -> Option<Party> {
        self.ready.pop_front()
    }

    /// A socket that has used up its budget is put back for the next turn.
    pub fn finish_reading(&mut self, party: Party, budget: usize, took: Duration) {
        if let Some(socket) = self.get(party) {
            socket.in_ready = false;
            socket.work += took;
        }
        if budget == 0 {
            self.resume(party);
        }
    }

    /// The next frame of at most `limit` bytes, reading no more than about `budget` to get it.
    pub fn next_frame(
        &mut self,
        now: Moment,
        party: Party,
        limit: usize,
        budget: &mut usize,
    ) -> io::Result<Option<BytesMut>> {
        let Some(socket) = self.keys.get(&party).map(|key| &mut self.sockets[*key]) else {
            return Ok(None);
        };
        if let Party::Client(id) = party {
            if socket.large == Large::Delivered {
                socket.large = Large::None;
                self.memory.intake().release(id);
            }
            if socket.channel.unsent() > UNSENT_LIMIT {
                return Ok(None);
            }
        }
        while !socket.channel.has_frame() && socket.is_readable && *budget > 0 {
            if !socket.has_room(now, self.memory) {
                return Ok(None);
            }
            let received = socket.channel.receive(&mut self.scratch, limit)?;
            socket.is_readable = !received.drained || (socket.is_ending && received.bytes > 0);
            *budget = budget.saturating_sub(received.bytes);
        }
        let frame = socket.channel.next_frame();
        if frame.is_some() && socket.large == Large::Asked {
            socket.large = Large::Delivered;
        }
        Ok(frame)
    }

    /// The clients, of any shard, whose large requests now have room and may be read.
    pub fn grant_room(&self, now: Moment) -> Vec<Party> {
        let mut intake = self.memory.intake();
        std::iter::from_fn(|| intake.grant(now))
            .map(Party::Client)
            .collect()
    }

    /// When [`Self::police`] is due, even if nothing else happens.
    pub fn next_deadline(&self) -> Option<Moment> {
        (!self.sockets.is_empty() || self.unsent_memory > 0).then_some(self.next_policing)
    }

    /// The clients to close because they tie up memory that others need. While the node is behind,
    /// a request that keeps its room is not the client's fault.
    pub fn police(&mut self, now: Moment, is_node_behind: bool) -> Vec<(Party, io::Error)> {
        if now < self.next_policing {
            return Vec::new();
        }
        self.next_policing = now + POLICE_INTERVAL;
        let offence = |party, what| (party, io::Error::new(io::ErrorKind::InvalidData, what));
        let mut offenders: Vec<_> = (self.memory.intake().overdue(now).map(Party::Client))
            .filter(|party| !is_node_behind && self.keys.contains_key(party))
            .map(|party| offence(party, "it sends a large request too slowly"))
            .collect();

        let is_owed = |socket: &&mut Socket| {
            matches!(socket.party, Party::Client(_)) && socket.channel.unsent() > 0
        };
        let owed: Vec<_> = self
            .sockets
            .iter_mut()
            .map(|(_, socket)| socket)
            .filter(is_owed)
            .collect();
        let ours = owed.iter().map(|it| it.channel.unsent_memory()).sum();
        let change = usize::wrapping_sub(ours, std::mem::replace(&mut self.unsent_memory, ours));
        let mut unsent =
            (self.memory.unsent.fetch_add(change, Ordering::Relaxed)).wrapping_add(change);
        for socket in owed {
            socket.stuck_rounds += 1;
            if socket.stuck_rounds > STUCK_ROUNDS && unsent > ALL_UNSENT_LIMIT {
                unsent -= socket.channel.unsent_memory();
                offenders.push(offence(socket.party, "it has stopped reading its replies"));
            }
        }
        offenders
    }

    pub fn send(&mut self, party: Party, payload: Payload) {
        if let Some(socket) = self.get(party) {
            socket.channel.send(payload);
            if !std::mem::replace(&mut socket.in_unsent, true) {
                self.unsent.push(party);
            }
        }
    }

    /// Flushes every socket that has something to send, and returns those that broke.
    pub fn flush(&mut self) -> Vec<(Party, io::Error)> {
        let (mut unsent, mut broken) = (std::mem::take(&mut self.unsent), Vec::new());
        for party in unsent.drain(..) {
            let Some(socket) = self.keys.get(&party).map(|key| &mut self.sockets[*key]) else {
                continue;
            };
            socket.in_unsent = false;
            if !socket.is_writable {
                continue;
            }
            socket.stuck_rounds = 0;
            let was_paused = socket.channel.unsent() > UNSENT_LIMIT;
            let began = Instant::now();
            match socket.channel.flush(&mut self.scratch) {
                Ok(emptied) => socket.is_writable = emptied,
                Err(error) => broken.push((party, error)),
            }
            socket.work += began.elapsed();
            if was_paused {
                self.resume(party);
            }
        }
        self.unsent = unsent;
        broken
    }
}
