//! Filling a new cluster from a backup, once.

use std::ops::ControlFlow::Continue;

use super::{Next, Pass, act, stall, wait};
use crate::cluster::action::Action;
use crate::cluster::manifests::Kind;
use crate::progress::Progress;

impl Pass<'_> {
    /// A Job does the work. That it succeeded is kept in the ledger, because a second run would
    /// bring back deleted topics and move groups back.
    pub(super) fn restore(&self) -> Next {
        if !self.ledger.owes_restore {
            return Continue(());
        }
        let name = self.names.restore_job();
        let live = self.seen.child(Kind::Job, &name);
        let has = |type_: &str| {
            let conditions = live.and_then(|job| job["status"]["conditions"].as_array());
            conditions
                .into_iter()
                .flatten()
                .any(|it| it["type"] == type_ && it["status"] == "True")
        };
        let ended = || self.ledger.with(|it| it.owes_restore = false);
        let Some(from) = &self.wanted.spec.restore_from else {
            return self.record(ended(), "Restoring", "the restore has ended".to_owned());
        };
        if has("Complete") {
            let bound = from.point.as_ref().map(|it| format!(" at or before {it}"));
            let (url, bound) = (&from.archive.url, bound.unwrap_or_default());
            let message = format!("restored the latest point of {url}{bound}");
            return self.record(ended(), "Restored", message);
        }
        self.await_health()?;
        let Some(job) = self.builder().restore_job(self.ledger, from) else {
            return wait("Restoring", "there is no broker to restore to");
        };
        let restoring = format!("restoring from {}", from.archive.url);
        match live {
            None => act(
                [Action::Create(job)],
                Progress::reconciling("Restoring", restoring),
            ),
            Some(live) if !job.is_met_by(live) => act(
                [Action::Delete(Kind::Job, name)],
                Progress::reconciling("Restoring", restoring),
            ),
            Some(_) if has("Failed") => {
                let message =
                    format!("`kubectl logs job/{name}` says why; delete the Job to try again");
                stall("RestoreFailed", message)
            }
            Some(_) => wait("Restoring", restoring),
        }
    }
}
