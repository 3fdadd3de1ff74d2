//! One turn after another: wait, read, let the node run, send, and start the disk's work.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use mio::{Events, Poll};
use ottla_log::Job;
use ottla_wire::{Moment, Now};

use crate::balance::{self, Load};
use crate::hub::{Hub, Order};
use crate::mailbox::{MAILBOX, Mail, Mailbox};
use crate::sockets::{ClientMemory, Party, Socket, Sockets};
use crate::workers::{self, Workers};
use crate::{Clock, Command, Stream};

/// The most that one socket is read in a turn, so that a fast sender can't starve the rest.
const READ_BUDGET: usize = 1 << 20;
/// Reading ends for the turn after this long, since the node's heartbeats wait for the next one.
const TURN_TIME: Duration = Duration::from_millis(100);
/// The time that one request may spend on compressed batches.
const UNPACK_TIME: Duration = Duration::from_millis(500);

/// A thread and its share of the connections.
pub(crate) struct Shard<'a, 'h> {
    index: usize,
    poll: Poll,
    sockets: Sockets<'a>,
    hub: &'a Mutex<Hub<'h>>,
    mailboxes: &'a [Arc<Mailbox>],
    workers: Arc<Workers>,
    clock: Clock,
    orders: VecDeque<Order>,
    syncs: Vec<Job>,
    /// The node has had input from this shard since the shard last finished a turn.
    has_input: bool,
    deadline: Option<Moment>,
    window_start: Moment,
    /// The time in this window that it has worked, and has held the lock.
    busy: Duration,
    held: Duration,
}

impl<'a, 'h> Shard<'a, 'h> {
    pub fn new(
        index: usize,
        poll: Poll,
        hub: &'a Mutex<Hub<'h>>,
        memory: &'a ClientMemory,
        mailboxes: &'a [Arc<Mailbox>],
        clock: Clock,
    ) -> Self {
        let workers = hub.lock().expect(POISONED).workers.clone();
        Self {
            index,
            poll,
            sockets: Sockets::new(memory),
            hub,
            mailboxes,
            workers,
            clock,
            orders: VecDeque::new(),
            syncs: Vec::new(),
            has_input: true,
            deadline: None,
            window_start: clock.now().moment,
            busy: Duration::ZERO,
            held: Duration::ZERO,
        }
    }

