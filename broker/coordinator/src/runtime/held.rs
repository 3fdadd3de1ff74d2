//! Replies that are written but may not go out yet.

use std::collections::BTreeMap;

use kafka_protocol::protocol::Encodable;
use ottla_wire::{ErrorCode, api};

use crate::Output;
use crate::context::Call;

/// Encoding a reply, in a form that a trait object can have.
pub(crate) trait Encode {
    fn answer(&self, call: Call) -> Output;
}

impl<R: Encodable> Encode for R {
    fn answer(&self, Call { caller, header }: Call) -> Output {
        match api::reply(&header, self) {
            Ok(payload) => Output::Reply(caller.ticket, payload),
            Err(error) => {
                tracing::warn!(%error, client = %caller.address, "closing a connection");
                Output::Close(caller.ticket)
            }
        }
    }
}

/// A reply that can be turned into a refusal after it has been written.
pub(crate) trait Response: Encode + Send + 'static {
    /// `entry` is the position of a group or an id, where one request names several.
    fn refuse(&mut self, error: ErrorCode, entry: usize, version: i16);
}

/// Implements [`Response`] for replies whose refusal is an error code and defaults.
macro_rules! refused_by_code {
    ($($response:ty),*) => {$(
        impl $crate::runtime::Response for $response {
            fn refuse(&mut self, error: ottla_wire::ErrorCode, _entry: usize, _version: i16) {
                *self = Self::default().with_error_code(error.code());
            }
        }
    )*};
}
pub(crate) use refused_by_code;

struct Held {
    call: Call,
    response: Box<dyn Response>,
    unsettled: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HeldId(u64);

#[derive(Default)]
pub(crate) struct HeldReplies {
    held: BTreeMap<HeldId, Held>,
    last: HeldId,
}

impl HeldReplies {
    /// Keeps `response` until it has been settled `unsettled` times, which must be at least once.
    pub fn hold(&mut self, call: Call, response: impl Response, unsettled: usize) -> HeldId {
        self.last.0 += 1;
        let response = Box::new(response);
        self.held.insert(
            self.last,
            Held {
                call,
                response,
                unsettled,
            },
        );
        self.last
    }

    pub fn settle(&mut self, id: HeldId, entry: usize, error: Option<ErrorCode>) -> Option<Output> {
        let held = self.held.get_mut(&id)?;
        if let Some(error) = error {
            held.response.refuse(error, entry, held.call.version());
        }
        held.unsettled -= 1;
        if held.unsettled > 0 {
            return None;
        }
        let Held { call, response, .. } = self.held.remove(&id)?;
        Some(response.answer(call))
    }
}
