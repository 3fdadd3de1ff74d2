//! Writing a reply's fields into a frame.

use bytes::{BufMut, BytesMut};

use crate::api::{ApiKey, Header};
use crate::{Chunk, Endpoint, ErrorCode, Leader, Payload, Topic, TopicRef, varint};

/// Up to this size, a copy costs less than another entry in a vectored write.
const INLINE_BYTES: usize = 1024;
const PREFIX_LEN: usize = 4;

pub(crate) struct Writer {
    /// The fields, and the chunks that were small enough to copy.
    buffer: BytesMut,
    /// The other chunks, each with the position in `buffer` at which it belongs.
    spliced: Vec<(usize, Chunk)>,
    flexible: bool,
}

impl Writer {
    /// Starts the frame that answers `request`, with room for a body of `capacity` bytes.
    pub(crate) fn reply(request: &Header, capacity: usize) -> Self {
        let mut frame = Self::new(request.is_flexible(), capacity + 16);
        frame.i32(0);
        frame.i32(request.correlation_id);
        // A client reads this reply before it knows which versions we have.
        if request.key != ApiKey::ApiVersions as i16 {
            frame.no_tags();
        }
        frame
    }

    fn new(flexible: bool, capacity: usize) -> Self {
        Self {
            buffer: BytesMut::with_capacity(capacity),
            spliced: Vec::new(),
            flexible,
        }
    }

    pub(crate) fn buffer(&mut self) -> &mut BytesMut {
        &mut self.buffer
    }

    pub(crate) fn i32(&mut self, value: i32) {
        self.buffer.put_i32(value);
    }

    pub(crate) fn i64(&mut self, value: i64) {
        self.buffer.put_i64(value);
    }

    pub(crate) fn error(&mut self, error: Option<ErrorCode>) {
        self.buffer.put_i16(error.map_or(0, |error| error.code()));
    }

    /// Text beyond the protocol's limit is left out.
    pub(crate) fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        match self.flexible {
            true => self.length(text.map(str::len)),
            false => self
                .buffer
                .put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.buffer.put_slice(text.unwrap_or_default().as_bytes());
    }

    /// The length of an array or a blob. `None` is a null.
    pub(crate) fn length(&mut self, length: Option<usize>) {
        match self.flexible {
            true => self.varint(length.map_or(0, |length| length + 1)),
            false => self.i32(length.map_or(-1, |length| length as i32)),
        }
    }

    pub(crate) fn array<T>(
        &mut self,
        elements: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut element: impl FnMut(&mut Self, T),
    ) {
        let elements = elements.into_iter();
        self.length(Some(elements.len()));
        elements.for_each(|value| element(self, value));
    }

    /// An array of topics, named as the request named them.
    pub(crate) fn topics<P>(&mut self, topics: Vec<Topic<P>>, partition: impl Fn(&mut Self, P)) {
        self.array(topics, |frame, Topic { topic, partitions }| {
            match topic {
                TopicRef::Name(name) => frame.string(Some(&name)),
                TopicRef::Id(id) => frame.buffer.put_slice(id.0.as_bytes()),
            }
            frame.array(partitions, &partition);
            frame.no_tags();
        });
    }

    /// The bytes of `payload`, without a length.
    pub(crate) fn payload(&mut self, payload: Payload) {
        for chunk in payload {
            match chunk {
                Chunk::Bytes(bytes) if bytes.len() <= INLINE_BYTES => self.buffer.put_slice(&bytes),
                chunk => self.spliced.push((self.buffer.len(), chunk)),
            }
        }
    }

    /// Ends a struct that has no tagged fields.
    pub(crate) fn no_tags(&mut self) {
        if self.flexible {
            self.buffer.put_u8(0);
        }
    }

    /// Ends a partition, with its current leader as a tagged field.
    pub(crate) fn leader_tag(&mut self, tag: usize, leader: Option<Leader>) {
        let Some(leader) = leader else {
            return self.no_tags();
        };
        self.one_tag(tag, |field| {
            field.i32(leader.id.0);
            field.i32(leader.epoch.0);
            field.no_tags();
        });
    }

    /// Ends a reply, with the addresses of the leaders that it names as a tagged field.
    pub(crate) fn endpoints_tag(&mut self, endpoints: &[Endpoint]) {
        if endpoints.is_empty() {
            return self.no_tags();
        }
        self.one_tag(0, |field| {
            field.array(endpoints, |field, endpoint| {
                field.i32(endpoint.id.0);
                field.string(Some(&endpoint.host));
                field.i32(endpoint.port.into());
                field.string(endpoint.rack.as_deref());
                field.no_tags();
            });
        });
    }

    pub(crate) fn finish(mut self) -> Payload {
        let spliced: usize = self.spliced.iter().map(|(_, chunk)| chunk.len()).sum();
        let length = (self.buffer.len() - PREFIX_LEN + spliced) as u32;
        self.buffer[..PREFIX_LEN].copy_from_slice(&length.to_be_bytes());
        let (mut rest, mut written) = (self.buffer.freeze(), 0);
        let mut payload = Payload::default();
        for (position, chunk) in self.spliced {
            payload.push(Chunk::Bytes(rest.split_to(position - written)));
            payload.push(chunk);
            written = position;
        }
        payload.push(Chunk::Bytes(rest));
        payload
    }

    fn one_tag(&mut self, tag: usize, write: impl FnOnce(&mut Self)) {
        let mut field = Self::new(true, 16);
        write(&mut field);
        for number in [1, tag, field.buffer.len()] {
            self.varint(number);
        }
        self.buffer.put_slice(&field.buffer);
    }

    fn varint(&mut self, value: usize) {
        varint::put_unsigned(&mut self.buffer, value as u64);
    }
}
