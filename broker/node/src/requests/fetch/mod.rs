//! Fetch: gather committed records until there are enough, or the client's wait is over.

mod reply;
mod session;
mod source;

use bytes::BytesMut;
use kafka_protocol::protocol::StrBytes;
use ottla_log::{Lookup, Read, ReadError, Slice, Ticket};
use ottla_metadata::access::Operation;
use ottla_wire::api::Header;
use ottla_wire::fetch::{self, Bounds, Outcome};
use ottla_wire::{BatchHeader, ErrorCode, Offset, PartitionId, Payload};

pub(crate) use self::session::Fetches;
use self::session::{EntryKey, SessionKey, is_full};
use super::Handled;
use crate::Node;
use crate::clients::RequestId;

const FIRST_VERSION_WITH_IDS: i16 = 13;

/// A fetch under way.
struct Poll {
    pub request: RequestId,
    pub is_woken: bool,
    header: Header,
    rack: StrBytes,
    is_full: bool,
    read_committed: bool,
    /// How many more bytes must be there to read before the answer is due.
    missing: usize,
    /// How many more bytes the reply may hold, less what reads under way may bring.
    room: usize,
    /// Nothing has been read yet, so a batch over the limits may be, or it would block for good.
    may_exceed: bool,
    /// Answer as soon as no read is under way.
    is_due: bool,
    reads: usize,
    answers: Vec<Answer>,
}

struct Answer {
    entry: EntryKey,
    outcome: Outcome,
    /// Where the records gathered so far end.
    next: Offset,
    /// The latest read's upper bound, and the room that was set aside for it.
    asked: (Offset, usize),
    /// A read is under way, or no more records fit.
    is_closed: bool,
}

impl Poll {
    fn is_satisfied(&self) -> bool {
        self.is_due || self.missing == 0
    }

    /// Nothing is worth waiting for once the client has to go elsewhere.
    fn redirect(&mut self, position: usize, outcome: Outcome) {
        self.answers[position].outcome = outcome;
        self.answers[position].is_closed = true;
        self.is_due = true;
    }

    fn take_in(&mut self, position: usize, result: Result<Slice, ReadError>) {
        let answer = &mut self.answers[position];
        let (until, set_aside) = answer.asked;
        let slice = match result {
            Ok(slice) if answer.outcome.error.is_none() => slice,
            Ok(_) => return,
            Err(error) => {
                let outcome = Outcome::error(answer.outcome.index, error.code());
                return self.redirect(position, outcome);
            }
        };
        let bytes = slice.records.len();
        answer.is_closed = slice.next < until;
        self.room = (self.room + set_aside).saturating_sub(bytes);
        self.missing = self.missing.saturating_sub(if answer.is_closed {
            set_aside.max(bytes)
        } else {
            bytes
        });
        // A transaction that began in an earlier slice was listed with it.
        let (from, is_first) = (answer.next, answer.outcome.records.is_empty());
        if let Some(aborted) = &mut answer.outcome.aborted {
            let new = slice
                .aborted
                .into_iter()
                .filter(|new| is_first || new.first >= from);
            aborted.extend(new);
        }
        if is_first {
            answer.outcome.records = slice.records;
        } else {
            slice
                .records
                .into_iter()
                .for_each(|chunk| answer.outcome.records.push(chunk));
        }
        answer.next = slice.next;
    }
}

impl Node {
    pub(super) fn fetch(&mut self, request: RequestId, header: Header, body: BytesMut) -> Handled {
        let asked = fetch::Request::parse(body, header.version)?;
        // A client that gave up on a fetch comes back on a new connection with the same session.
        if let Some(key) = self.requests.fetches.kept(asked.session_id)
            && let Some(abandoned) = self.requests.fetches.session(key).poll.take()
        {
            self.finish_fetch(key, abandoned);
        }
        let (uses_ids, slots) = (
            header.version >= FIRST_VERSION_WITH_IDS,
            self.settings.fetch_session_slots,
        );
        let key = match self
            .requests
            .fetches
            .enter(&asked, uses_ids, slots, self.now.moment)
        {
            Ok(key) => key,
            Err(code) => {
                let reply = fetch::Reply {
                    error: Some(code),
                    ..Default::default()
                };
                self.answer(request, reply.encode(&header));
                return Ok(());
            }
        };
        let room = (asked.max_bytes.max(0) as usize).min(self.settings.fetch_max_bytes);
        let room = room.min(self.fetch_allowance(request.connection));
        let is_empty = self.requests.fetches.session(key).is_empty();
        let poll = Poll {
            request,
            is_woken: false,
            header,
            is_full: is_full(&asked),
            rack: asked.rack,
            read_committed: asked.read_committed,
            missing: (asked.min_bytes.max(0) as usize).min(room.max(1)),
            room,
            may_exceed: true,
            is_due: asked.max_wait_ms <= 0 || is_empty,
            reads: 0,
            answers: Vec::new(),
        };
        self.requests.fetches.polls.insert(request, key);
        if self.gather(key, poll) {
            self.clients.expire_after(request, asked.max_wait_ms);
        }
        Ok(())
    }

    fn take_poll(&mut self, request: RequestId) -> Option<(SessionKey, Poll)> {
        let key = *self.requests.fetches.polls.get(&request)?;
        Some((key, self.requests.fetches.session(key).poll.take()?))
    }

