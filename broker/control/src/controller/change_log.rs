//! Says why each leader and ISR changed, without a line for each of 10,000 partitions.

use std::collections::BTreeMap;
use std::fmt;

use ottla_metadata::Partition;
use ottla_wire::NodeId;

/// How many changes of one cause get a line of their own in one tick.
const LINES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Fenced(NodeId),
    Unfenced(NodeId),
    Restarted(NodeId),
    Distrusted(NodeId),
    Stopping(NodeId),
    LeaderAsked(NodeId),
    Preferred,
    Move,
    Settings,
    Admin,
    Rebuilt,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fenced(node) => write!(f, "node {node} was fenced"),
            Self::Unfenced(node) => write!(f, "node {node} is back"),
            Self::Restarted(node) => write!(f, "node {node} restarted"),
            Self::Distrusted(node) => write!(f, "node {node} lost data"),
            Self::Stopping(node) => write!(f, "node {node} is stopping"),
            Self::LeaderAsked(node) => write!(f, "the leader, node {node}, asked for it"),
            Self::Preferred => f.write_str("the preferred leader is in sync"),
            Self::Move => f.write_str("of a planned move"),
            Self::Settings => f.write_str("settings changed"),
            Self::Rebuilt => f.write_str("the quorum was rebuilt"),
            Self::Admin => f.write_str("an administrator asked for it"),
        }
    }
}

#[derive(Default)]
struct Tally {
    partitions: usize,
    new_leaders: usize,
    offline: usize,
    unclean: usize,
}

#[derive(Default)]
pub(super) struct ChangeLog {
    tallies: BTreeMap<Cause, Tally>,
}

impl ChangeLog {
    pub fn note(
        &mut self,
        cause: Cause,
        topic: &str,
        index: i32,
        old: &Partition,
        new: &Partition,
    ) {
        let elected = new.leader.filter(|_| new.leader != old.leader);
        // A replica can join the ISR, complete a move and take over, all at its leader's one word.
        let is_vouched_for = matches!(cause, Cause::LeaderAsked(_));
        let is_complete =
            |node| is_vouched_for || old.isr.contains(&node) || old.elr.contains(&node);
        let unclean = elected.is_some_and(|node| !is_complete(node));
        let offline = new.leader.is_none() && old.leader.is_some();
        let tally = self.tallies.entry(cause).or_default();
        tally.partitions += 1;
        tally.new_leaders += usize::from(elected.is_some());
        tally.offline += usize::from(offline);
        tally.unclean += usize::from(unclean);

        let change = format_args!(
            "{}, because {}",
            Difference(old, new),
            Reason(cause, old, new)
        );
        if unclean && tally.unclean <= LINES {
            tracing::warn!(topic, partition = index, "records may be lost: {change}");
        } else if offline && tally.offline <= LINES {
            tracing::warn!(topic, partition = index, "offline: {change}");
        } else if tally.partitions <= LINES {
            tracing::info!(topic, partition = index, "{change}");
        } else {
            tracing::debug!(topic, partition = index, "{change}");
        }
    }

    pub fn summarize(&mut self) {
        let tallies = std::mem::take(&mut self.tallies);
        for (cause, tally) in tallies.iter().filter(|(_, it)| it.partitions > LINES) {
            tracing::info!(
                new_leaders = tally.new_leaders,
                offline = tally.offline,
                unclean = tally.unclean,
                "{} partitions changed because {cause}",
                tally.partitions
            );
        }
    }
}

/// A cause, with what a leader's request says about its followers.
struct Reason<'a>(Cause, &'a Partition, &'a Partition);

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self(cause, old, new) = self;
        let missing = |from: &Partition, other: &Partition| {
            let mut nodes = other.isr.iter().copied();
            nodes.find(|node| !from.isr.contains(node))
        };
        match (cause, missing(old, new), missing(new, old)) {
            (Cause::LeaderAsked(_), Some(node), _) => write!(f, "node {node} caught up"),
            (Cause::LeaderAsked(_), _, Some(node)) => write!(f, "node {node} fell behind"),
            _ => cause.fmt(f),
        }
    }
}

struct Difference<'a>(&'a Partition, &'a Partition);

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(old, new) = self;
        let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect::<Vec<_>>();
        let parts = [
            ("leader", old.leader.as_slice(), new.leader.as_slice()),
            ("ISR", &old.isr, &new.isr),
            ("ELR", &old.elr, &new.elr),
            ("replicas", &old.replicas, &new.replicas),
        ];
        for (name, old, new) in parts.into_iter().filter(|(_, old, new)| old != new) {
            write!(f, "{name} {:?} -> {:?}, ", ids(old), ids(new))?;
        }
        write!(f, "leader epoch {}", new.leader_epoch)
    }
}
