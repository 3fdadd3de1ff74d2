//! Finalizing a cluster format. It can't be undone, so it takes a request in the spec.

use std::ops::ControlFlow::Continue;

use ottla_metadata::FormatVersion;
use ottla_metadata::ops::Status;

use super::{Next, Pass, act, stall};
use crate::cluster::action::Action;
use crate::progress::Progress;

impl Pass<'_> {
    /// This comes after all else, so an upgrade in the same edit has been seen to work.
    pub(super) fn finalize_format(&self, status: &Status) -> Next {
        let wanted = self.wanted.spec.format_version.map(FormatVersion);
        let Some(wanted) = wanted.filter(|it| *it > status.format) else {
            return Continue(());
        };
        let readable = status.readable_format();
        if wanted > readable {
            let message = format!(
                "spec.formatVersion: the brokers' release reads formats up to {readable}, not \
                 {wanted}: lower it, or upgrade spec.image"
            );
            return stall("FormatUnavailable", message);
        }
        let message = format!("finalizing format {wanted}");
        let finalizing = Progress::reconciling("FinalizingFormat", message);
        act([Action::FinalizeFormat(wanted)], finalizing)
    }
}
