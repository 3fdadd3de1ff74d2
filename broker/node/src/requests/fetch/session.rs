//! The partitions that a consumer is reading, and which of them have news.
//!
//! Every fetch runs in a session. One that the client did not ask to keep ends with its reply. A
//! session hears of changes to its partitions, so a fetch looks only at those that had any.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ottla_log::Ticket;
use ottla_wire::fetch::{self, Bounds};
use ottla_wire::{ErrorCode, Moment, PartitionId, Topic, TopicRef};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::Poll;
use crate::clients::RequestId;

const UNUSED_LIMIT: Duration = Duration::from_secs(120);
/// The most partitions in all sessions. Past it, consumers fetch without one.
const MAX_ENTRIES: usize = 500_000;
const EPOCH_OPEN: i32 = 0;
const EPOCH_CLOSE: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SessionKey(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EntryKey(usize);

/// One partition of a session.
pub(super) struct Entry {
    pub topic: TopicRef,
    pub wanted: fetch::Partition,
    /// What the client was last told.
    pub reported: Option<Bounds>,
    /// Its place among the answers of the fetch under way.
    pub answer: Option<usize>,
    pub watching: Option<PartitionId>,
    session: SessionKey,
    is_dirty: bool,
}

pub(super) struct Session {
    /// Zero unless the client has been given it to keep.
    pub id: i32,
    pub poll: Option<Poll>,
    next_epoch: i32,
    uses_ids: bool,
    last_used: Moment,
    entries: BTreeMap<TopicRef, BTreeMap<i32, EntryKey>>,
    /// Entries to look at, in turn.
    dirty: VecDeque<EntryKey>,
}

impl Session {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

pub(crate) struct Fetches {
    sessions: Slab<Session>,
    entries: Slab<Entry>,
    kept: FxHashMap<i32, SessionKey>,
    watchers: FxHashMap<PartitionId, SmallVec<[EntryKey; 2]>>,
    /// Fetches that have something to look at.
    woken: VecDeque<RequestId>,
    pub(super) polls: FxHashMap<RequestId, SessionKey>,
    /// Reads from disk, with the fetch and the answer that each is for.
    pub(super) reads: FxHashMap<Ticket, (RequestId, usize)>,
    rng: SmallRng,
}

/// Whether the request lists all of its partitions, and so is answered for all.
pub(super) fn is_full(request: &fetch::Request) -> bool {
    matches!(request.session_epoch, EPOCH_OPEN | EPOCH_CLOSE)
}

impl Fetches {
    pub fn new(seed: u64) -> Self {
        Self {
            sessions: Slab::new(),
            entries: Slab::new(),
            kept: FxHashMap::default(),
            watchers: FxHashMap::default(),
            woken: VecDeque::new(),
            polls: FxHashMap::default(),
            reads: FxHashMap::default(),
            rng: SmallRng::seed_from_u64(seed),
        }
    }

    pub(super) fn session(&mut self, key: SessionKey) -> &mut Session {
        &mut self.sessions[key.0]
    }

    pub(super) fn entry(&self, key: EntryKey) -> &Entry {
        &self.entries[key.0]
    }

    pub(super) fn entry_mut(&mut self, key: EntryKey) -> &mut Entry {
        &mut self.entries[key.0]
    }

    pub(super) fn kept(&self, id: i32) -> Option<SessionKey> {
        self.kept.get(&id).copied()
    }

    pub fn is_reading(&self, ticket: Ticket) -> bool {
        self.reads.contains_key(&ticket)
    }

    /// The session that the request opens or continues, updated by it. No fetch may be under way in
    /// the session that it names.
    pub(super) fn enter(
        &mut self,
        request: &fetch::Request,
        uses_ids: bool,
        slots: usize,
        now: Moment,
    ) -> Result<SessionKey, ErrorCode> {
        let key = if is_full(request) {
            self.open(request, uses_ids, slots)
        } else {
            self.resume(request, uses_ids)?
        };
        self.sessions[key.0].last_used = now;
        for topic in &request.topics {
            self.insert(key, topic);
        }
        for topic in &request.forgotten {
            self.forget(key, topic);
        }
        if self.sessions[key.0].is_empty() && !is_full(request) {
            self.stop_keeping(key);
        } else if self.entries.len() > MAX_ENTRIES {
            if !is_full(request) {
                self.end(key);
                return Err(ErrorCode::FetchSessionIdNotFound);
            }
            self.stop_keeping(key);
        }
        Ok(key)
    }

    fn open(&mut self, request: &fetch::Request, uses_ids: bool, slots: usize) -> SessionKey {
        if let Some(old) = self.kept(request.session_id) {
            self.end(old);
        }
        let key = SessionKey(self.sessions.vacant_key());
        let mut id = 0;
        if request.session_epoch == EPOCH_OPEN && self.kept.len() < slots {
            while id == 0 || self.kept.contains_key(&id) {
                id = self.rng.random_range(1..i32::MAX);
            }
            self.kept.insert(id, key);
        }
        self.sessions.insert(Session {
            id,
            poll: None,
            next_epoch: 1,
            uses_ids,
            last_used: Moment::default(),
            entries: BTreeMap::new(),
            dirty: VecDeque::new(),
        });
        key
    }

    fn resume(
        &mut self,
        request: &fetch::Request,
        uses_ids: bool,
    ) -> Result<SessionKey, ErrorCode> {
        let key = self
            .kept(request.session_id)
            .ok_or(ErrorCode::FetchSessionIdNotFound)?;
        let session = &mut self.sessions[key.0];
        if session.next_epoch != request.session_epoch {
            return Err(ErrorCode::InvalidFetchSessionEpoch);
        }
        if session.uses_ids != uses_ids {
            return Err(ErrorCode::FetchSessionTopicIdError);
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        Ok(key)
    }

    fn insert(&mut self, key: SessionKey, asked: &Topic<fetch::Partition>) {
        let known = self.sessions[key.0].entries.get_key_value(&asked.topic);
        let topic = known.map_or_else(|| asked.topic.detached(), |(topic, _)| topic.clone());
        for &wanted in &asked.partitions {
            let indexes = self.sessions[key.0]
                .entries
                .entry(topic.clone())
                .or_default();
            let entry = *indexes.entry(wanted.index).or_insert_with(|| {
                EntryKey(self.entries.insert(Entry {
                    topic: topic.clone(),
                    wanted,
                    reported: None,
                    answer: None,
                    watching: None,
                    session: key,
                    is_dirty: false,
                }))
            });
            self.entries[entry.0].wanted = wanted;
            self.mark(entry);
        }
    }

    fn forget(&mut self, key: SessionKey, asked: &Topic<i32>) {
        let session = &mut self.sessions[key.0];
        let Some(indexes) = session.entries.get_mut(&asked.topic) else {
            return;
        };
        let gone: Vec<_> = asked
            .partitions
            .iter()
            .filter_map(|index| indexes.remove(index))
            .collect();
        if indexes.is_empty() {
            session.entries.remove(&asked.topic);
        }
        gone.into_iter().for_each(|entry| self.remove(entry));
        self.sessions[key.0]
            .dirty
            .retain(|entry| self.entries.contains(entry.0));
    }

    fn remove(&mut self, entry: EntryKey) {
        self.watch(entry, None);
        self.entries.remove(entry.0);
    }

    fn stop_keeping(&mut self, key: SessionKey) {
        self.kept
            .remove(&std::mem::take(&mut self.sessions[key.0].id));
    }

    pub(super) fn end(&mut self, key: SessionKey) {
        self.stop_keeping(key);
        for indexes in self.sessions.remove(key.0).entries.into_values() {
            indexes.into_values().for_each(|entry| self.remove(entry));
        }
    }

    pub fn evict_unused(&mut self, now: Moment) {
        let is_unused =
            |session: &Session| session.poll.is_none() && now - session.last_used > UNUSED_LIMIT;
        let unused = self
            .sessions
            .iter()
            .filter(|(_, session)| is_unused(session));
        for key in unused.map(|(key, _)| SessionKey(key)).collect::<Vec<_>>() {
            self.end(key);
        }
    }

    /// Has the entry woken by changes to `partition`, and to no other.
    pub(super) fn watch(&mut self, key: EntryKey, partition: Option<PartitionId>) {
        let before = std::mem::replace(&mut self.entries[key.0].watching, partition);
        if before == partition {
            return;
        }
        if let Some(before) = before
            && let Some(watchers) = self.watchers.get_mut(&before)
        {
            watchers.retain(|watcher| *watcher != key);
            if watchers.is_empty() {
                self.watchers.remove(&before);
            }
        }
        if let Some(partition) = partition {
            self.watchers.entry(partition).or_default().push(key);
        }
    }

    /// The partition has something new to tell consumers.
    pub fn wake(&mut self, partition: PartitionId) {
        let watchers = self.watchers.get(&partition).cloned().unwrap_or_default();
        watchers.into_iter().for_each(|entry| self.mark(entry));
    }

    /// Has the entry looked at, by the fetch under way or else by the next.
    pub(super) fn mark(&mut self, key: EntryKey) {
        let entry = &mut self.entries[key.0];
        if !std::mem::replace(&mut entry.is_dirty, true) {
            let session = &mut self.sessions[entry.session.0];
            session.dirty.push_back(key);
            if let Some(poll) = session.poll.as_mut().filter(|poll| !poll.is_woken) {
                poll.is_woken = true;
                self.woken.push_back(poll.request);
            }
        }
    }

    pub(super) fn next_dirty(&mut self, session: SessionKey) -> Option<EntryKey> {
        let key = self.sessions[session.0].dirty.pop_front()?;
        self.entries[key.0].is_dirty = false;
        Some(key)
    }

    pub(super) fn next_woken(&mut self) -> Option<RequestId> {
        self.woken.pop_front()
    }
}
