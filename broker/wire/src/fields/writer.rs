//! Writing a reply's fields into a frame.

use bytes::{BufMut, BytesMut};

use crate::api::{ApiKey, Header};
use crate::{Endpoint, ErrorCode, FrameWriter, Leader, Payload, Topic, TopicRef, varint};

pub(crate) struct Writer {
    frame: FrameWriter,
    flexible: bool,
}

impl Writer {
    /// Starts the frame that answers `request`, with room for a body of `capacity` bytes.
    pub(crate) fn reply(request: &Header, capacity: usize) -> Self {
        let mut frame = Self::new(request.is_flexible(), capacity + 16);
        frame.i32(request.correlation_id);
        // A client reads this reply before it knows which versions we have.
        if request.key != ApiKey::ApiVersions as i16 {
            frame.no_tags();
        }
        frame
    }

    fn new(flexible: bool, capacity: usize) -> Self {
        Self {
            frame: FrameWriter::with_capacity(capacity),
            flexible,
        }
    }

    pub(crate) fn buffer(&mut self) -> &mut BytesMut {
        self.frame.inline()
    }

    pub(crate) fn i32(&mut self, value: i32) {
        self.buffer().put_i32(value);
    }

    pub(crate) fn i64(&mut self, value: i64) {
        self.buffer().put_i64(value);
    }

    pub(crate) fn error(&mut self, error: Option<ErrorCode>) {
        self.buffer().put_i16(error.map_or(0, |error| error.code()));
    }

    /// Text beyond the protocol's limit is left out.
    pub(crate) fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        match self.flexible {
            true => self.length(text.map(str::len)),
            false => self
                .buffer()
                .put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.buffer().put_slice(text.unwrap_or_default().as_bytes());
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
                TopicRef::Id(id) => frame.buffer().put_slice(id.0.as_bytes()),
            }
            frame.array(partitions, &partition);
            frame.no_tags();
        });
    }

    /// The bytes of `payload`, without a length.
    pub(crate) fn payload(&mut self, payload: Payload) {
        self.frame.append(payload);
    }

    /// Ends a struct that has no tagged fields.
    pub(crate) fn no_tags(&mut self) {
        if self.flexible {
            self.buffer().put_u8(0);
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

    pub(crate) fn finish(self) -> Payload {
        self.frame.finish()
    }

    pub(crate) fn one_tag(&mut self, tag: usize, write: impl FnOnce(&mut Self)) {
        let mut field = Self::new(true, 16);
        write(&mut field);
        let length = field.frame.len();
        for number in [1, tag, length] {
            self.varint(number);
        }
        let written = field.buffer();
        self.buffer().put_slice(&written[written.len() - length..]);
    }

    fn varint(&mut self, value: usize) {
        varint::put_unsigned(self.buffer(), value as u64);
    }
}
