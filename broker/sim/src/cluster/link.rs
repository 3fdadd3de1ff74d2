//! A connection to a peer that is dialed again whenever it is lost.

use std::time::Duration;

use ottla_wire::{Moment, NodeId};

use crate::network::{Host, Network, Purpose, Socket};

const DIAL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Down { redial: Moment },
    Dialing { socket: Socket, give_up: Moment },
    Up(Socket),
}

impl Link {
    pub fn socket(self) -> Option<Socket> {
        match self {
            Self::Down { .. } => None,
            Self::Dialing { socket, .. } | Self::Up(socket) => Some(socket),
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        match *self {
            Self::Down { redial: at } | Self::Dialing { give_up: at, .. } => Some(at),
            Self::Up(_) => None,
        }
    }

    /// Dials afresh if it is time to, and says whether it was.
    pub fn maintain(
        &mut self,
        now: Moment,
        (from, to, purpose): (NodeId, NodeId, Purpose),
        network: &mut Network,
    ) -> bool {
        let is_due = self.deadline().is_some_and(|at| at <= now);
        if is_due {
            self.socket().into_iter().for_each(|old| network.close(old));
            let socket = network.dial(Host::Node(from), to, purpose);
            *self = Self::Dialing {
                socket,
                give_up: now + DIAL_TIMEOUT,
            };
        }
        is_due
    }
}
