//! One turn after another: wait, read, let the node run, send, and start the disk's work.

use std::io;
use std::time::Duration;

use mio::{Events, Poll, Token};
use ottla_log::{Job, JobKind};
use ottla_node::{Node, NodeConfig, Output, duration_histogram};
use ottla_wire::Now;
use prometheus::Histogram;

use crate::handle::Mail;
use crate::sockets::{Party, Sockets};
use crate::workers::{self, Workers};
use crate::{Clock, Command, Event, Handle};

pub(crate) const MAILBOX: Token = Token(usize::MAX);

/// The most that one socket is read in a turn, so that a fast sender can't starve the rest.
const READ_BUDGET: usize = 1 << 20;
/// Above the largest batch that a topic can be set to take.
const PEER_FRAME_LIMIT: usize = i32::MAX as usize;

/// Handing a sync to another thread and back costs more CPU than a small write to a quick disk, and
/// about as much time. Such a sync is therefore made on this thread, while the disk stays quick.
const INLINE_BYTES: usize = 128 << 10;
const INLINE_SYNC_TIME: Duration = Duration::from_millis(1);

pub(crate) struct EventLoop<'a> {
    node: Node,
    poll: Poll,
    sockets: Sockets,
    mailbox: Handle,
    workers: Workers,
    clock: Clock,
    events: &'a mut dyn FnMut(Event),
    syncs: Histogram,
    /// A moving average over small commits.
    sync_time: Duration,
    inline_jobs: Vec<Job>,
    /// The node has had input since its last turn.
    has_input: bool,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        config: NodeConfig,
        store: ottla_log::Store,
        poll: Poll,
        mailbox: Handle,
        clock: Clock,
        events: &'a mut dyn FnMut(Event),
    ) -> io::Result<Self> {
        let (name, help) = (
            "ottla_journal_sync_duration_seconds",
            "Time to write and sync one round of appends.",
        );
        let syncs =
            duration_histogram(&config.metrics, name, help, &[]).with_label_values::<&str>(&[]);
        Ok(Self {
            node: Node::new(config, store, clock.now()),
            poll,
            sockets: Sockets::new(),
            workers: Workers::start(&mailbox)?,
            mailbox,
            clock,
            events,
            syncs,
            sync_time: Duration::ZERO,
            inline_jobs: Vec::new(),
            has_input: true,
        })
    }

    /// Returns how the node stopped.
    pub fn run(mut self) -> io::Result<Result<(), String>> {
        let (mut events, mut mail) = (Events::with_capacity(1024), Vec::new());
        loop {
            match self.poll.poll(&mut events, self.timeout()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            let now = self.clock.now();
            for event in &events {
                match event.token() {
                    MAILBOX => self.mailbox.collect(&mut mail),
                    _ => self.sockets.handle_event(event),
                }
            }
            mail.drain(..).for_each(|item| self.handle_mail(now, item));
            for _ in 0..self.sockets.ready_count() {
                if let Some(party) = self.sockets.next_ready()
                    && let Err(error) = self.read(now, party)
                {
                    self.handle_broken(now, party, &error);
                }
            }
            if let Some(outcome) = self.finish_turn(now) {
                return Ok(outcome);
            }
            self.run_inline_jobs();
        }
    }

    fn timeout(&self) -> Option<Duration> {
        if self.has_input || self.sockets.ready_count() > 0 {
            return Some(Duration::ZERO);
        }
        Some(self.node.next_deadline()? - self.clock.now().moment)
    }

    fn handle_mail(&mut self, now: Now, mail: Mail) {
        let (party, stream) = match mail {
            Mail::Disk(done, took) => return self.handle_done(now, done, took),
            Mail::Command(Command::Control(message)) => {
                return self.node.handle_control(now, message);
            }
            Mail::Command(Command::Stop) => return self.node.stop(now),
            Mail::Command(Command::Client {
                listener,
                authentication,
                stream,
            }) => {
                let Ok(remote) = stream.tcp.peer_addr() else {
                    return;
                };
                let id = self
                    .node
                    .handle_connect(now, listener, remote.ip().to_canonical());
                self.node.handle_authentication(id, authentication);
                (Party::Client(id), stream)
            }
            Mail::Command(Command::Peer { node, stream }) => {
                self.node.handle_peer_up(now, node);
                (Party::Peer(node), stream)
            }
        };
        if let Err(error) = self.sockets.insert(party, stream, self.poll.registry()) {
            tracing::warn!(%error, "could not take a connection");
            self.handle_broken(now, party, &error);
        }
    }

    fn handle_done(&mut self, now: Now, done: ottla_log::Done, took: Duration) {
        if let JobKind::Commit { bytes } = done.kind() {
            self.syncs.observe(took.as_secs_f64());
            if bytes <= INLINE_BYTES {
                self.sync_time = (self.sync_time * 15 + took) / 16;
            }
        }
        self.node.handle_disk(now, done);
    }

    fn read(&mut self, now: Now, party: Party) -> io::Result<()> {
        let mut budget = READ_BUDGET;
        match party {
            Party::Client(id) => {
                while self.node.accepts_requests(id)
                    && let limit = self.node.frame_limit(id)
                    && let Some(frame) =
                        self.sockets
                            .next_frame(now.moment, party, limit, &mut budget)?
                {
                    self.node.handle_request(now, id, frame);
                }
            }
            Party::Peer(node) => {
                while let Some(frame) =
                    self.sockets
                        .next_frame(now.moment, party, PEER_FRAME_LIMIT, &mut budget)?
                {
                    self.node.handle_peer_frame(now, node, frame.freeze());
                }
            }
        }
        Ok(())
    }

    fn handle_broken(&mut self, now: Now, party: Party, error: &io::Error) {
        self.sockets.remove(party);
        self.has_input = true;
        match party {
            Party::Client(id) => {
                if error.kind() == io::ErrorKind::InvalidData {
                    tracing::info!(cause = %error, "closing a connection");
                }
                self.node.handle_disconnect(id);
            }
            Party::Peer(node) => {
                tracing::debug!(peer = %node, cause = %error, "a replication link ended");
                self.node.handle_peer_down(now, node);
                (self.events)(Event::PeerClosed(node));
            }
        }
    }

    fn finish_turn(&mut self, now: Now) -> Option<Result<(), String>> {
        self.has_input = false;
        self.node.finish_turn(now);
        let mut outcome = None;
        while let Some(output) = self.node.poll_output() {
            match output {
                Output::Reply(id, frame) => self.sockets.send(Party::Client(id), frame),
                Output::Peer(node, frame) => self.sockets.send(Party::Peer(node), frame),
                Output::Resume(id) => self.sockets.resume(Party::Client(id)),
                Output::Close(id) => self.sockets.remove(Party::Client(id)),
                Output::DropPeer(node) => {
                    self.sockets.remove(Party::Peer(node));
                    (self.events)(Event::PeerClosed(node));
                }
                Output::Control(message) => (self.events)(Event::Control(message)),
                Output::Disk(job) if self.runs_inline(&job) => self.inline_jobs.push(job),
                Output::Disk(job) => self.workers.submit(job),
                Output::Stopped(result) => outcome = Some(result),
            }
        }
        let mut broken = self.sockets.flush();
        broken.extend(
            self.sockets
                .police(now.moment, self.node.store().is_backlogged()),
        );
        for (party, error) in broken {
            self.handle_broken(now, party, &error);
        }
        self.sockets.grant_room(now.moment);
        outcome
    }

    fn runs_inline(&self, job: &Job) -> bool {
        matches!(job.kind(), JobKind::Commit { bytes } if bytes <= INLINE_BYTES)
            && self.sync_time <= INLINE_SYNC_TIME
    }

    /// After the flush, so that followers sync while we do.
    fn run_inline_jobs(&mut self) {
        while let Some(job) = self.inline_jobs.pop() {
            let (done, took) = workers::run(job);
            self.handle_done(self.clock.now(), done, took);
            self.has_input = true;
        }
    }
}
