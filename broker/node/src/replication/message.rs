//! The replication protocol, version 1: what two brokers say on their link.
//!
//! A frame is a 32-bit length and any number of messages. A message is a tag byte and its fields in
//! the order declared here, big-endian. The link's hello has settled the version.

use std::fmt;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use ottla_log::Legacy;
use ottla_metadata::MetadataIndex;
use ottla_wire::{BrokerEpoch, FrameWriter, LeaderEpoch, Offset, PartitionId, Payload, TopicId};
use uuid::Uuid;

/// One attempt of a follower to follow one leader epoch of a partition.
///
/// Both sides drop whatever names another stream, so nothing said under an older epoch, or before
/// a truncation, can be taken for current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StreamId {
    pub partition: PartitionId,
    pub attempt: u32,
}

/// A follower's opening statement of where its log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Follow {
    pub stream: StreamId,
    /// A leader that has seen less metadata than this keeps the request until it catches up.
    pub seen: MetadataIndex,
    pub broker_epoch: BrokerEpoch,
    pub leader_epoch: LeaderEpoch,
    /// The epoch of its last batch.
    pub last_epoch: LeaderEpoch,
    pub end: Offset,
}

/// The offsets that a leader decides for all replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Marks {
    pub start: Offset,
    pub committed: Offset,
    /// Below it, every assigned replica has compacted, so tombstones and markers may go.
    pub horizon: Offset,
}

/// What a follower has on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Held {
    pub start: Offset,
    pub end: Offset,
    pub cleaned: Offset,
}

/// `R` holds records: a [`Payload`] on the way out, and [`Bytes`] on the way in.
#[derive(Debug, PartialEq)]
pub(super) enum Message<R> {
    Ping,
    /// The sender has taken in this many more bytes of frames, and has room for as many again.
    Credit(u64),
    Follow(Follow),
    /// The nearest epoch that the leader has, and where it ends there.
    Diverged(StreamId, LeaderEpoch, Offset),
    /// The logs have nothing in common: start again, empty, from this offset.
    Restart(StreamId, Offset, Legacy),
    /// The next batches, if any. The first push of a stream says that the logs match.
    Push(StreamId, Marks, R),
    Ack(StreamId, Held),
    /// For the coordinators, which have a protocol of their own.
    Coordination(R),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("a message is cut short")]
    Short,
    #[error("a message has the unknown tag {0}")]
    Tag(u8),
    #[error("the producers in a message are unreadable")]
    Legacy,
}

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self::Short
    }
}

/// Users' records stay out of the logs.
impl fmt::Display for Message<Bytes> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Push(stream, marks, records) => {
                write!(f, "Push({stream:?}, {marks:?}, {} bytes)", records.len())
            }
            Self::Coordination(bytes) => write!(f, "Coordination({} bytes)", bytes.len()),
            other => write!(f, "{other:?}"),
        }
    }
}

impl Message<Payload> {
    pub fn encode(self, frame: &mut FrameWriter) {
        let out = frame.inline();
        match self {
            Self::Ping => out.put_u8(0),
            Self::Credit(bytes) => {
                out.put_u8(1);
                out.put_u64(bytes);
            }
            Self::Follow(follow) => {
                put_stream(out, 2, follow.stream);
                out.put_u64(follow.seen.0);
                out.put_i64(follow.broker_epoch.0);
                out.put_i32(follow.leader_epoch.0);
                out.put_i32(follow.last_epoch.0);
                out.put_i64(follow.end.0);
            }
            Self::Diverged(stream, epoch, end) => {
                put_stream(out, 3, stream);
                out.put_i32(epoch.0);
                out.put_i64(end.0);
            }
            Self::Restart(stream, start, legacy) => {
                put_stream(out, 4, stream);
                out.put_i64(start.0);
                put_bytes(frame, legacy.encode().into());
            }
            Self::Push(stream, marks, records) => {
                put_stream(out, 5, stream);
                put_offsets(out, [marks.start, marks.committed, marks.horizon]);
                put_bytes(frame, records);
            }
            Self::Ack(stream, held) => {
                put_stream(out, 6, stream);
                put_offsets(out, [held.start, held.end, held.cleaned]);
            }
            Self::Coordination(bytes) => {
                out.put_u8(7);
                put_bytes(frame, bytes);
            }
        }
    }
}

impl Message<Bytes> {
    /// Takes the first message off `frame`.
    pub fn decode(frame: &mut Bytes) -> Result<Self, Malformed> {
        Ok(match frame.try_get_u8()? {
            0 => Self::Ping,
            1 => Self::Credit(frame.try_get_u64()?),
            2 => Self::Follow(Follow {
                stream: stream(frame)?,
                seen: MetadataIndex(frame.try_get_u64()?),
                broker_epoch: BrokerEpoch(frame.try_get_i64()?),
                leader_epoch: epoch(frame)?,
                last_epoch: epoch(frame)?,
                end: offset(frame)?,
            }),
            3 => Self::Diverged(stream(frame)?, epoch(frame)?, offset(frame)?),
            4 => {
                let (stream, start) = (stream(frame)?, offset(frame)?);
                let legacy = Legacy::decode(bytes(frame)?).ok_or(Malformed::Legacy)?;
                Self::Restart(stream, start, legacy)
            }
            5 => {
                let stream = stream(frame)?;
                let marks = Marks {
                    start: offset(frame)?,
                    committed: offset(frame)?,
                    horizon: offset(frame)?,
                };
                Self::Push(stream, marks, bytes(frame)?)
            }
            6 => {
                let stream = stream(frame)?;
                let held = Held {
                    start: offset(frame)?,
                    end: offset(frame)?,
                    cleaned: offset(frame)?,
                };
                Self::Ack(stream, held)
            }
            7 => Self::Coordination(bytes(frame)?),
            tag => return Err(Malformed::Tag(tag)),
        })
    }
}

