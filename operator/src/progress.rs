//! Where a resource stands, and the conditions that say so.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

/// Messages quote brokers and users, so they are cut to this many bytes.
const MAX_MESSAGE: usize = 2000;

/// The reason of a cluster that has formed, and has no controller now.
pub const NO_QUORUM: &str = "QuorumUnavailable";

/// Exactly one of the three conditions is true at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The spec is fully carried out.
    Ready,
    /// Work is under way, or waits for something that may come by itself.
    Reconciling,
    /// Nothing more will happen until someone acts.
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub state: State,
    pub reason: &'static str,
    pub message: String,
}

impl Progress {
    pub fn ready(message: impl Into<String>) -> Self {
        Self::new(State::Ready, "Ready", message.into())
    }

    pub fn reconciling(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(State::Reconciling, reason, message.into())
    }

    pub fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(State::Stalled, reason, message.into())
    }

    fn new(state: State, reason: &'static str, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        Self {
            state,
            reason,
            message,
        }
    }

    /// The conditions that follow `old`. One that keeps its status keeps its time.
    pub fn conditions(&self, old: &[Condition], generation: i64, now: Timestamp) -> Vec<Condition> {
        let condition = |state: State| {
            let type_ = format!("{state:?}");
            let status = if state == self.state { "True" } else { "False" };
            let same = old
                .iter()
                .find(|it| it.type_ == type_ && it.status == status);
            let speaks = state == self.state || state == State::Ready;
            Condition {
                type_,
                status: status.to_owned(),
                reason: self.reason.to_owned(),
                message: if speaks {
                    self.message.clone()
                } else {
                    String::new()
                },
                observed_generation: Some(generation),
                last_transition_time: same.map_or(Time(now), |it| it.last_transition_time.clone()),
            }
        };
        [State::Ready, State::Reconciling, State::Stalled]
            .map(condition)
            .into()
    }

    /// An outage may end by itself, and still deserves attention.
    pub fn is_warning(&self) -> bool {
        self.state == State::Stalled || self.reason == NO_QUORUM
    }

    /// Whether this is worth an event after `old`. A figure that moves in a message is not.
    pub fn is_news(&self, old: &[Condition]) -> bool {
        old.first().is_none_or(|ready| {
            ready.reason != self.reason
                || (self.state == State::Stalled && ready.message != self.message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_change_only_when_the_progress_does() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let waiting = Progress::reconciling("Starting", "pod 0");
        let first = waiting.conditions(&[], 1, at(1));
        assert_eq!(waiting.conditions(&first, 1, at(2)), first);
        assert!(!Progress::reconciling("Starting", "pod 1").is_news(&first));

        let ready = Progress::ready("done").conditions(&first, 2, at(3));
        let summary: Vec<_> = (ready.iter())
            .map(|it| {
                (
                    &*it.type_,
                    &*it.status,
                    it.last_transition_time.0.as_second(),
                )
            })
            .collect();
        assert_eq!(
            summary,
            [
                ("Ready", "True", 3),
                ("Reconciling", "False", 3),
                ("Stalled", "False", 1)
            ]
        );
        assert!(ready.iter().all(|it| it.observed_generation == Some(2)));
    }
}
