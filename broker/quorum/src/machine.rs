//! openraft's state machine, which holds no state: it passes all that commits on, in order.

use std::io;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::{mpsc, oneshot};

use crate::events::{Event, SnapshotSlot};
use crate::store::Store;
use crate::types::{LogId, Snapshot, SnapshotMeta, StoredMembership, Types};

/// How far the log has been applied, and what the owner has to hear of it.
pub(crate) type Applied = (Option<LogId>, Option<Event>);

pub(crate) struct Machine {
    store: Store,
    position: SnapshotMeta,
    owner: mpsc::UnboundedSender<Applied>,
}

impl Machine {
    pub fn new(store: Store) -> (Self, mpsc::UnboundedReceiver<Applied>) {
        let (owner, applied) = mpsc::unbounded_channel();
        let snapshot = store.snapshot();
        let mut machine = Self {
            store,
            position: SnapshotMeta::default(),
            owner,
        };
        if let Some(snapshot) = snapshot {
            machine.restore(snapshot);
        }
        (machine, applied)
    }

    fn restore(&mut self, snapshot: Snapshot) {
        self.position = snapshot.meta;
        let last = self.position.last_log_id;
        self.tell(last.map(|last| Event::Snapshot {
            index: last.index,
            state: snapshot.snapshot,
        }));
    }

    fn tell(&self, event: Option<Event>) {
        // An owner that has gone is shutting us down.
        self.owner.send((self.position.last_log_id, event)).ok();
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((
            self.position.last_log_id,
            self.position.last_membership.clone(),
        ))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let id = entry.log_id;
            self.position.last_log_id = Some(id);
            let event = match entry.payload {
                EntryPayload::Blank => None,
                EntryPayload::Normal(proposal) => Some(Event::Committed {
                    index: id.index,
                    entry: proposal.0,
                }),
                EntryPayload::Membership(membership) => {
                    self.position.last_membership = StoredMembership::new(Some(id), membership);
                    None
                }
            };
            self.tell(event);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    /// The request queues behind the entries, so the owner's state is the one at `position`.
    async fn get_snapshot_builder(&mut self) -> Builder {
        let (slot, state) = oneshot::channel();
        self.tell(Some(Event::SnapshotWanted(SnapshotSlot(slot))));
        Builder {
            store: self.store.clone(),
            meta: self.position.clone(),
            state,
        }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, state: Bytes) -> io::Result<()> {
        let snapshot = Snapshot {
            meta: meta.clone(),
            snapshot: state,
        };
        self.store.save_snapshot(snapshot.clone()).await?;
        self.restore(snapshot);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.store.snapshot())
    }
}

pub(crate) struct Builder {
    store: Store,
    meta: SnapshotMeta,
    state: oneshot::Receiver<Bytes>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let state = (&mut self.state).await.map_err(io::Error::other)?;
        let snapshot = Snapshot {
            meta: self.meta.clone(),
            snapshot: state,
        };
        self.store.save_snapshot(snapshot.clone()).await?;
        Ok(snapshot)
    }
}
