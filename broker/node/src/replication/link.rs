//! This broker's end of its one connection to a peer: batching, flow control and keep-alive.

use std::collections::VecDeque;
use std::time::Duration;

use ottla_wire::{FrameWriter, Moment, PartitionId, Payload};

use super::message::{Follow, Message};

/// The most bytes that a peer has been sent and has not yet taken in.
const WINDOW: u64 = 8 << 20;
/// Replicas that no write waits for get only this much of the window, to yield to live traffic.
const CATCH_UP_WINDOW: u64 = 2 << 20;
const CREDIT_STEP: u64 = 512 << 10;
/// A frame is handled only once it is whole, so a long one would delay its first message.
const FRAME_BYTES: usize = 256 << 10;
const MAX_READS: usize = 4;
const PING_AFTER: Duration = Duration::from_secs(1);
const SILENCE_LIMIT: Duration = Duration::from_secs(5);

/// How much it matters that a follower which is behind gets its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Writes wait for it.
    InSync,
    CatchingUp,
    /// It is being added by a reassignment, which is throttled.
    Moving,
}

#[derive(Default)]
pub(super) struct Link {
    open: FrameWriter,
    sealed: VecDeque<Payload>,
    in_flight: u64,
    /// Bytes received for which the peer has had no credit yet.
    owed: u64,
    last_heard: Moment,
    last_sent: Moment,
    /// Partitions for which the peer is behind this leader, in turn, by urgency.
    behind: [VecDeque<PartitionId>; 3],
    /// Reads from disk under way for this peer.
    pub reads: usize,
    /// Requests from a peer that is ahead in the metadata.
    pub early: Vec<Follow>,
}

impl Link {
    pub fn new(now: Moment) -> Self {
        Self {
            last_heard: now,
            last_sent: now,
            ..Self::default()
        }
    }

    pub fn send(&mut self, message: Message<Payload>) {
        let before = self.open.len();
        message.encode(&mut self.open);
        self.in_flight += (self.open.len() - before) as u64;
        if self.open.len() >= FRAME_BYTES {
            self.sealed
                .push_back(std::mem::take(&mut self.open).finish());
        }
    }

    /// The next frame for the socket.
    pub fn poll_frame(&mut self, now: Moment) -> Option<Payload> {
        let open = &mut self.open;
        let frame = (self.sealed.pop_front())
            .or_else(|| (!open.is_empty()).then(|| std::mem::take(open).finish()))?;
        self.last_sent = now;
        Some(frame)
    }

    pub fn received(&mut self, now: Moment, bytes: usize) {
        self.last_heard = now;
        self.owed += bytes as u64;
    }

    pub fn credited(&mut self, bytes: u64) {
        self.in_flight = self.in_flight.saturating_sub(bytes);
    }

    /// Lets the peer send more. Not calling this is how a slow disk pushes back.
    pub fn give_credit(&mut self) {
        if self.owed >= CREDIT_STEP {
            let owed = std::mem::take(&mut self.owed);
            self.send(Message::Credit(owed));
        }
    }

    pub fn has_room(&self, urgency: Urgency) -> bool {
        self.in_flight
            < if urgency == Urgency::InSync {
                WINDOW
            } else {
                CATCH_UP_WINDOW
            }
    }

    pub fn enqueue(&mut self, partition: PartitionId, urgency: Urgency) {
        self.behind[urgency as usize].push_back(partition);
    }

    /// Whether a partition of that urgency is waiting, and could be served now.
    pub fn can_serve(&self, urgency: Urgency) -> bool {
        // Replicas that writes wait for never queue behind the reads of those that are far behind.
        let max_reads = if urgency == Urgency::InSync {
            MAX_READS
        } else {
            MAX_READS / 2
        };
        !self.behind[urgency as usize].is_empty()
            && self.has_room(urgency)
            && self.reads < max_reads
    }

    pub fn next_behind(&mut self, urgency: Urgency) -> Option<PartitionId> {
        self.can_serve(urgency)
            .then(|| self.behind[urgency as usize].pop_front())?
    }

    /// Pings a quiet link, and says whether the peer has been heard lately. A peer that lost power
    /// or its route never closes the connection.
    pub fn keep_alive(&mut self, now: Moment) -> bool {
        if now - self.last_sent >= PING_AFTER {
            self.send(Message::Ping);
        }
        now - self.last_heard < SILENCE_LIMIT
    }
}
