//! Sharing a bounded amount of memory among the large requests that clients are sending.

use std::collections::VecDeque;
use std::time::Duration;

use ottla_node::ConnId;
use ottla_wire::Moment;
use rustc_hash::FxHashMap;

/// For all large requests together. One that is larger by itself is taken alone.
const ROOM: usize = 64 << 20;
/// How long a client may take over a request while others wait for its room.
const PATIENCE: Duration = Duration::from_secs(5);

/// Room is given for a whole request before it is read, in turn, so half-read requests can't fill
/// it and wait for each other.
#[derive(Default)]
pub(crate) struct Intake {
    used: usize,
    holders: FxHashMap<ConnId, (usize, Moment)>,
    waiting: VecDeque<(ConnId, usize)>,
}

impl Intake {
    pub fn holds(&self, client: ConnId) -> bool {
        self.holders.contains_key(&client)
    }

    /// Takes room at once if nobody waits and there is any, or else joins the queue. Call it once a
    /// request.
    pub fn ask(&mut self, now: Moment, client: ConnId, bytes: usize) {
        self.waiting.push_back((client, bytes));
        if self.waiting.len() == 1 {
            self.grant(now);
        }
    }

    /// Gives up the client's room, or its place in the queue.
    pub fn release(&mut self, client: ConnId) {
        match self.holders.remove(&client) {
            Some((bytes, _)) => self.used -= bytes,
            None => self.waiting.retain(|(waiting, _)| *waiting != client),
        }
    }

    /// Gives room to the next in the queue, if there is any for it.
    pub fn grant(&mut self, now: Moment) -> Option<ConnId> {
        let fits = |(_, bytes): &mut (ConnId, usize)| self.used == 0 || self.used + *bytes <= ROOM;
        let (client, bytes) = self.waiting.pop_front_if(fits)?;
        self.used += bytes;
        self.holders.insert(client, (bytes, now));
        Some(client)
    }

    /// The clients that have kept others waiting for too long.
    pub fn overdue(&self, now: Moment) -> impl Iterator<Item = ConnId> {
        let is_overdue = move |since: Moment| !self.waiting.is_empty() && now - since > PATIENCE;
        let holders = self.holders.iter();
        holders.filter_map(move |(client, (_, since))| is_overdue(*since).then_some(*client))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(intake: &mut Intake, now: Moment) -> Vec<u64> {
        std::iter::from_fn(|| intake.grant(now))
            .map(|client| client.0)
            .collect()
    }

    #[test]
    fn room_is_given_in_turn_and_a_request_over_all_of_it_goes_alone() {
        let (mut intake, now) = (Intake::default(), Moment(0));
        for (client, bytes) in [(1, ROOM / 2), (2, ROOM / 4), (3, ROOM * 2), (4, 1)] {
            intake.ask(now, ConnId(client), bytes);
        }
        assert_eq!(
            [1, 2, 3, 4].map(|id| intake.holds(ConnId(id))),
            [true, true, false, false]
        );
        intake.release(ConnId(1));
        assert!(granted(&mut intake, now).is_empty());
        intake.release(ConnId(2));
        assert_eq!(granted(&mut intake, now), [3]);
        intake.release(ConnId(3));
        assert_eq!(granted(&mut intake, now), [4]);
    }

    #[test]
    fn a_slow_sender_is_overdue_only_while_another_waits() {
        let (mut intake, late) = (Intake::default(), Moment(0) + PATIENCE * 2);
        intake.ask(Moment(0), ConnId(1), ROOM);
        assert_eq!(intake.overdue(late).count(), 0);
        intake.ask(late, ConnId(2), 1);
        assert_eq!(intake.overdue(late).collect::<Vec<_>>(), [ConnId(1)]);
        intake.release(ConnId(2));
        assert_eq!(intake.overdue(late).count(), 0);
    }
}
