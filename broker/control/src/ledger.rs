//! The entries of the metadata log, and the state that the committed ones build.

use bytes::Bytes;
use ottla_metadata::codec::Encoded;
use ottla_metadata::{Image, MetadataIndex, Record, Reply, protobuf};
use ottla_wire::NodeId;

use crate::message::Ticket;

/// One entry, as Raft stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// Opens a controller's term, and so ends every earlier one.
    Begin { term: u64, controller: NodeId },
    Change {
        term: u64,
        /// The state that the records were decided on.
        base: MetadataIndex,
        records: Vec<Record>,
        decided: Vec<Decided>,
    },
    /// The entries before this are one survivor's, and committed ones may be missing after them.
    Rebuilt,
}

/// The entry to append to a survivor's log when the quorum is rebuilt from it.
pub fn rebuilt_entry() -> Bytes {
    Entry::Rebuilt.encode()
}

/// The reply to a call that wrote records. Having it in the log is what makes a retry safe: when
/// the next term begins, the caller has either seen this or knows that its call had no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Decided {
    pub node: NodeId,
    pub ticket: Ticket,
    pub reply: Reply,
}

/// The committed state, which is also what a snapshot holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ledger {
    pub term: u64,
    /// The controller of `term`.
    pub controller: Option<NodeId>,
    /// The controller of the term before, whose death is the likeliest reason for this one.
    pub predecessor: Option<NodeId>,
    pub index: MetadataIndex,
    pub image: Image,
    /// The quorum was rebuilt, and no controller has dealt with that yet.
    pub rebuilt: bool,
}

impl Ledger {
    /// Applies a committed entry, unless it was decided on any other state than this one.
    pub fn apply(&mut self, entry: &Entry) -> bool {
        match entry {
            Entry::Begin { term, controller } if *term > self.term => {
                self.term = *term;
                self.predecessor = self.controller.replace(*controller);
            }
            Entry::Change {
                term,
                base,
                records,
                ..
            } if (*term, *base) == (self.term, self.index) => {
                records.iter().for_each(|record| self.image.apply(record));
                self.rebuilt = false;
            }
            Entry::Rebuilt => self.rebuilt = true,
            _ => return false,
        }
        self.index.0 += 1;
        true
    }
}

protobuf!(enum Entry {
    1: Begin { 1: term, 2: controller },
    2: Change { 1: term, 2: base, 3: records, 4: decided },
    3: Rebuilt {},
});
protobuf!(struct Decided { 1: node, 2: ticket, 3: reply });
protobuf!(struct Ledger { 1: term, 2: controller, 3: predecessor, 4: index, 5: image, 6: rebuilt });
