//! Writes proposals to the log in order, and without holes.
//!
//! openraft refuses a write while its lease has lapsed, and takes the next once it is renewed. The
//! controller builds each proposal on the last, so a refused one is offered again until its term
//! ends, and the later ones wait.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use openraft::errors::Fatal;
use openraft::raft::WriteOption;
use tokio::sync::mpsc;

use crate::replica::Replica;
use crate::types::{Proposal, Term, Types};

const MAX_BATCH: usize = 1024;
const RETRY: Duration = Duration::from_millis(50);

impl Replica {
    pub async fn write_proposals(
        self: Arc<Self>,
        mut proposals: mpsc::UnboundedReceiver<(u64, Bytes)>,
    ) -> Result<(), Fatal<Types>> {
        let mut waiting = Vec::new();
        while proposals.recv_many(&mut waiting, MAX_BATCH).await > 0 {
            for batch in waiting.chunk_by(|one, next| one.0 == next.0) {
                self.write(batch[0].0, batch).await?;
            }
            waiting.clear();
        }
        Ok(())
    }

    async fn write(&self, term: u64, batch: &[(u64, Bytes)]) -> Result<(), Fatal<Types>> {
        while self.leads() && self.read(|metrics| metrics.current_term) == term {
            let entries: Vec<_> = batch
                .iter()
                .map(|(_, entry)| Proposal(entry.clone()))
                .collect();
            let in_this_term = WriteOption::expect_leader(Term::new(term));
            let mut results = self.raft.client_write_many(entries, in_this_term).await?;
            // A batch is appended whole or not at all, so its first result speaks for it.
            if !matches!(results.try_next().await?, Some(Err(_))) {
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        Ok(())
    }
}