fn put_stream(out: &mut impl BufMut, tag: u8, stream: StreamId) {
    out.put_u8(tag);
    out.put_u128(stream.partition.topic.0.as_u128());
    out.put_i32(stream.partition.index);
    out.put_u32(stream.attempt);
}

fn put_offsets(out: &mut impl BufMut, offsets: [Offset; 3]) {
    for offset in offsets {
        out.put_i64(offset.0);
    }
}

fn put_bytes(frame: &mut FrameWriter, bytes: Payload) {
    frame.inline().put_u32(bytes.len() as u32);
    frame.append(bytes);
}

fn stream(frame: &mut Bytes) -> Result<StreamId, Malformed> {
    let topic = TopicId(Uuid::from_u128(frame.try_get_u128()?));
    let index = frame.try_get_i32()?;
    Ok(StreamId {
        partition: PartitionId { topic, index },
        attempt: frame.try_get_u32()?,
    })
}

fn epoch(frame: &mut Bytes) -> Result<LeaderEpoch, Malformed> {
    Ok(LeaderEpoch(frame.try_get_i32()?))
}

fn offset(frame: &mut Bytes) -> Result<Offset, Malformed> {
    Ok(Offset(frame.try_get_i64()?))
}

fn bytes(frame: &mut Bytes) -> Result<Bytes, Malformed> {
    let len = frame.try_get_u32()? as usize;
    if len > frame.len() {
        return Err(Malformed::Short);
    }
    Ok(frame.split_to(len))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: &str = "000000000000000000000000000000aa0000000100000002";

    /// One of each, with the bytes that version 1 gives it for good.
    fn messages<R: From<Bytes>>() -> Vec<(Message<R>, String)> {
        let topic = TopicId(Uuid::from_u128(0xaa));
        let stream = StreamId {
            partition: PartitionId { topic, index: 1 },
            attempt: 2,
        };
        let follow = Follow {
            stream,
            seen: MetadataIndex(3),
            broker_epoch: BrokerEpoch(4),
            leader_epoch: LeaderEpoch(5),
            last_epoch: LeaderEpoch::NONE,
            end: Offset(6),
        };
        let marks = Marks {
            start: Offset(1),
            committed: Offset(2),
            horizon: Offset(3),
        };
        let held = Held {
            start: Offset(1),
            end: Offset(2),
            cleaned: Offset(3),
        };
        let offsets = format!("{:016x}{:016x}{:016x}", 1, 2, 3);
        let legacy = Legacy::decode(Bytes::from_static(b"\x0a\x02\x08\x07")).unwrap();
        let abc = || R::from(Bytes::from_static(b"abc"));
        vec![
            (Message::Ping, "00".into()),
            (Message::Credit(9), format!("01{:016x}", 9)),
            (
                Message::Follow(follow),
                format!("02{STREAM}{:016x}{:016x}00000005ffffffff{:016x}", 3, 4, 6),
            ),
            (
                Message::Diverged(stream, LeaderEpoch(7), Offset(8)),
                format!("03{STREAM}00000007{:016x}", 8),
            ),
            (
                Message::Restart(stream, Offset(8), legacy),
                format!("04{STREAM}{:016x}000000040a020807", 8),
            ),
            (
                Message::Push(stream, marks, abc()),
                format!("05{STREAM}{offsets}00000003616263"),
            ),
            (Message::Ack(stream, held), format!("06{STREAM}{offsets}")),
            (Message::Coordination(abc()), "0700000003616263".into()),
        ]
    }

    fn encoded(message: Message<Payload>) -> Bytes {
        let mut frame = FrameWriter::default();
        message.encode(&mut frame);
        frame.finish().to_bytes().unwrap().split_off(4)
    }

    #[test]
    fn every_message_keeps_its_bytes_and_reads_back() {
        for ((sent, golden), (expected, _)) in messages().into_iter().zip(messages()) {
            let mut bytes = encoded(sent);
            assert_eq!(format!("{bytes:x}"), golden);
            assert_eq!(Message::decode(&mut bytes), Ok(expected));
            assert!(bytes.is_empty());
        }
    }

    #[test]
    fn a_cut_or_unknown_message_is_an_error() {
        for (message, _) in messages() {
            let bytes = encoded(message);
            for len in 0..bytes.len() {
                assert_eq!(
                    Message::decode(&mut bytes.slice(..len)),
                    Err(Malformed::Short)
                );
            }
        }
        assert_eq!(
            Message::decode(&mut Bytes::from_static(&[99])),
            Err(Malformed::Tag(99))
        );
    }
}