    pub(super) fn step_fetches(&mut self) -> bool {
        let Some(request) = self.requests.fetches.next_woken() else {
            return false;
        };
        if let Some((key, mut poll)) = self.take_poll(request) {
            poll.is_woken = false;
            self.continue_fetch(key, poll);
        }
        true
    }

    pub(super) fn expire_fetch(&mut self, request: RequestId) {
        if let Some((key, mut poll)) = self.take_poll(request) {
            poll.is_due = true;
            self.continue_fetch(key, poll);
        }
    }

    pub(crate) fn handle_fetch_read(&mut self, ticket: Ticket, result: Result<Slice, ReadError>) {
        if let Some((request, position)) = self.requests.fetches.reads.remove(&ticket)
            && let Some((key, mut poll)) = self.take_poll(request)
        {
            poll.reads -= 1;
            poll.take_in(position, result);
            // More may have been committed meanwhile.
            self.requests.fetches.mark(poll.answers[position].entry);
            self.continue_fetch(key, poll);
        }
    }

    /// A fetch that has what it came for starts no more reads, or a busy topic could keep it open.
    fn continue_fetch(&mut self, key: SessionKey, poll: Poll) {
        if poll.is_satisfied() {
            self.finish_or_park(key, poll);
        } else {
            self.gather(key, poll);
        }
    }

    /// Looks at each partition that has news, and says whether the fetch is still waiting.
    fn gather(&mut self, key: SessionKey, mut poll: Poll) -> bool {
        while let Some(entry) = self.requests.fetches.next_dirty(key) {
            self.examine(&mut poll, entry);
        }
        self.finish_or_park(key, poll)
    }

    fn finish_or_park(&mut self, key: SessionKey, poll: Poll) -> bool {
        let is_waiting = poll.reads > 0 || !poll.is_satisfied();
        if is_waiting {
            self.requests.fetches.session(key).poll = Some(poll);
        } else {
            self.finish_fetch(key, poll);
        }
        is_waiting
    }

    fn examine(&mut self, poll: &mut Poll, key: EntryKey) {
        let partition = self.watch(key);
        let entry = self.requests.fetches.entry(key);
        // On every look, so that a session ends with the permission that it began under.
        let partition =
            (self.authorize_topic(poll.request, Operation::Read, &entry.topic)).and(partition);
        let (wanted, reported, is_answered) =
            (entry.wanted, entry.reported, entry.answer.is_some());
        let (partition, log, bounds, nearer) = match self.locate(partition, &wanted, poll) {
            Ok(found) => found,
            Err(outcome) => {
                let position = self.answer_for(poll, key);
                return poll.redirect(position, *outcome);
            }
        };
        let until = if poll.read_committed {
            bounds.last_stable
        } else {
            bounds.high_watermark
        };
        if wanted.offset >= until && reported == Some(bounds) && nearer.is_none() && !is_answered {
            return;
        }
        let position = self.answer_for(poll, key);
        let answer = &mut poll.answers[position];
        if answer.outcome.error.is_none() {
            answer.outcome.bounds = bounds;
        }
        if nearer.is_some() {
            self.replicas.expect_remote_readers(partition);
            let outcome = Outcome::new(wanted.index, bounds, Payload::default());
            return poll.redirect(
                position,
                Outcome {
                    preferred_replica: nearer,
                    ..outcome
                },
            );
        }
        if answer.is_closed || answer.next >= until {
            return;
        }
        let allowed =
            (wanted.max_bytes.max(0) as usize).saturating_sub(answer.outcome.records.len());
        let (max_bytes, at_least_one) =
            (allowed.min(poll.room), std::mem::take(&mut poll.may_exceed));
        (answer.asked, answer.is_closed) = ((until, max_bytes), true);
        if max_bytes < BatchHeader::LEN && !at_least_one {
            return;
        }
        poll.room -= max_bytes;
        let read = Read {
            from: answer.next,
            until,
            max_bytes,
            at_least_one,
            with_aborted: poll.read_committed,
        };
        match self.replicas.store_mut().read(log, read) {
            Lookup::Ready(slice) => poll.take_in(position, Ok(slice)),
            Lookup::Pending(ticket) => {
                poll.reads += 1;
                self.requests
                    .fetches
                    .reads
                    .insert(ticket, (poll.request, position));
            }
        }
    }

    /// The partition that the entry names now: a name can pass to a new topic.
    fn watch(&mut self, key: EntryKey) -> Result<PartitionId, ErrorCode> {
        let entry = self.requests.fetches.entry(key);
        if let Some(partition) = entry.watching.filter(|id| self.replicas.get(*id).is_some()) {
            return Ok(partition);
        }
        let index = entry.wanted.index;
        let partition = self
            .resolve(&entry.topic)
            .map(|topic| PartitionId { topic, index });
        self.requests.fetches.watch(key, partition.ok());
        partition
    }

    /// The entry's place among the answers, which it is given if it has none.
    fn answer_for(&mut self, poll: &mut Poll, key: EntryKey) -> usize {
        let entry = self.requests.fetches.entry_mut(key);
        *entry.answer.get_or_insert_with(|| {
            let mut outcome = Outcome::new(entry.wanted.index, Bounds::UNKNOWN, Payload::default());
            outcome.aborted = poll.read_committed.then(Vec::new);
            let next = entry.wanted.offset;
            poll.answers.push(Answer {
                entry: key,
                outcome,
                next,
                asked: (next, 0),
                is_closed: false,
            });
            poll.answers.len() - 1
        })
    }
}
