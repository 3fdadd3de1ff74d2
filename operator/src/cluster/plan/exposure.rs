//! Certificates, and the addresses of listeners for clients outside.

use std::collections::BTreeMap;
use std::ops::ControlFlow::Continue;

use ottla_metadata::Layout;

use super::{Next, Pass, wait};
use crate::cluster::exposure::{Address, external};
use crate::cluster::ledger::Seat;

impl Pass<'_> {
    /// No pod can start without its Secrets.
    pub(super) fn require_certificates(&self) -> Next {
        match &self.seen.ca {
            Ok(_) => Continue(()),
            Err(cause) => wait("WaitingForCertificates", cause),
        }
    }

    /// What the node is to be advertised as. While its pod has no node, it keeps what it had.
    pub(super) fn advertised(&self, seat: Seat<'_>, old: &Layout) -> BTreeMap<u16, Address> {
        let now = self
            .seen
            .exposure
            .brokers
            .get(&self.names.pod(seat.pool, seat.ordinal));
        let known = |port| {
            [now, old.advertised.get(&seat.id)]
                .into_iter()
                .find_map(|it| it?.get(&port))
        };
        external(self.cluster)
            .filter_map(|it| Some((it.port, known(it.port)?.clone())))
            .collect()
    }

    pub(super) fn await_addresses(&self) -> Next {
        match &self.seen.exposure.pending {
            Some(name) => wait(
                "WaitingForAddress",
                format!("Service {name} has no address yet"),
            ),
            None => Continue(()),
        }
    }
}
