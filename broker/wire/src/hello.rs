//! The first bytes that each side of a connection to the peer port sends.
//!
//! The caller sends its hello and the callee always answers with its own, so that both can say
//! why a connection is of no use. The layout is fixed for every version of the protocol.

use bytes::{Buf, BufMut};
use uuid::Uuid;

use crate::{ClusterId, DiskId, NodeId};

/// Read as a Kafka frame's length this is 1.3 GB, so a client port refuses it at once.
const MAGIC: [u8; 4] = *b"OTLA";
const OLDEST_VERSION: u16 = 1;
const NEWEST_VERSION: u16 = 1;

/// What a connection carries after the hellos.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Purpose {
    /// One question from a node that has no cluster yet.
    Bootstrap = 1,
    /// Calls between members of the metadata quorum.
    Raft = 2,
    /// One-way messages between control planes.
    Control = 3,
    /// Partition replication.
    Replication = 4,
    /// Kafka requests from the operator or the command line.
    Admin = 5,
}

/// Who is speaking, and what for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub purpose: Purpose,
    /// Absent while a node is blank, and from a client that takes any cluster.
    pub cluster: Option<ClusterId>,
    pub node: NodeId,
    pub disk: DiskId,
}

/// Bytes that are not a hello that this release can act on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HelloError {
    #[error("the other side does not speak Ottla's peer protocol: check the port")]
    Foreign,
    #[error(
        "the other side speaks versions {oldest} to {newest} of the peer protocol, and this \
         release {OLDEST_VERSION} to {NEWEST_VERSION}: upgrade the older one"
    )]
    Version { oldest: u16, newest: u16 },
    #[error("the other side wants a connection of kind {0}, which this release does not know")]
    Purpose(u8),
}

impl Hello {
    pub const LEN: usize = 45;

    /// The hello of a client that is not a node.
    pub const ADMIN: Self = Self {
        purpose: Purpose::Admin,
        cluster: None,
        node: NodeId(-1),
        disk: DiskId(Uuid::nil()),
    };

    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut out = &mut bytes[..];
        out.put_slice(&MAGIC);
        out.put_u16(OLDEST_VERSION);
        out.put_u16(NEWEST_VERSION);
        out.put_u8(self.purpose as u8);
        out.put_i32(self.node.0);
        out.put_u128(self.cluster.map_or(0, |cluster| cluster.0.as_u128()));
        out.put_u128(self.disk.0.as_u128());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::LEN]) -> Result<Self, HelloError> {
        let mut rest = bytes.strip_prefix(&MAGIC).ok_or(HelloError::Foreign)?;
        let (oldest, newest) = (rest.get_u16(), rest.get_u16());
        if oldest > NEWEST_VERSION || newest < OLDEST_VERSION {
            return Err(HelloError::Version { oldest, newest });
        }
        let purpose = match rest.get_u8() {
            1 => Purpose::Bootstrap,
            2 => Purpose::Raft,
            3 => Purpose::Control,
            4 => Purpose::Replication,
            5 => Purpose::Admin,
            other => return Err(HelloError::Purpose(other)),
        };
        let node = NodeId(rest.get_i32());
        let cluster = Uuid::from_u128(rest.get_u128());
        Ok(Self {
            purpose,
            cluster: (!cluster.is_nil()).then_some(ClusterId(cluster)),
            node,
            disk: DiskId(Uuid::from_u128(rest.get_u128())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_has_the_same_bytes_in_every_release() {
        let hello = Hello {
            purpose: Purpose::Raft,
            cluster: Some(ClusterId(Uuid::from_bytes([0xc1; 16]))),
            node: NodeId(258),
            disk: DiskId(Uuid::from_bytes([0xd1; 16])),
        };
        let head = b"OTLA\0\x01\0\x01\x02\0\0\x01\x02";
        let golden = [&head[..], &[0xc1; 16], &[0xd1; 16]].concat();
        assert_eq!(hello.encode()[..], golden);
        assert_eq!(Hello::decode(&hello.encode()), Ok(hello));
        assert_eq!(Hello::decode(&Hello::ADMIN.encode()), Ok(Hello::ADMIN));
    }

    #[test]
    fn a_hello_of_another_protocol_version_or_purpose_is_refused_with_the_cause() {
        let changed = |at: usize, to: &[u8]| {
            let mut bytes = Hello::ADMIN.encode();
            bytes[at..at + to.len()].copy_from_slice(to);
            Hello::decode(&bytes)
        };
        assert_eq!(changed(0, b"GET "), Err(HelloError::Foreign));
        let (oldest, newest) = (2, 3);
        let too_new = Err(HelloError::Version { oldest, newest });
        assert_eq!(changed(4, &[0, 2, 0, 3]), too_new);
        assert_eq!(changed(4, &[0, 1, 0, 3]), Ok(Hello::ADMIN));
        assert_eq!(changed(8, &[99]), Err(HelloError::Purpose(99)));
    }
}
