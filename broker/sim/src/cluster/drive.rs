//! A machine's disk, and the pool that runs the log's jobs on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_disk::MemoryDisk;
use ottla_log::{Done, Job, JobKind, Store, StoreConfig, StoreError};
use ottla_wire::{DiskId, Moment, NodeId, Now};
use uuid::Uuid;

use crate::agenda::{Agenda, Event, MachineEvent};
use crate::dice::Dice;

const ROOMY: u64 = 1 << 40;

pub struct Drive {
    node: NodeId,
    agenda: Agenda,
    dice: Dice,
    pub id: DiskId,
    pub disk: MemoryDisk,
    /// Jobs that are out. Each runs in one piece, in any order.
    jobs: BTreeMap<u64, Job>,
    pub slow_until: Moment,
    pub hung_until: Moment,
    full_until: Option<Moment>,
    /// The disk has been made to fail since the process last ended, so the process may give up.
    pub has_failed: bool,
    /// A bit has been flipped on it, which nothing is bound to notice until it is read.
    pub is_corrupt: bool,
}

impl Drive {
    pub fn new(node: NodeId, agenda: &Agenda, dice: &Dice) -> Self {
        Self {
            node,
            agenda: agenda.clone(),
            dice: dice.clone(),
            id: DiskId(Uuid::from_u64_pair(dice.seed(), dice.seed())),
            disk: MemoryDisk::new(dice.seed()),
            jobs: BTreeMap::new(),
            slow_until: Moment(0),
            hung_until: Moment(0),
            full_until: None,
            has_failed: false,
            is_corrupt: false,
        }
    }

    pub fn open(&mut self, config: StoreConfig, now: Now) -> Result<Store, StoreError> {
        self.make_room();

        Store::open(Arc::new(self.disk.clone()), config, now)
    }

    pub fn start(&mut self, job: Job) {
        let now = self.agenda.now();
        let latency = match job.kind() {
            _ if now < self.slow_until => self.dice.millis(5, 400),
            JobKind::Commit { .. } | JobKind::Read => self.dice.millis(0, 3),
            JobKind::Background => self.dice.skewed_millis(100),
        };
        let serial = self.agenda.serial();
        self.jobs.insert(serial, job);
        self.finish_at(now + latency, serial);
    }

    /// Runs a job whose time has come, unless its process has died or the disk hangs.
    pub fn run(&mut self, serial: u64) -> Option<Done> {
        if self.agenda.now() < self.hung_until {
            self.finish_at(self.hung_until + self.dice.millis(0, 3), serial);
            return None;
        }
        self.make_room();
        self.jobs.remove(&serial).map(Job::run)
    }

    pub fn is_committing(&self) -> bool {
        self.jobs
            .values()
            .any(|job| matches!(job.kind(), JobKind::Commit { .. }))
    }

    /// The process ends, with the jobs that are out done in part.
    pub fn interrupt(&mut self) {
        self.stop_soon();
        for job in self
            .dice
            .shuffled(std::mem::take(&mut self.jobs).into_values())
        {
            job.run();
        }
        self.disk.crash();
        self.has_failed = false;
    }

    /// Lets a few more changes through.
    pub fn stop_soon(&self) {
        self.disk
            .stop_after(self.dice.range(0..=self.dice.pick(&[2, 20])));
    }

    pub fn fail_a_sync(&mut self) {
        self.has_failed = true;
        self.disk.fail_sync_after(self.dice.range(0..6));
    }

    pub fn fill(&mut self, until: Moment) {
        let used: u64 = self.disk.files().iter().map(|(_, len)| len).sum();
        self.disk
            .set_capacity(used + self.dice.pick(&[0, 2000, 20_000]));
        self.full_until = Some(until);
    }

    /// Whether it is full, and has no reserve to give up: not yet, or no longer.
    pub fn is_exhausted(&self) -> bool {
        self.full_until.is_some() && self.disk.files().iter().all(|(path, _)| path != "reserve")
    }

    pub fn flip_a_bit(&mut self) {
        let files = self.dice.shuffled(self.disk.files());
        if let Some((path, len)) = files.into_iter().find(|(_, len)| *len > 0) {
            let bit = self.dice.range(0..len * 8);
            tracing::warn!(path, byte = bit / 8, "flipped a bit");
            self.disk.flip_bit(&path, bit);
            self.is_corrupt = true;
        }
    }

    fn make_room(&mut self) {
        if self
            .full_until
            .take_if(|until| *until <= self.agenda.now())
            .is_some()
        {
            self.disk.set_capacity(ROOMY);
        }
    }

    fn finish_at(&self, at: Moment, serial: u64) {
        self.agenda
            .add(at, Event::Machine(self.node, MachineEvent::Job(serial)));
    }
}
