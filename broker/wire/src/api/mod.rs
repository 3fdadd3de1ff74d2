//! Requests and replies as frames: headers, versions, and the bodies that `kafka-protocol` codes.
//!
//! A frame that comes in has lost its length prefix. A frame that goes out has one.

mod errors;
mod header;
mod metered;

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsResponse, InitProducerIdRequest, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, Message, Request};

pub use errors::ReplyShape;
pub use header::Header;
pub use kafka_protocol::messages::ApiKey;

use crate::fields::Writer;
use crate::{ErrorCode, Payload};
use metered::Metered;

/// The keys of Ottla's own calls: the controller's, and a broker's for backups. They have the plain
/// headers, without tagged fields.
pub const PRIVATE_KEYS: [i16; 2] = [10_000, 10_001];
/// The most elements that one array in a request may have. It also bounds the partitions in all of
/// a Produce or Fetch request.
pub const MAX_ELEMENTS: usize = 250_000;
/// The most fields that a request may have in all.
pub const MAX_FIELDS: usize = 2_000_000;

/// A frame that can't be understood. As in Kafka, the answer is to close the connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the frame ends in the middle of a field")]
    Truncated,
    #[error("API key {0} does not exist")]
    UnknownKey(i16),
    #[error("version {1} of {0:?} is not supported")]
    Version(ApiKey, i16),
    #[error("the request has over {MAX_ELEMENTS} elements or {MAX_FIELDS} fields: split it")]
    TooComplex,
    #[error("the frame is malformed: {0}")]
    Malformed(String),
}

impl DecodeError {
    pub(crate) fn malformed(cause: impl std::fmt::Display) -> Self {
        Self::Malformed(cause.to_string().trim_end().to_owned())
    }
}

/// A message that its version can't hold. A client can cause this: a string stored through a newer
/// version may be too long for an older one. Close that connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} does not fit version {version}: {cause}")]
pub struct EncodeError {
    message: &'static str,
    version: i16,
    cause: String,
}

/// The versions that Kafka 4.4 serves.
pub fn versions(key: ApiKey) -> RangeInclusive<i16> {
    let range = match key {
        // The reply's schema has one more version, which Kafka does not offer yet.
        ApiKey::InitProducerId => InitProducerIdRequest::VERSIONS,
        _ => key.valid_versions(),
    };
    range.min..=range.max
}

/// The entry for `key` in an ApiVersions reply.
pub fn advertised(key: ApiKey) -> ApiVersion {
    let (min, max) = versions(key).into_inner();
    // librdkafka before 2.11.1 stops compressing unless it sees Produce 0, which it never sends.
    let min = if key == ApiKey::Produce { 0 } else { min };
    ApiVersion::default()
        .with_api_key(key as i16)
        .with_min_version(min)
        .with_max_version(max)
}

/// Decodes the body of a request, in memory bounded by [`MAX_ELEMENTS`] and [`MAX_FIELDS`].
///
/// Bytes after the body are ignored, since librdkafka sends some. The strings in the result keep
/// all of `body` alive: copy those that outlive the request.
pub fn decode<T: Decodable>(body: Bytes, version: i16) -> Result<T, DecodeError> {
    let mut body = Metered::new(body);
    T::decode(&mut body, version).map_err(|cause| match body.hit_a_limit() {
        true => DecodeError::TooComplex,
        false => DecodeError::malformed(cause),
    })
}

/// Encodes a body, without a header.
pub fn encode(body: &impl Encodable, version: i16) -> Result<Bytes, EncodeError> {
    let mut encoded = BytesMut::new();
    append(&mut encoded, body, version)?;
    Ok(encoded.freeze())
}

/// The frame that answers a request.
pub fn reply(request: &Header, body: &impl Encodable) -> Result<Payload, EncodeError> {
    let mut frame = Writer::reply(request, 0);
    append(frame.buffer(), body, request.version)?;
    Ok(frame.finish())
}

/// The frame that answers a request, from a body that is already encoded.
pub fn reply_encoded(request: &Header, body: Bytes) -> Payload {
    let mut frame = Writer::reply(request, 0);
    frame.payload(body.into());
    frame.finish()
}

/// The answer to an ApiVersions request that is newer than ours, in the layout of version 0, which
/// every client reads. The connection stays open, and the client asks again.
pub fn reply_to_newer_api_versions(request: &Header) -> Payload {
    let body = ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(vec![advertised(ApiKey::ApiVersions)]);
    reply_encoded(
        request,
        encode(&body, 0).expect("version 0 has these fields"),
    )
}

/// The frame that a client sends. `header` names the version.
pub fn request(header: &Header, body: &impl Encodable) -> Result<BytesMut, EncodeError> {
    let mut frame = BytesMut::new();
    frame.put_i32(0);
    header.write(&mut frame);
    append(&mut frame, body, header.version)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Reads the reply to an `R` as a client does: its correlation id and its body.
pub fn decode_reply<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<(i32, R::Response), DecodeError> {
    let key = ApiKey::try_from(R::KEY).map_err(|()| DecodeError::UnknownKey(R::KEY))?;
    let header = ResponseHeader::decode(&mut frame, key.response_header_version(version));
    let correlation_id = header.map_err(DecodeError::malformed)?.correlation_id;
    let body = R::Response::decode(&mut frame, version).map_err(DecodeError::malformed)?;
    Ok((correlation_id, body))
}

fn append<T: Encodable>(buffer: &mut BytesMut, body: &T, version: i16) -> Result<(), EncodeError> {
    let encoded = body.compute_size(version).and_then(|size| {
        buffer.reserve(size);
        body.encode(buffer, version)
    });
    encoded.map_err(|cause| EncodeError {
        message: std::any::type_name::<T>(),
        version,
        cause: cause.to_string(),
    })
}
