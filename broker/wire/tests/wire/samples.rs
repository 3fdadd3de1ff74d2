//! Valid batches and frames, and ways to spoil them.

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::Request;
use ottla_wire::api::{self, ApiKey, Header};
use ottla_wire::{
    Batch, BatchBuilder, Compression, Endpoint, Leader, LeaderEpoch, NodeId, Payload, TopicId,
    TopicRef,
};
use uuid::Uuid;

pub const NOW: i64 = 1_800_000_000_000;
pub const TOPIC_ID: Uuid = Uuid::from_u128(0xfeed);
pub const LEADER: Leader = Leader {
    id: NodeId(2),
    epoch: LeaderEpoch(9),
};

pub const ATTRIBUTES_LOW: usize = 22;
pub const LAST_OFFSET_DELTA: usize = 23;
pub const MAX_TIMESTAMP: usize = 35;
pub const RECORD_COUNT: usize = 57;

/// Three records, of which the second is the newest and the last is a tombstone.
pub fn batch(compression: Compression) -> BytesMut {
    let mut builder = BatchBuilder::new(compression);
    builder.push(NOW - 5, Some(b"a"), Some(&[7; 300]));
    builder.push_with_headers(NOW, None, Some(b""), &[("h", Some(b"v")), ("null", None)]);
    builder.push(NOW - 900, Some(b"c"), None);
    builder.finish()
}

/// Makes the length and the checksum fit the bytes again.
pub fn resealed(mut batch: BytesMut) -> BytesMut {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch
}

pub fn patched(mut batch: BytesMut, at: usize, bytes: &[u8]) -> BytesMut {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    resealed(batch)
}

/// The header of `batch` before `body`, which `compression` made.
pub fn with_body(batch: &[u8], compression: Compression, body: &[u8]) -> BytesMut {
    let mut batch = BytesMut::from(&batch[..Batch::HEADER_LEN]);
    batch.extend_from_slice(body);
    patched(batch, ATTRIBUTES_LOW, &[compression as u8])
}

/// Each record of a batch, printed.
pub fn contents(batch: &[u8]) -> Vec<String> {
    let records = Batch::parse(batch).unwrap().records().unwrap();
    records
        .iter()
        .map(|record| format!("{:?}", record.unwrap()))
        .collect()
}

pub fn header(key: ApiKey, version: i16) -> Header {
    Header {
        key: key as i16,
        version,
        correlation_id: 77,
        client_id: "tester".into(),
    }
}

pub fn topic_name() -> TopicName {
    TopicName("orders".into())
}

pub fn topic_ref(version: i16) -> TopicRef {
    match version {
        13.. => TopicRef::Id(TopicId(TOPIC_ID)),
        _ => TopicRef::Name(topic_name().0),
    }
}

pub fn endpoint() -> Endpoint {
    Endpoint {
        id: LEADER.id,
        host: "two".into(),
        port: 40_000,
        rack: Some("b".into()),
    }
}

/// A frame without its length prefix, which must be right.
pub fn unprefixed(frame: &Payload) -> Bytes {
    let mut frame = frame.to_bytes().unwrap();
    assert_eq!(frame.get_u32() as usize, frame.len());
    frame
}

/// The reply in `frame`, which must be byte for byte what `kafka-protocol` would write for it.
pub fn canonical_reply<R: Request>(request: &Header, frame: &Payload) -> R::Response {
    let (id, reply) = api::decode_reply::<R>(unprefixed(frame), request.version).unwrap();
    assert_eq!(id, request.correlation_id);
    assert_eq!(
        unprefixed(frame),
        unprefixed(&api::reply(request, &reply).unwrap())
    );
    reply
}
