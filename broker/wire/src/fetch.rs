//! Fetch, versions 4 to 18, coded by hand so that records go out from where they are stored.

use bytes::{Buf, BytesMut};
use kafka_protocol::protocol::StrBytes;

use crate::api::{DecodeError, Header};
use crate::fields::{Reader, Writer};
use crate::{
    Endpoint, ErrorCode, Leader, LeaderEpoch, NodeId, Offset, Payload, ProducerId, Topic, topic,
};

const REPLICA_STATE_TAG: usize = 1;
const DIVERGING_EPOCH_TAG: usize = 0;
const CURRENT_LEADER_TAG: usize = 1;

/// A field that a version lacks has Kafka's default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Negative for a consumer.
    pub replica_id: i32,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub read_committed: bool,
    pub session_id: i32,
    pub session_epoch: i32,
    pub topics: Vec<Topic<Partition>>,
    /// Partitions to take out of the session.
    pub forgotten: Vec<Topic<i32>>,
    pub rack: StrBytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    pub current_leader_epoch: LeaderEpoch,
    pub offset: Offset,
    pub last_fetched_epoch: LeaderEpoch,
    pub max_bytes: i32,
}

impl Request {
    pub fn parse(mut body: BytesMut, version: i16) -> Result<Self, DecodeError> {
        let by_id = version >= 13;
        let mut fields = Reader::new(&mut body, version >= 12);
        let mut request = Self {
            replica_id: fields.i32_if(version < 15, -1)?,
            max_wait_ms: fields.i32()?,
            min_bytes: fields.i32()?,
            max_bytes: fields.i32()?,
            read_committed: match fields.i8()? {
                level @ 0..=1 => level == 1,
                _ => return Err(DecodeError::malformed("the isolation level is not 0 or 1")),
            },
            session_id: fields.i32_if(version >= 7, 0)?,
            session_epoch: fields.i32_if(version >= 7, -1)?,
            topics: fields.topics(by_id, |fields| Partition::read(fields, version))?,
            forgotten: match version {
                7.. => fields.topics(by_id, Reader::i32)?,
                _ => Vec::new(),
            },
            rack: match version {
                11.. => fields.string()?,
                _ => StrBytes::new(),
            },
        };
        fields.tags(|tag, mut value| {
            if tag == REPLICA_STATE_TAG && version >= 15 {
                request.replica_id = value.try_get_i32().unwrap_or(-1);
            }
        })?;
        Ok(request)
    }
}

impl Partition {
    fn read(fields: &mut Reader<'_>, version: i16) -> Result<Self, DecodeError> {
        let index = fields.i32()?;
        let current_leader_epoch = LeaderEpoch(fields.i32_if(version >= 9, -1)?);
        let offset = Offset(fields.i64()?);
        let last_fetched_epoch = LeaderEpoch(fields.i32_if(version >= 12, -1)?);
        if version >= 5 {
            let _followers_log_start = fields.i64()?;
        }
        let max_bytes = fields.i32()?;
        fields.skip_tags()?;
        Ok(Self {
            index,
            current_leader_epoch,
            offset,
            last_fetched_epoch,
            max_bytes,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub throttle_time_ms: i32,
    /// An error of the session, not of a partition.
    pub error: Option<ErrorCode>,
    pub session_id: i32,
    pub topics: Vec<Topic<Outcome>>,
    /// One for each leader that an outcome names.
    pub endpoints: Vec<Endpoint>,
}

/// A transaction whose records a `read_committed` consumer must skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
}

/// The offsets that every answer for a partition reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub log_start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

impl Bounds {
    pub const UNKNOWN: Self = Self {
        log_start: Offset::NONE,
        last_stable: Offset::NONE,
        high_watermark: Offset::NONE,
    };
}

/// What one partition answers.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub index: i32,
    pub error: Option<ErrorCode>,
    pub bounds: Bounds,
    /// Never null, even beside an error: librdkafka can't read that.
    pub records: Payload,
    /// `None` unless the consumer reads committed records only.
    pub aborted: Option<Vec<Aborted>>,
    pub preferred_replica: Option<NodeId>,
    pub leader: Option<Leader>,
    /// The last epoch that the reader shares with this log, and its end. Never beside an error.
    pub diverging: Option<(LeaderEpoch, Offset)>,
}

impl Outcome {
    pub fn new(index: i32, bounds: Bounds, records: Payload) -> Self {
        Self {
            index,
            error: None,
            bounds,
            records,
            aborted: None,
            preferred_replica: None,
            leader: None,
            diverging: None,
        }
    }

    pub fn error(index: i32, code: ErrorCode) -> Self {
        Self {
            error: Some(code),
            ..Self::new(index, Bounds::UNKNOWN, Payload::default())
        }
    }

    fn write(self, frame: &mut Writer, version: i16) {
        frame.i32(self.index);
        frame.error(self.error.map(|code| match code {
            ErrorCode::KafkaStorageError if version < 6 => ErrorCode::NotLeaderOrFollower,
            code => code,
        }));
        frame.i64(self.bounds.high_watermark.0);
        frame.i64(self.bounds.last_stable.0);
        if version >= 5 {
            frame.i64(self.bounds.log_start.0);
        }
        match self.aborted {
            None => frame.length(None),
            Some(aborted) => frame.array(aborted, |frame, aborted| {
                frame.i64(aborted.producer.0);
                frame.i64(aborted.first.0);
                frame.no_tags();
            }),
        }
        if version >= 11 {
            frame.i32(self.preferred_replica.map_or(-1, |replica| replica.0));
        }
        frame.length(Some(self.records.len()));
        frame.payload(self.records);
        match self.diverging.filter(|_| version >= 12) {
            Some((epoch, end)) => frame.one_tag(DIVERGING_EPOCH_TAG, |field| {
                field.i32(epoch.0);
                field.i64(end.0);
                field.no_tags();
            }),
            None => frame.leader_tag(CURRENT_LEADER_TAG, self.leader.filter(|_| version >= 16)),
        }
    }
}

impl Reply {
    /// The frame that answers `request`. What its version has no field for is left out.
    pub fn encode(self, request: &Header) -> Payload {
        let version = request.version;
        let mut frame = Writer::reply(request, 256 + topic::estimate(&self.topics, 42));
        frame.i32(self.throttle_time_ms);
        if version >= 7 {
            frame.error(self.error);
            frame.i32(self.session_id);
        }
        frame.topics(self.topics, |frame, outcome| outcome.write(frame, version));
        frame.endpoints_tag(if version >= 16 { &self.endpoints } else { &[] });
        frame.finish()
    }
}
