//! What an operation on one shard may do.

use std::time::Duration;

use bytes::BytesMut;
use ottla_wire::{ErrorCode, LeaderEpoch, Offset};

use super::journal::Journal;
use super::{GroupTimer, Recipient, Response, Runtime, Timer};
use crate::context::Call;
use crate::message::Outcome;
use crate::names::Name;
use crate::record::{self, Key};
use crate::{Context, Output, Shard};

/// The size at which a batch is closed, between two operations.
const FULL_BATCH_BYTES: usize = 512 * 1024;

/// The runtime, as seen from a shard that this node leads.
pub(crate) struct Scope<'a> {
    pub cx: &'a Context<'a>,
    pub shard: Shard,
    pub runtime: &'a mut Runtime,
}

impl Scope<'_> {
    fn journal(&mut self) -> &mut Journal {
        self.runtime
            .journals
            .get_mut(&self.shard)
            .expect("a scope is of a shard that we lead")
    }

    pub fn epoch(&mut self) -> LeaderEpoch {
        self.journal().epoch
    }

    /// The offset of the next record.
    pub fn written(&mut self) -> Offset {
        self.journal().written
    }

    pub fn committed(&mut self) -> Offset {
        self.journal().committed
    }

    /// Records up to the next [`Self::may_split`] share a batch, and so survive or vanish together.
    pub fn write(&mut self, key: Key<'_>, value: &impl prost::Message) {
        self.push(key, Some(&record::encode_value(value)));
    }

    pub fn erase(&mut self, key: Key<'_>) {
        self.push(key, None);
    }

    fn push(&mut self, key: Key<'_>, value: Option<&[u8]>) {
        if self.journal().open_bytes() == 0 {
            self.runtime.unsealed.push(self.shard);
        }
        let unix_ms = self.cx.now.unix_ms;
        self.journal().push(unix_ms, &key.encode(), value);
    }

    /// Allows a new batch to start here.
    pub fn may_split(&mut self) {
        if self.journal().open_bytes() >= FULL_BATCH_BYTES {
            self.runtime.seal(self.shard);
        }
    }

    /// Writes a batch that belongs to a producer, and so can't share with other records.
    pub fn write_batch(&mut self, batch: BytesMut, records: i32) {
        let shard = self.shard;
        self.runtime.seal(shard);
        self.journal().written = self.written() + records.into();
        self.runtime.output(Output::Append { shard, batch });
    }

    /// Replies once all that the shard has written is committed.
    pub fn respond(&mut self, call: Call, response: impl Response) {
        self.runtime
            .respond(self.cx, call, response, [(self.shard, 0)]);
    }

    /// Like [`Self::respond`], with a refusal in place of the reply if the operation failed.
    pub fn conclude<R: Response + Default>(&mut self, call: Call, result: Result<R, ErrorCode>) {
        let response = result.unwrap_or_else(|error| call.refusal(error));
        self.respond(call, response);
    }

    /// Tells `recipient` once all that the shard has written is committed.
    pub fn notify(&mut self, recipient: Recipient, outcome: Option<Outcome>) {
        self.runtime.wait(self.cx, self.shard, recipient, outcome);
    }

    pub fn set_timer(&mut self, timer: Timer, after: Duration) {
        self.runtime
            .deadlines
            .set(timer, self.cx.now.moment + after);
    }

    pub fn set_group_timer(&mut self, group: &Name, timer: GroupTimer, after: Duration) {
        self.set_timer(Timer::Group(self.shard, group.clone(), timer), after);
    }

    pub fn cancel_group_timer(&mut self, group: &Name, timer: GroupTimer) {
        self.runtime
            .deadlines
            .cancel(Timer::Group(self.shard, group.clone(), timer));
    }
}
