//! Whose a data directory is, as `identity.json` records it.

use std::fmt::Display;
use std::str::FromStr;

use ottla_quorum::{Member, Roster};
use ottla_wire::{ClusterId, DiskId, NodeId};
use serde::{Deserialize, Serialize, Serializer};

use crate::Problem;
use crate::config_file::Text;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u32,
    node: i32,
    disk: Text<DiskId>,
    /// Absent while the node is blank.
    pub cluster: Option<Founding>,
}

/// How a cluster began. Every node keeps it, so that any of them can tell a founder that is late.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Founding {
    id: Text<ClusterId>,
    founders: Vec<Founder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Founder {
    node: i32,
    disk: Text<DiskId>,
    address: String,
}

impl<T: Display + FromStr> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&self.0)
    }
}

impl Identity {
    pub fn blank(member: Member) -> Self {
        Self {
            format: FORMAT,
            node: member.node.0,
            disk: Text(member.disk),
            cluster: None,
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        match serde_json::from_slice::<Versioned>(bytes)?.format {
            FORMAT => Ok(serde_json::from_slice(bytes)?),
            other => Err(Problem::Newer(other)),
        }
    }

    pub fn member(&self) -> Member {
        Member {
            node: NodeId(self.node),
            disk: self.disk.0,
        }
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.cluster.as_ref().map(Founding::id)
    }
}

impl Founding {
    pub fn new(id: ClusterId, founders: Roster) -> Self {
        let founder = |(member, address): (Member, String)| Founder {
            node: member.node.0,
            disk: Text(member.disk),
            address,
        };
        Self {
            id: Text(id),
            founders: founders.into_iter().map(founder).collect(),
        }
    }

    pub fn id(&self) -> ClusterId {
        self.id.0
    }

    pub fn founders(&self) -> Roster {
        let member = |it: &Founder| Member {
            node: NodeId(it.node),
            disk: it.disk.0,
        };
        self.founders
            .iter()
            .map(|it| (member(it), it.address.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const FORMAT_1: &str = concat!(
        r#"{"format":1,"node":7,"disk":"AAAAAAAAAAAAAAAAAAAAAQ","#,
        r#""cluster":{"id":"AAAAAAAAAAAAAAAAAAAAAg","founders":"#,
        r#"[{"node":7,"disk":"AAAAAAAAAAAAAAAAAAAAAQ","address":"a:1"}]}}"#,
    );

    #[test]
    fn an_identity_has_the_same_text_in_every_release() {
        let member = Member {
            node: NodeId(7),
            disk: DiskId(Uuid::from_u128(1)),
        };
        let founders = Roster::from([(member, "a:1".to_owned())]);
        let cluster = Some(Founding::new(ClusterId(Uuid::from_u128(2)), founders));
        let identity = Identity {
            cluster,
            ..Identity::blank(member)
        };
        assert_eq!(serde_json::to_string(&identity).unwrap(), FORMAT_1);
        assert_eq!(Identity::parse(FORMAT_1.as_bytes()).unwrap(), identity);
    }

    #[test]
    fn an_identity_from_a_newer_release_is_refused_as_such() {
        assert!(matches!(
            Identity::parse(br#"{"format":2}"#),
            Err(Problem::Newer(2))
        ));
    }
}
