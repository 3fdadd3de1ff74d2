//! May these nodes stop now?

use ottla_metadata::ops::{MAX_NAMED, Trouble, Verdict};
use ottla_metadata::{Image, QuorumStatus};
use ottla_wire::NodeId;

use crate::status::{list, name_once};
use crate::voters::is_present;

/// Judges a stop of all of `nodes`, on top of those that are leased already.
///
/// A node that is down, or in no ISR, is never refused for a partition's sake: restarting it may be
/// the repair.
pub(crate) fn judge(image: &Image, quorum: &QuorumStatus, nodes: &[NodeId]) -> Verdict {
    let stays = |node: &NodeId| !nodes.contains(node) && !image.leases().contains_key(node);
    let mut verdict = Verdict::default();
    for topic in image.topics() {
        for (id, partition) in topic.iter() {
            if !partition.isr.iter().any(|node| nodes.contains(node)) {
                continue;
            }
            let (min_isr, factor) = (
                image.min_isr(topic, partition),
                partition.replication_factor(),
            );
            if min_isr >= factor {
                name_once(&mut verdict.never_safe, &topic.name);
            }
            // One that cannot spare a replica still loses no more than one at a time.
            let needed = min_isr.min(factor.saturating_sub(1));
            let left = partition.isr.iter().filter(|node| stays(node)).count();
            if left >= needed {
                continue;
            }
            verdict.blocked += 1;
            if verdict.blockers.len() < MAX_NAMED {
                verdict.blockers.push(Trouble {
                    topic: topic.name.to_string(),
                    partition: id.index,
                    reason: format!("it would have {left} replicas in sync, and needs {needed}"),
                });
            }
        }
    }
    let obstacle = describe(&verdict).or_else(|| endangers_quorum(image, quorum, nodes, stays));
    verdict.refusal = obstacle.map(|it| format!("stopping node {} {it}", list(nodes)));
    verdict
}

fn describe(verdict: &Verdict) -> Option<String> {
    let first = verdict.blockers.iter().take(3);
    let names: Vec<_> = first
        .map(|it| format!("{}-{}", it.topic, it.partition))
        .collect();
    let more = match verdict.blocked as usize - names.len() {
        0 => String::new(),
        more => format!(" and {more} more partitions"),
    };
    (!names.is_empty()).then(|| format!("would take {}{more} under the minimum ISR", list(&names)))
}

fn endangers_quorum(
    image: &Image,
    quorum: &QuorumStatus,
    nodes: &[NodeId],
    stays: impl Fn(&NodeId) -> bool,
) -> Option<String> {
    if quorum.changing && nodes.iter().any(|node| image.is_active(*node)) {
        return Some("must wait for a change of the quorum's voters".to_owned());
    }
    let present = quorum.voters().filter(|voter| is_present(image, voter));
    if !present.clone().any(|voter| nodes.contains(&voter.node)) {
        return None;
    }
    let voters = quorum.voters().count();
    // A quorum of one or two can never spare a voter, so waiting would not help.
    let needed = (voters / 2 + 1).min(voters - 1);
    let left = present.filter(|voter| stays(&voter.node)).count();
    (left < needed).then(|| format!("would leave {left} of the quorum's {voters} voters running"))
}