    /// Returns once the node has stopped.
    pub fn run(mut self) -> io::Result<()> {
        let (mut events, mut mail) = (Events::with_capacity(1024), Vec::new());
        loop {
            match self.poll.poll(&mut events, self.timeout()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            let began = self.clock.now().moment;
            for event in &events {
                match event.token() {
                    MAILBOX => self.mailboxes[self.index].collect(&mut mail),
                    _ => self.sockets.handle_event(event),
                }
            }
            mail.drain(..).for_each(|item| self.handle_mail(item));
            for _ in 0..self.sockets.ready_count() {
                if let Some(party) = self.sockets.next_ready() {
                    self.read(began, party);
                }
                if self.is_late(began) {
                    break;
                }
            }
            if self.finish_turn(began) {
                return Ok(());
            }
            self.keep_time(began);
            // After the flush, so that followers sync while we do.
            while let Some(job) = self.syncs.pop() {
                let (done, took) = workers::run(job);
                self.handle_mail(Mail::Disk(done, took));
            }
        }
    }

    fn timeout(&self) -> Option<Duration> {
        if self.has_input || self.sockets.ready_count() > 0 {
            return Some(Duration::ZERO);
        }
        let deadlines = [self.deadline, self.sockets.next_deadline()];
        Some(deadlines.into_iter().flatten().min()? - self.clock.now().moment)
    }

    /// Acts under the lock, and then does all that the node has for this shard.
    fn with_hub<T>(&mut self, act: impl FnOnce(&mut Hub<'h>, Now) -> T) -> T {
        let result = self.visit(act);
        while let Some(order) = self.orders.pop_front() {
            self.obey(order);
        }
        result
    }

    /// The clock is read under the lock, so that the node's time never runs backward.
    fn visit<T>(&mut self, act: impl FnOnce(&mut Hub<'h>, Now) -> T) -> T {
        let mut hub = self.hub.lock().expect(POISONED);
        let now = self.clock.now();
        hub.desks[self.index].is_awake = true;
        self.has_input = true;
        let result = act(&mut hub, now);
        hub.dispatch(self.index);
        self.orders.append(&mut hub.desks[self.index].orders);
        let to_wake = std::mem::take(&mut hub.to_wake);
        self.held += self.clock.instant(now.moment).elapsed();
        drop(hub);
        let mailboxes = self.mailboxes.iter().enumerate();
        let sleepers = mailboxes.filter(|(index, _)| to_wake >> index & 1 == 1);
        sleepers.for_each(|(_, mailbox)| mailbox.wake());
        result
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Adopt(socket) => self.adopt(socket.party(), Ok(*socket)),
            Order::Send(party, frame) => self.sockets.send(party, frame),
            Order::Resume(party) => self.sockets.resume(party),
            Order::Close(party) => self.sockets.remove(party),
            Order::Validate(validation) => {
                let began = Instant::now();
                let validated = validation.run_while(|| began.elapsed() < UNPACK_TIME);
                self.visit(|hub, now| hub.node.handle_validated(now, validated));
            }
            Order::Sync(job) => self.syncs.push(job),
            Order::Submit(job) => self.workers.submit(job, self.mailboxes[self.index].clone()),
        }
    }

    fn handle_mail(&mut self, mail: Mail) {
        match mail {
            Mail::Disk(done, took) => self.with_hub(|hub, now| hub.handle_done(now, done, took)),
            Mail::Command(Command::Control(message)) => {
                self.with_hub(|hub, now| hub.node.handle_control(now, message));
            }
            Mail::Command(Command::Stop) => self.with_hub(|hub, now| hub.node.stop(now)),
            Mail::Command(Command::Client {
                listener,
                authentication,
                stream,
            }) => {
                if let Ok(remote) = stream.tcp.peer_addr() {
                    let (entrance, remote) =
                        ((listener, authentication), remote.ip().to_canonical());
                    self.connect(stream, |hub, now| hub.connect_client(now, entrance, remote));
                }
            }
            Mail::Command(Command::Peer { node, stream }) => {
                self.connect(stream, |hub, now| hub.connect_peer(now, node));
            }
        }
    }

    /// The socket is in place before any order about it, such as to close it, is obeyed.
    fn connect(&mut self, stream: Stream, announce: impl FnOnce(&mut Hub<'h>, Now) -> Party) {
        let party = self.visit(announce);
        self.adopt(party, Socket::new(party, stream));
        self.with_hub(|_, _| ());
    }

    fn adopt(&mut self, party: Party, socket: io::Result<Socket>) {
        if let Err(error) = socket.and_then(|it| self.sockets.insert(it, self.poll.registry())) {
            tracing::warn!(%error, "could not take a connection");
            self.sockets.remove(party);
            self.visit(|hub, now| hub.handle_broken(now, party));
        }
    }

    fn read(&mut self, now: Moment, party: Party) {
        let (began, mut budget) = (Instant::now(), READ_BUDGET);
        // No order may be obeyed between a refusal and the end of reading, or a `Resume` is lost.
        while let Some(limit) = self.frame_limit(party) {
            match self.sockets.next_frame(now, party, limit, &mut budget) {
                Ok(Some(frame)) => self.with_hub(|hub, now| hub.handle_frame(now, party, frame)),
                Ok(None) => break,
                Err(error) => return self.handle_broken(party, &error),
            }
            if matches!(party, Party::Client(_)) && self.is_late(now) {
                budget = 0;
                break;
            }
        }
        self.sockets.finish_reading(party, budget, began.elapsed());
    }

    fn is_late(&self, turn_began: Moment) -> bool {
        self.clock.instant(turn_began).elapsed() > TURN_TIME
    }

    fn frame_limit(&self, party: Party) -> Option<usize> {
        self.hub.lock().expect(POISONED).frame_limit(party)
    }

    fn handle_broken(&mut self, party: Party, error: &io::Error) {
        match party {
            Party::Client(_) if error.kind() != io::ErrorKind::InvalidData => {}
            Party::Client(_) => tracing::info!(cause = %error, "closing a connection"),
            Party::Peer(peer, _) => {
                tracing::debug!(%peer, cause = %error, "a replication link ended")
            }
        }
        self.sockets.remove(party);
        self.with_hub(|hub, now| hub.handle_broken(now, party));
    }

    /// Says whether the node has stopped.
    fn finish_turn(&mut self, now: Moment) -> bool {
        let me = self.index;
        let (deadline, is_behind, has_stopped) = self.visit(|hub, now| {
            let deadline = hub.finish_turn(now, me);
            let is_behind = !hub.node.has_room_to_produce();
            (deadline, is_behind, hub.outcome.is_some())
        });
        (self.deadline, self.has_input) = (deadline, false);
        while let Some(order) = self.orders.pop_front() {
            self.obey(order);
        }
        let mut broken = self.sockets.flush();
        broken.extend(self.sockets.police(now, is_behind));
        for (party, error) in broken {
            self.handle_broken(party, &error);
        }
        for party in self.sockets.grant_room(now) {
            self.with_hub(|hub, _| hub.route(Order::Resume(party)));
        }
        has_stopped
    }

    /// Counts the turn. At the end of a window it reports the load, and may give some away.
    fn keep_time(&mut self, began: Moment) {
        let now = self.clock.now().moment;
        self.busy += now - began;
        if now - self.window_start < balance::WINDOW {
            return;
        }
        let window = now - std::mem::replace(&mut self.window_start, now);
        let (busy, held) = (
            std::mem::take(&mut self.busy),
            std::mem::take(&mut self.held),
        );
        let (me, mine) = (self.index, busy.div_duration_f64(window));
        let shift = self.with_hub(|hub, _| {
            hub.held_seconds.inc_by(held.as_secs_f64());
            hub.desks[me].busy_seconds.inc_by(busy.as_secs_f64());
            hub.desks[me].load = Load {
                busy: mine,
                measured: now,
            };
            let loads: Vec<_> = hub.desks.iter().map(|it| it.load.at(now)).collect();
            let shift = balance::plan(me, &loads)?;
            // At once, or every other shard would pick the same one.
            let busy = loads[shift.to] + mine * shift.part;
            hub.desks[shift.to].load = Load {
                busy,
                measured: now,
            };
            Some(shift)
        });
        if self.mailboxes.len() > 1 {
            self.give_away(shift);
        }
    }

    fn give_away(&mut self, shift: Option<balance::Shift>) {
        let work = self.sockets.take_work();
        let Some(shift) = shift else {
            return work.for_each(drop);
        };
        let chosen = balance::choose(work.collect(), shift.part).into_iter();
        let sockets = chosen.filter_map(|party| self.sockets.give_up(party, self.poll.registry()));
        let (me, sockets) = (self.index, sockets.collect::<Vec<_>>());
        if !sockets.is_empty() {
            tracing::debug!(
                from = me,
                to = shift.to,
                count = sockets.len(),
                "moving connections"
            );
            self.with_hub(|hub, _| hub.hand_over(me, shift.to, sockets));
        }
    }
}

const POISONED: &str = "no other shard has panicked";

/// However a shard ends, the others must not serve on without it.
impl Drop for Shard<'_, '_> {
    fn drop(&mut self) {
        let mut hub = self.hub.lock().unwrap_or_else(PoisonError::into_inner);
        hub.end(Err("a data thread ended".into()));
        self.mailboxes.iter().for_each(|mailbox| mailbox.wake());
    }
}
