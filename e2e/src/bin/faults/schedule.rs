//! Draws rounds of faults from a seed.

use std::time::Duration;

use ottla_e2e::network::{Cut, End};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::rig::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Kill,
    Terminate,
    Freeze,
    HangDisk,
    Wipe,
    PowerCut,
    Blackout,
    Split,
    OneWayPackets,
    OneWayCalls,
    OneWayRefusal,
    LostReplies,
}

const KINDS: [Kind; 12] = [
    Kind::Kill,
    Kind::Terminate,
    Kind::Freeze,
    Kind::HangDisk,
    Kind::Wipe,
    Kind::PowerCut,
    Kind::Blackout,
    Kind::Split,
    Kind::OneWayPackets,
    Kind::OneWayCalls,
    Kind::OneWayRefusal,
    Kind::LostReplies,
];

/// The quorum that the controller is told to move to, just before the faults strike.
#[derive(Clone, Copy, Debug)]
pub struct Quorum {
    pub voters: u32,
    pub without: Option<i32>,
}

#[derive(Debug)]
pub struct Round {
    pub quorum: Option<Quorum>,
    /// Each comes after its pause.
    pub faults: Vec<(Duration, Fault)>,
    pub length: Duration,
    /// Whether the cluster gets to recover in full before the next round.
    pub recovers: bool,
}

/// Deals the kinds of fault like cards, so that even a short run meets them all.
pub struct Schedule {
    rng: SmallRng,
    nodes: i32,
    deck: Vec<Kind>,
    dealt: usize,
    voters: u32,
}

impl Schedule {
    pub fn new(seed: u64, nodes: i32) -> Self {
        Self {
            rng: SmallRng::seed_from_u64(seed),
            nodes,
            deck: Vec::new(),
            dealt: 0,
            voters: nodes as u32,
        }
    }

    pub fn has_dealt_every_kind(&self) -> bool {
        self.dealt >= KINDS.len()
    }

    pub fn next_round(&mut self, controller: i32) -> Round {
        let count = self.rng.random_range(1..=3);
        let mut kinds: Vec<_> = (0..count).map(|_| self.deal()).collect();
        // Two lost disks may hold the only copies of a record, which no guarantee covers.
        kinds.sort_by_key(|kind| *kind != Kind::Wipe);
        kinds.dedup();
        let wipes = kinds.contains(&Kind::Wipe);
        kinds.shuffle(&mut self.rng);
        let changes_quorum = self.dealt <= count || self.rng.random_bool(0.6);
        // The controller looks at the layout twice a second.
        let faults = kinds
            .into_iter()
            .map(|kind| (self.up_to(600), self.fault(kind, controller)));
        Round {
            faults: faults.collect(),
            quorum: changes_quorum.then(|| self.quorum(controller)),
            length: self.length(),
            recovers: wipes || self.rng.random_bool(0.5),
        }
    }

    fn deal(&mut self) -> Kind {
        if self.deck.is_empty() {
            self.deck = KINDS.to_vec();
            self.deck.shuffle(&mut self.rng);
        }
        self.dealt += 1;
        self.deck.swap_remove(0)
    }

    fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_millis(self.rng.random_range(0..=millis))
    }

    /// Most faults outlast a broker's session, and some the kernel's patience with a connection.
    fn length(&mut self) -> Duration {
        match self.rng.random_range(0..10) {
            0..3 => self.up_to(3_000),
            3..9 => self.up_to(2_000) + Duration::from_secs(3),
            _ => self.up_to(4_000) + Duration::from_secs(10),
        }
    }

    fn quorum(&mut self, controller: i32) -> Quorum {
        let grows = self.voters == 3 && self.rng.random_bool(0.5);
        self.voters = if grows { self.nodes as u32 } else { 3 };
        Quorum {
            voters: self.voters,
            without: (!grows).then(|| self.shuffled(controller)[0]),
        }
    }

    /// Every node, often with the controller first.
    fn shuffled(&mut self, controller: i32) -> Vec<i32> {
        let mut ids: Vec<_> = (1..=self.nodes).collect();
        ids.shuffle(&mut self.rng);
        if self.rng.random_bool(0.4) {
            ids.sort_by_key(|id| *id != controller);
        }
        ids
    }

    fn fault(&mut self, kind: Kind, controller: i32) -> Fault {
        let ids = self.shuffled(controller);
        let ends = |ids: &[i32]| ids.iter().copied().map(End::Node).collect::<Vec<_>>();
        let (few, rest) = ids.split_at(self.rng.random_range(1..=2));
        // With some of the rest left out, those can still reach both sides.
        let rest = match self.rng.random_bool(0.3) {
            true => &rest[..self.rng.random_range(1..rest.len())],
            false => rest,
        };
        let mut sides = [ends(few), ends(rest)];
        sides.shuffle(&mut self.rng);
        let [one, other] = sides;
        match kind {
            Kind::Kill => Fault::Kill(ids[0]),
            Kind::Terminate => Fault::Terminate(ids[0]),
            Kind::Freeze => Fault::Freeze(ids[0]),
            Kind::HangDisk => Fault::HangDisk(ids[0]),
            Kind::Wipe => Fault::Wipe(ids[0]),
            Kind::PowerCut => Fault::PowerCut(few.to_vec()),
            Kind::Blackout => Fault::PowerCut(ids),
            Kind::Split => Fault::Split(one, other),
            Kind::OneWayPackets => Fault::OneWay(one, other, Cut::Packets),
            Kind::OneWayCalls => Fault::OneWay(one, other, Cut::Calls),
            Kind::OneWayRefusal => Fault::OneWay(one, other, Cut::Refusal),
            Kind::LostReplies => Fault::OneWay(one, vec![End::Clients], Cut::Packets),
        }
    }
}
