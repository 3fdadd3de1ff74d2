//! Replies that wait for their records, and the memory that makes a repeated call harmless.

use std::collections::{BTreeMap, VecDeque};

use ottla_metadata::{Incarnation, MetadataIndex};
use ottla_wire::NodeId;

use crate::message::{Answer, Call, Message};
use crate::output::Outbox;

/// What must have happened to a call's records before it is answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    Committed,
    /// Every live node has applied them, so that no broker contradicts the answer.
    AppliedEverywhere,
}

#[derive(Default)]
pub(super) struct Answers {
    callers: BTreeMap<NodeId, Caller>,
    /// For each [`Until`], in order of index.
    held: [VecDeque<(NodeId, Answer)>; 2],
}

pub(super) struct Caller {
    incarnation: Incarnation,
    oldest_call: u64,
    /// Every call from `oldest_call` on that was decided, with its answer once that has gone out.
    decided: BTreeMap<u64, Option<Answer>>,
}

impl Answers {
    /// Whether a call from the node's present run is to be decided now. A repeat is answered again.
    pub fn admit(&mut self, from: NodeId, call: &Call, out: &mut Outbox) -> bool {
        let caller = self.trim(from, call.ticket.incarnation, call.oldest_call);
        if call.ticket.serial < caller.oldest_call {
            return false;
        }
        match caller.decided.get(&call.ticket.serial) {
            Some(Some(answer)) => out.send(from, Message::Answer(answer.clone())),
            Some(None) => {}
            None => return caller.decided.insert(call.ticket.serial, None).is_none(),
        }
        false
    }

    /// Drops what the node will not ask for again.
    pub fn trim(
        &mut self,
        from: NodeId,
        incarnation: Incarnation,
        oldest_call: u64,
    ) -> &mut Caller {
        let fresh = || Caller {
            incarnation,
            oldest_call: 0,
            decided: BTreeMap::new(),
        };
        let caller = self.callers.entry(from).or_insert_with(fresh);
        if caller.incarnation != incarnation {
            *caller = fresh();
        }
        if oldest_call > caller.oldest_call {
            caller.oldest_call = oldest_call;
            caller.decided = caller.decided.split_off(&oldest_call);
        }
        caller
    }

    pub fn hold(&mut self, to: NodeId, answer: Answer, until: Until) {
        self.held[until as usize].push_back((to, answer));
    }

    pub fn release(
        &mut self,
        committed: MetadataIndex,
        everywhere: MetadataIndex,
        out: &mut Outbox,
    ) {
        for (held, reached) in self.held.iter_mut().zip([committed, everywhere]) {
            while let Some((to, answer)) = held.pop_front_if(|(_, it)| it.index <= reached) {
                let kept = (self.callers.get_mut(&to))
                    .filter(|caller| caller.incarnation == answer.ticket.incarnation)
                    .and_then(|caller| caller.decided.get_mut(&answer.ticket.serial));
                if let Some(kept) = kept {
                    *kept = Some(answer.clone());
                    out.send(to, Message::Answer(answer));
                }
            }
        }
    }
}
