//! Produce, versions 3 to 13, coded by hand so that batches stay where the socket put them.

use bytes::BytesMut;
use kafka_protocol::protocol::StrBytes;

use crate::api::{DecodeError, Header};
use crate::fields::{Reader, Writer};
use crate::{Endpoint, ErrorCode, Leader, Offset, Payload, Refusal, Topic, topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub transactional_id: Option<StrBytes>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: Vec<Topic<Partition>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    /// A slice of the request, not yet [validated](crate::validate).
    pub records: BytesMut,
}

impl Request {
    pub fn parse(mut body: BytesMut, version: i16) -> Result<Self, DecodeError> {
        let mut fields = Reader::new(&mut body, version >= 9);
        let request = Self {
            transactional_id: fields.nullable_string()?,
            acks: fields.i16()?,
            timeout_ms: fields.i32()?,
            topics: fields.topics(version >= 13, |fields| {
                let (index, records) = (fields.i32()?, fields.blob()?);
                fields.skip_tags()?;
                Ok(Partition { index, records })
            })?,
        };
        fields.skip_tags()?;
        Ok(request)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub topics: Vec<Topic<Outcome>>,
    pub throttle_time_ms: i32,
    /// One for each leader that an outcome names.
    pub endpoints: Vec<Endpoint>,
}

/// What became of one partition's batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub index: i32,
    pub base_offset: Offset,
    /// Only for a topic whose timestamps are append times.
    pub append_time_ms: Option<i64>,
    pub log_start: Offset,
    /// An empty message is sent as none.
    pub refusal: Option<Box<Refusal>>,
    pub leader: Option<Leader>,
}

impl Outcome {
    pub fn appended(index: i32, base_offset: Offset, log_start: Offset) -> Self {
        Self {
            index,
            base_offset,
            append_time_ms: None,
            log_start,
            refusal: None,
            leader: None,
        }
    }

    pub fn refused(index: i32, refusal: Refusal) -> Self {
        Self {
            refusal: Some(Box::new(refusal)),
            ..Self::appended(index, Offset::NONE, Offset::NONE)
        }
    }

    /// A refusal that its code explains well enough.
    pub fn error(index: i32, code: ErrorCode) -> Self {
        Self::refused(index, Refusal::new(code, ""))
    }

    pub fn code(&self) -> Option<ErrorCode> {
        self.refusal.as_ref().map(|refusal| refusal.code)
    }

    fn write(self, frame: &mut Writer, version: i16) {
        frame.i32(self.index);
        frame.error(self.code().map(|code| match code {
            ErrorCode::KafkaStorageError if version < 4 => ErrorCode::NotLeaderOrFollower,
            code => code,
        }));
        frame.i64(self.base_offset.0);
        frame.i64(self.append_time_ms.unwrap_or(-1));
        if version >= 5 {
            frame.i64(self.log_start.0);
        }
        if version >= 8 {
            let refusal = self.refusal.as_deref();
            let record_errors = refusal.map_or(&[][..], |refusal| &refusal.record_errors);
            frame.array(record_errors, |frame, error| {
                frame.i32(error.index);
                frame.string(Some(&error.message));
                frame.no_tags();
            });
            let message = refusal.map(|refusal| refusal.message.as_str());
            frame.string(message.filter(|message| !message.is_empty()));
        }
        frame.leader_tag(0, self.leader.filter(|_| version >= 10));
    }
}

impl Reply {
    /// The frame that answers `request`. What its version has no field for is left out.
    pub fn encode(self, request: &Header) -> Payload {
        let version = request.version;
        let mut frame = Writer::reply(request, topic::estimate(&self.topics, 36));
        frame.topics(self.topics, |frame, outcome| outcome.write(frame, version));
        frame.i32(self.throttle_time_ms);
        frame.endpoints_tag(if version >= 10 { &self.endpoints } else { &[] });
        frame.finish()
    }
}
