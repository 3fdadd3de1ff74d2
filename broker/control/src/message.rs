//! What control planes say to each other. Any message may be lost, delayed or doubled.

use ottla_metadata::{Broker, Incarnation, MetadataIndex, Reply, Request, protobuf};
use ottla_wire::{BrokerEpoch, PartitionId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// From the controller, it says that one is active. From anyone, it makes the driver dial, and
    /// so find out whether the other is there.
    Ping,
    Register(Box<Registration>),
    Heartbeat(Heartbeat),
    /// Why the controller has not granted a registration or a stop.
    Wait(String),
    Call(Call),
    Answer(Answer),
    Sizes(Vec<(PartitionId, u64)>),
    /// The data thread of this run has been silent for a whole session. A new controller would
    /// otherwise wait another one to find that out.
    Stalled(BrokerEpoch),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Registration {
    /// The controller sets its epoch and state.
    pub broker: Broker,
    /// The registration that the node saw in its image. A message of an earlier run that arrives
    /// late names an older one, and so cannot displace the run that is alive.
    pub replaces: Option<BrokerEpoch>,
    pub damaged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Heartbeat {
    pub epoch: BrokerEpoch,
    /// How far the data thread is, which is what clients see.
    pub applied: MetadataIndex,
    /// As in [`Call`].
    pub oldest_call: u64,
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    WhenSafe,
    Now,
}

/// A call's name in the whole cluster, given the node that makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub incarnation: Incarnation,
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    /// Only the controller of this term may decide it.
    pub term: u64,
    pub ticket: Ticket,
    /// The caller has given up on, or has the answer to, every serial below this.
    pub oldest_call: u64,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Answer {
    pub term: u64,
    pub ticket: Ticket,
    /// The metadata that the reply speaks of.
    pub index: MetadataIndex,
    /// `None` for a request that could not be decoded.
    pub reply: Option<Reply>,
}

protobuf!(enum Message {
    1: Ping {},
    2: Register { 1: 0 as registration },
    3: Heartbeat { 1: 0 as heartbeat },
    4: Wait { 1: 0 as reason },
    5: Call { 1: 0 as call },
    6: Answer { 1: 0 as answer },
    7: Sizes { 1: 0 as sizes },
    8: Stalled { 1: 0 as epoch },
});
protobuf!(struct Registration { 1: broker, 2: replaces, 3: damaged });
protobuf!(struct Heartbeat { 1: epoch, 2: applied, 3: oldest_call, 4: stop });
protobuf!(enum Stop { 1: WhenSafe {}, 2: Now {} });
protobuf!(struct Ticket { 1: incarnation, 2: serial });
protobuf!(struct Call { 1: term, 2: ticket, 3: oldest_call, 4: request });
protobuf!(struct Answer { 1: term, 2: ticket, 3: index, 4: reply });
