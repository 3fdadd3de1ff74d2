//! Dropping the offsets that nobody uses any more, and then their group.

use std::collections::BTreeSet;

use super::classic::Phase;
use super::{Group, Groups};
use crate::Context;
use crate::names::Name;
use crate::runtime::{GroupTimer, Scope, millis};

/// Which of a group's offsets are aging.
struct Aging {
    /// The topics whose offsets are in use.
    subscribed: BTreeSet<String>,
    /// When the last member left. Offsets were in use until then, however old their commits.
    emptied_ms: Option<i64>,
}

impl Group {
    /// Nothing ages during a rebalance, when the subscriptions can't be trusted.
    fn aging(&mut self, cx: &Context<'_>) -> Option<Aging> {
        let (subscribed, emptied_ms) = match self {
            Self::Classic(group) if matches!(group.phase, Phase::Empty | Phase::Stable) => {
                (group.subscribed_topics()?, group.generation.emptied_ms)
            }
            Self::Classic(_) => return None,
            Self::Consumer(group) => (group.subscribed_topics(cx), group.epochs.emptied_ms),
        };
        Some(Aging {
            subscribed,
            emptied_ms,
        })
    }

    fn is_deserted(&self) -> bool {
        self.is_empty() && !matches!(self, Self::Classic(group) if group.has_invited())
    }
}

impl Groups {
    pub(super) fn expire(&mut self, scope: &mut Scope<'_>, id: &Name) {
        let Some(group) = self.groups.get_mut(id) else {
            return;
        };
        let (now_ms, settings) = (scope.cx.now.unix_ms, scope.cx.settings);
        if let Some(Aging {
            subscribed,
            emptied_ms,
        }) = group.aging(scope.cx)
        {
            self.offsets.erase_expired(scope, id, |topic, commit| {
                let used_ms = emptied_ms.unwrap_or(i64::MIN).max(commit.committed_ms);
                let is_old = match commit.expires_ms {
                    Some(expires_ms) => now_ms >= expires_ms,
                    None => millis(now_ms.saturating_sub(used_ms)) >= settings.offsets_retention,
                };
                is_old && !subscribed.contains(topic)
            });
        }
        if group.is_deserted() && !self.offsets.has_group(id) {
            self.delete(scope, id);
        } else {
            scope.set_group_timer(
                id,
                GroupTimer::Expiry,
                settings.offsets_retention_check_interval,
            );
        }
    }
}
