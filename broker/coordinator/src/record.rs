//! The records of the internal topics.
//!
//! A key is a two-byte kind and then its fields, written by hand because compaction compares the
//! bytes: they may never change. The kinds lie far above Kafka's, so a tool that reads Kafka's
//! formats skips ours. A value is a version byte and then a protobuf message.

use bytes::{Buf, BufMut};
use prost::Message;

const VERSION: u8 = 1;

const OFFSET: u16 = 0x4f01;
const GROUP: u16 = 0x4f02;
const MEMBER: u16 = 0x4f03;
const TRANSACTION: u16 = 0x4f04;

/// Why a record or a peer's message can't be read.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it is in format {0}, and this release reads format {VERSION}: upgrade this node")]
    Version(u8),
    #[error("its key is of no kind that this release stores there")]
    Key,
    #[error("its value is malformed: {0}")]
    Value(#[from] prost::DecodeError),
    #[error(transparent)]
    Batch(#[from] ottla_wire::BatchError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key<'a> {
    Offset {
        group: &'a str,
        topic: &'a str,
        partition: i32,
    },
    /// A group of either protocol, so that a change of protocol overwrites it.
    Group(&'a str),
    /// A member of a group that uses the `consumer` protocol.
    Member {
        group: &'a str,
        member: &'a str,
    },
    Transaction(&'a str),
}

impl<'a> Key<'a> {
    pub fn encode(self) -> Vec<u8> {
        match self {
            Self::Offset {
                group,
                topic,
                partition,
            } => {
                let mut key = put_names(OFFSET, &[group, topic]);
                key.put_i32(partition);
                key
            }
            Self::Group(group) => put_names(GROUP, &[group]),
            Self::Member { group, member } => put_names(MEMBER, &[group, member]),
            Self::Transaction(id) => put_names(TRANSACTION, &[id]),
        }
    }

    pub fn decode(key: Option<&'a [u8]>) -> Result<Self, FormatError> {
        key.and_then(Self::parse).ok_or(FormatError::Key)
    }

    fn parse(mut key: &'a [u8]) -> Option<Self> {
        let key = &mut key;
        Some(match key.try_get_u16().ok()? {
            OFFSET => Self::Offset {
                group: take_name(key)?,
                topic: take_name(key)?,
                partition: key.try_get_i32().ok()?,
            },
            GROUP => Self::Group(take_name(key)?),
            MEMBER => Self::Member {
                group: take_name(key)?,
                member: take_name(key)?,
            },
            TRANSACTION => Self::Transaction(take_name(key)?),
            _ => return None,
        })
    }
}

fn put_names(kind: u16, names: &[&str]) -> Vec<u8> {
    let mut key = Vec::with_capacity(64);
    key.put_u16(kind);
    for name in names {
        key.put_u16(
            name.len()
                .try_into()
                .expect("names are checked before they are stored"),
        );
        key.put_slice(name.as_bytes());
    }
    key
}

fn take_name<'a>(key: &mut &'a [u8]) -> Option<&'a str> {
    let length = usize::from(key.try_get_u16().ok()?);
    str::from_utf8(key.split_off(..length)?).ok()
}

pub(crate) fn encode_value(value: &impl Message) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1 + value.encoded_len());
    bytes.push(VERSION);
    value.encode(&mut bytes).expect("a vector grows as needed");
    bytes
}

pub(crate) fn decode_value<T: Message + Default>(mut bytes: &[u8]) -> Result<T, FormatError> {
    match bytes.try_get_u8().unwrap_or(0) {
        VERSION => Ok(T::decode(bytes)?),
        other => Err(FormatError::Version(other)),
    }
}
