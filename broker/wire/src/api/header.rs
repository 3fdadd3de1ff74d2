//! The header of a request.

use bytes::{BufMut, BytesMut};
use kafka_protocol::protocol::StrBytes;

use super::{ApiKey, DecodeError, PRIVATE_KEYS, versions};
use crate::fields::Reader;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// One of Kafka's keys, or [`PRIVATE_KEYS`].
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
    /// Empty if the client sent none. It keeps the frame's buffer alive.
    pub client_id: StrBytes,
}

impl Header {
    /// Takes the header off the front of `frame`, which leaves the body.
    ///
    /// A version that Kafka does not serve is an error, except that of an ApiVersions request: see
    /// [`Self::is_newer_api_versions`].
    pub fn parse(frame: &mut BytesMut) -> Result<Self, DecodeError> {
        // The client id is in the old form even when the rest is flexible.
        let mut fields = Reader::new(frame, false);
        let (key, version, correlation_id) = (fields.i16()?, fields.i16()?, fields.i32()?);
        let header = Self {
            key,
            version,
            correlation_id,
            client_id: fields.nullable_string()?.unwrap_or_default(),
        };
        match header.api() {
            None if PRIVATE_KEYS.contains(&key) => {}
            None => return Err(DecodeError::UnknownKey(key)),
            Some(_) if header.is_newer_api_versions() => {}
            Some(api) if !versions(api).contains(&version) => {
                return Err(DecodeError::Version(api, version));
            }
            Some(_) => Reader::new(frame, header.is_flexible()).skip_tags()?,
        }
        Ok(header)
    }

    /// `None` for [`PRIVATE_KEYS`].
    pub fn api(&self) -> Option<ApiKey> {
        ApiKey::try_from(self.key).ok()
    }

    /// If so, leave the body alone and send [`super::reply_to_newer_api_versions`].
    pub fn is_newer_api_versions(&self) -> bool {
        self.key == ApiKey::ApiVersions as i16
            && !versions(ApiKey::ApiVersions).contains(&self.version)
    }

    /// Whether this version has compact lengths and tagged fields.
    pub(crate) fn is_flexible(&self) -> bool {
        self.api()
            .is_some_and(|api| api.request_header_version(self.version) >= 2)
    }

    pub(super) fn write(&self, frame: &mut BytesMut) {
        frame.put_i16(self.key);
        frame.put_i16(self.version);
        frame.put_i32(self.correlation_id);
        frame.put_i16(self.client_id.len() as i16);
        frame.put_slice(self.client_id.as_bytes());
        if self.is_flexible() {
            frame.put_u8(0);
        }
    }
}
