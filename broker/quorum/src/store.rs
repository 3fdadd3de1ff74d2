//! The vote, the log and the snapshot: read from memory, written through to the disk in order.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};

use bytes::Bytes;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use ottla_disk::Disk;
use tokio::sync::oneshot;

use crate::file;
use crate::schema::Change;
use crate::state::{SNAPSHOT, State};
use crate::types::{Entry, LogId, Member, Proposal, Roster, Snapshot, Types, Vote};
use crate::types::{log_id, voters_entry};
use crate::writer::{Done, Write, Writer};

/// Entries go to a member in calls of about this size.
const CALL_BYTES: usize = 1 << 20;

/// A member's files. Opening, creating and rebuilding block.
#[derive(Clone)]
pub struct Store {
    /// Writes are queued under this lock, so the disk sees them in the order that memory did.
    state: Arc<Mutex<State>>,
    queue: mpsc::Sender<(Write, Done)>,
    failure: Arc<OnceLock<String>>,
}

impl Store {
    /// Writes a new member's files, over any that are there. Each founder of a cluster passes the
    /// same `founders`; a node that joins later passes none.
    pub fn create(disk: &dyn Disk, founders: &Roster) -> io::Result<()> {
        file::remove(disk, SNAPSHOT)?;
        let mut state = State::default();
        if !founders.is_empty() {
            state
                .entries
                .insert(0, voters_entry(log_id(0, 0), founders));
        }
        state.write(disk).map(drop)
    }

    pub fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let state = State::load(&*disk)?;
        // A fresh copy has no torn tail, and no page that an earlier failed sync left unwritten.
        let log = state.write(&*disk)?;
        let (queue, writes) = mpsc::channel();
        let failure = Arc::new(OnceLock::new());
        let writer = Writer {
            disk,
            log,
            failure: failure.clone(),
        };
        std::thread::Builder::new()
            .name("quorum-disk".into())
            .spawn(|| writer.run(writes))?;
        Ok(Self {
            state: Arc::new(Mutex::new(state)),
            queue,
            failure,
        })
    }

    /// The term and the index of the last entry in these files.
    pub fn position(disk: &dyn Disk) -> io::Result<(u64, u64)> {
        State::load(disk)?
            .end()
            .map(|last| (last.leader_id.term, last.index))
    }

    /// Makes `survivor` the only member, to commit all that its log holds and then `first_entry`.
    /// The other members discard their logs when they meet it.
    pub fn rebuild(disk: &dyn Disk, survivor: Member, first_entry: Bytes) -> io::Result<()> {
        let mut state = State::load(disk)?;
        let last = state.end()?;
        if state.last() < Some(last) {
            state.apply(Change::Purge(last.into()))?;
        }
        let term = state
            .vote
            .map_or(0, |vote| vote.leader_id.term)
            .max(last.leader_id.term)
            + 1;
        // The survivor fills in its address when it starts.
        let roster = Roster::from([(survivor, String::new())]);
        let payload = EntryPayload::Normal(Proposal(first_entry));
        let entries = [
            voters_entry(log_id(term, last.index + 1), &roster),
            Entry {
                log_id: log_id(term, last.index + 2),
                payload,
            },
        ];
        state
            .entries
            .extend(entries.map(|entry| (entry.log_id.index, entry)));
        state.vote = Some(Vote::new(term, survivor));
        state.generation += 1;
        state.write(disk).map(drop)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn failure(&self) -> Option<String> {
        self.failure.get().cloned()
    }

    pub(crate) fn generation(&self) -> u32 {
        self.state().generation
    }

    /// Takes note of another member's generation, and returns ours.
    ///
    /// A log from before a rebuild may hold what the survivor's lacks. It has been applied, so it
    /// can only be dropped by a restart.
    pub(crate) async fn meet_generation(&self, theirs: u32) -> io::Result<u32> {
        let (ours, blank) = {
            let state = self.state();
            (
                state.generation,
                state.last().is_none() && state.vote.is_none(),
            )
        };
        if theirs <= ours {
            return Ok(ours);
        }
        if blank {
            return self.save(Change::Generation(theirs)).await.map(|()| theirs);
        }
        self.save(Change::Superseded(theirs)).await?;
        let cause = "the metadata quorum was rebuilt from another node, so this node's copy of the \
                     metadata is void: start it again, and it rejoins with its records";
        Err(io::Error::other(
            self.failure.get_or_init(|| cause.to_owned()).as_str(),
        ))
    }

    pub(crate) fn snapshot(&self) -> Option<Snapshot> {
        self.state().snapshot.clone()
    }

    pub(crate) async fn save_snapshot(&self, snapshot: Snapshot) -> io::Result<()> {
        let (done, durable) = signal();
        {
            let mut state = self.state();
            // One that was being built may finish after a newer one came from the leader.
            if snapshot.meta.last_log_id < state.snapshot_end() {
                return Ok(());
            }
            self.enqueue(Write::ReplaceSnapshot((&snapshot).into()), done)?;
            state.snapshot = Some(snapshot);
        }
        durable.await
    }

    async fn save(&self, change: Change) -> io::Result<()> {
        let (done, durable) = signal();
        self.record(vec![change], done)?;
        durable.await
    }

    fn record(&self, changes: Vec<Change>, done: Done) -> io::Result<()> {
        let mut state = self.state();
        changes
            .iter()
            .try_for_each(|change| state.apply(change.clone()))?;
        self.enqueue(Write::Append(changes.into_iter().collect()), done)
    }

    fn enqueue(&self, write: Write, done: Done) -> io::Result<()> {
        self.queue
            .send((write, done))
            .map_err(|_| io::Error::other("the writer has stopped"))
    }
}

fn signal() -> (Done, impl Future<Output = io::Result<()>>) {
    let (sender, receiver) = oneshot::channel();
    let done = Box::new(|result| drop(sender.send(result)));
    (done, async { receiver.await.map_err(io::Error::other)? })
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self
            .state()
            .entries
            .range(range)
            .map(|(_, entry)| entry.clone())
            .collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut entries = self.try_get_log_entries(start..end).await?;
        let mut bytes = 0;
        let filled = entries.iter().position(|entry| {
            if let EntryPayload::Normal(proposal) = &entry.payload {
                bytes += proposal.0.len();
            }
            bytes >= CALL_BYTES
        });
        entries.truncate(filled.map_or(usize::MAX, |last| last + 1));
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state().vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.state();
        Ok(LogState {
            last_purged_log_id: state.purged,
            last_log_id: state.last(),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.save(Change::Vote((*vote).into())).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let changes = entries
            .into_iter()
            .map(|entry| Change::Append((&entry).into()));
        self.record(
            changes.collect(),
            Box::new(|result| flushed.io_completed(result)),
        )
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.save(Change::Truncate(last.map_or(0, |last| last.index + 1)))
            .await
    }

    /// Nobody waits for it: a purge that is lost is only done again.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut state = self.state();
        state.apply(Change::Purge(last.into()))?;
        self.enqueue(Write::ReplaceLog(state.records()), Box::new(drop))
    }
}
