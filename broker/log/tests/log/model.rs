//! Random calls, with jobs in random order and crashes at random points, against a plain model.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_log::{
    Aborted, AppendError, Done, Event, Job, JobKind, LogId, Lookup, Origin, Read, Slice, Store,
    StoreConfig, Ticket,
};
use ottla_wire::{BatchHeader, LeaderEpoch, Offset, ProducerId, stamp};
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use crate::rig::{Rig, everything, from_producer, marker, partition, segments_of, sized, split};

#[derive(Clone, Debug, PartialEq)]
struct Model {
    start: Offset,
    end: Offset,
    batches: Vec<Bytes>,
}

type Models = BTreeMap<LogId, Model>;

fn header(batch: &[u8]) -> BatchHeader {
    BatchHeader::parse(batch).unwrap()
}

impl Model {
    fn at(start: Offset) -> Self {
        Self {
            start,
            end: start,
            batches: Vec::new(),
        }
    }

    fn push(&mut self, batch: Bytes) {
        self.end = header(&batch).end_offset();
        self.batches.push(batch);
    }

    fn between(&self, from: Offset, until: Offset) -> Vec<Bytes> {
        let is_inside = |batch: &&Bytes| {
            let end = header(batch).end_offset();
            from < end && end <= until
        };
        self.batches.iter().filter(is_inside).cloned().collect()
    }

    /// The first offset of each open transaction, and the aborted ones with their markers.
    fn transactions(&self) -> (BTreeMap<ProducerId, Offset>, Vec<(Aborted, Offset)>) {
        let (mut open, mut aborted) = (BTreeMap::new(), Vec::new());
        for bytes in &self.batches {
            let batch = ottla_wire::Batch::parse(bytes).unwrap();
            match (batch.producer_id(), batch.marker()) {
                (Some(producer), None) => drop(open.entry(producer).or_insert(batch.base_offset())),
                (Some(producer), Some(marker)) => {
                    let first = open.remove(&producer).filter(|_| !marker.commit);
                    aborted.extend(
                        first.map(|first| (Aborted { producer, first }, batch.base_offset())),
                    );
                }
                (None, _) => {}
            }
        }
        (open, aborted)
    }
}

struct Run {
    rng: SmallRng,
    rig: Rig,
    models: Models,
    /// What a crash may leave: the last round that finished, or the one that is out.
    survivors: Vec<Models>,
    jobs: Vec<Job>,
    done: Vec<Done>,
    reads: BTreeMap<Ticket, (LogId, Read)>,
    /// Replies that are still being sent, with the bytes that they must keep.
    held: Vec<(Slice, Vec<Bytes>)>,
    partitions: i32,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let segment_bytes = [3_000, 1 << 20][rng.random_range(0..2)];
        let config = StoreConfig {
            open_files: [2, 100][rng.random_range(0..2)],
            ..StoreConfig::tiny(seed)
        };
        let mut rig = Rig::with(config, segments_of(segment_bytes));
        rig.settle();
        let models = Models::from([(rig.id, Model::at(Offset::ZERO))]);
        Self {
            rng,
            rig,
            survivors: vec![models.clone()],
            models,
            jobs: Vec::new(),
            done: Vec::new(),
            reads: BTreeMap::new(),
            held: Vec::new(),
            partitions: 1,
        }
    }

    fn step(&mut self) {
        let id = *self.models.keys().choose(&mut self.rng).unwrap();
        match self.rng.random_range(0..200) {
            0..45 => self.lead(id),
            45..52 => self.follow(id),
            52..55 => self.truncate(id),
            55..57 => self.move_start(id),
            57..59 => self.create_or_delete(id),
            59..66 => {
                let offset = self.boundary(id);
                self.rig.store.set_committed(id, offset);
            }
            66..76 => self.read(id),
            76..78 => self.rig.now = self.rig.now + Duration::from_secs(1),
            78 => self.rig.epoch.0 += 1,
            79 => self.rig.store.begin_epoch(id, self.rig.epoch),
            80 => self.crash(),
            81..120 => self.poll(),
            120..160 => self.run_job(),
            _ => self.finish_job(),
        }
        self.check_synced(id);
    }

    fn random_batch(&mut self) -> BytesMut {
        let most = [100, 100, 1_500, 20_000][self.rng.random_range(0..4)];
        sized(
            self.rng.random_range(0..most),
            self.rng.random_range(0..1_000),
        )
    }

    /// An offset that a batch ends at, most often a late one.
    fn boundary(&mut self, id: LogId) -> Offset {
        let model = &self.models[&id];
        let reach = [4, 4, 1_000][self.rng.random_range(0..3)];
        let ends = model
            .batches
            .iter()
            .rev()
            .take(reach)
            .map(|batch| header(batch).end_offset());
        ends.chain([model.start])
            .choose(&mut self.rng)
            .unwrap()
            .max(model.start)
    }

    fn lead(&mut self, id: LogId) {
        let producer = self.rng.random_range(0..3);
        let known = self.rig.store.log(id).producer(ProducerId(producer));
        let batch = match self.rng.random_range(0..6) {
            0 => marker(producer, 0, self.rng.random()),
            1 | 2 => {
                let sequence = known.map_or(0, |known| known.last_sequence + 1);
                let mut builder = from_producer(producer, 0, sequence).transactional();
                builder.push(0, None, Some(&vec![1; self.rng.random_range(0..3_000)]));
                builder.push(1, None, None);
                builder.finish()
            }
            _ => self.random_batch(),
        };
        let Rig {
            store, epoch, now, ..
        } = &mut self.rig;
        match store.append_as_leader(id, batch, *epoch, Origin::Client, *now) {
            Ok(appended) => self.models.get_mut(&id).unwrap().push(appended.batch),
            Err(error) => assert_eq!(error, AppendError::Loading),
        }
    }

    fn follow(&mut self, id: LogId) {
        let mut bytes = BytesMut::new();
        for _ in 0..self.rng.random_range(1..4) {
            let mut batch = self.random_batch();
            let model = self.models.get_mut(&id).unwrap();
            let gap = self.rng.random_range(-6..3).max(0);
            stamp(&mut batch, model.end + gap, self.rig.epoch);
            bytes.extend_from_slice(&batch);
            model.push(batch.freeze());
        }
        self.rig
            .store
            .append_as_follower(id, bytes.freeze(), self.rig.now)
            .unwrap();
    }

    fn truncate(&mut self, id: LogId) {
        let end = self.boundary(id);
        self.rig.store.truncate(id, end);
        let model = self.models.get_mut(&id).unwrap();
        model
            .batches
            .retain(|batch| header(batch).end_offset() <= end);
        model.end = end;
        self.rig.epoch.0 += 1;
    }

    fn move_start(&mut self, id: LogId) {
        let start = self.boundary(id);
        let model = self.models.get_mut(&id).unwrap();
        if self.rng.random_bool(0.3) {
            *model = Model::at(start + self.rng.random_range(0..20));
            self.rig.store.reset(id, model.start, Default::default());
        } else if !self.rig.store.log(id).is_loading() {
            self.rig.store.advance_start(id, start);
            model.start = start.min(self.rig.store.log(id).committed());
        }
    }

    fn create_or_delete(&mut self, id: LogId) {
        if id != self.rig.id && self.rng.random_bool(0.5) {
            self.rig.store.delete(id);
            self.models.remove(&id);
        } else {
            let config = *self.rig.log().config();
            let id = self.rig.store.create(partition(self.partitions), config);
            self.models.insert(id, Model::at(Offset::ZERO));
            self.partitions += 1;
        }
    }

    fn read(&mut self, id: LogId) {
        let Model { start, end, .. } = self.models[&id];
        let read = Read {
            max_bytes: [0, 1_000, 1 << 20][self.rng.random_range(0..3)],
            ..everything(Offset(self.rng.random_range(start.0..=end.0)), end)
        };
        match self.rig.store.read(id, read) {
            Lookup::Ready(slice) => self.check_slice(id, read, slice),
            Lookup::Pending(ticket) => drop(self.reads.insert(ticket, (id, read))),
        }
    }

    fn check_slice(&mut self, id: LogId, read: Read, slice: Slice) {
        let (batches, model) = (split(&slice), &self.models[&id]);
        assert_eq!(batches, model.between(read.from, slice.next));
        assert!(batches.len() <= 1 || slice.records.len() <= read.max_bytes);
        self.held.push((slice, batches));
    }

    fn poll(&mut self) {
        while let Some(job) = self.rig.store.poll_job(self.rig.now) {
            if let JobKind::Commit { .. } = job.kind() {
                self.survivors.push(self.models.clone());
            }
            self.jobs.push(job);
        }
        self.take_events();
    }

    fn run_job(&mut self) {
        if let Some(index) = (0..self.jobs.len()).choose(&mut self.rng) {
            self.done.push(self.jobs.swap_remove(index).run());
        }
    }

    fn finish_job(&mut self) {
        if let Some(index) = (0..self.done.len()).choose(&mut self.rng) {
            let done = self.done.swap_remove(index);
            if let JobKind::Commit { .. } = done.kind() {
                self.survivors.remove(0);
            }
            self.rig.store.handle_done(self.rig.now, done);
            self.take_events();
        }
    }

    fn take_events(&mut self) {
        while let Some(event) = self.rig.store.poll_event() {
            match event {
                Event::Read(ticket, outcome) => {
                    let (id, read) = self.reads.remove(&ticket).unwrap();
                    match outcome {
                        Ok(slice) => self.check_slice(id, read, slice),
                        Err(error) => {
                            assert!(!matches!(error, ottla_log::ReadError::Disk(_)), "{error}")
                        }
                    }
                }
                Event::Corrupt(..) | Event::Failed(_) => panic!("{event:?}"),
                _ => {}
            }
        }
    }

    /// Whatever a crash leaves, it has the batches that `synced_end` covers.
    fn check_synced(&self, id: LogId) {
        let Some(model) = self.models.get(&id) else {
            return;
        };
        let synced = self.rig.store.log(id).synced_end();
        let claimed = model.between(model.start, synced);
        for survivor in &self.survivors {
            let kept = survivor
                .get(&id)
                .map(|kept| kept.between(model.start, synced));
            assert!(
                kept.unwrap_or_default() == claimed,
                "{synced} is not durable"
            );
        }
    }

    /// Stops the disk inside the jobs that are out, and perhaps again inside recovery.
    fn crash(&mut self) {
        let disk = self.rig.disk.clone();
        if self.rng.random_bool(0.2) {
            disk.fail_sync_after(self.rng.random_range(0..2));
        }
        disk.stop_after(self.rng.random_range(0..12));
        while !self.jobs.is_empty() {
            self.run_job();
        }
        for attempt in (0..self.rng.random_range(1..4)).rev() {
            if self.rng.random_bool(0.7) {
                disk.power_cut();
            }
            disk.crash();
            if attempt > 0 {
                disk.stop_after(self.rng.random_range(0..20));
                let _ = Store::open(
                    Arc::new(disk.clone()),
                    self.rig.config.clone(),
                    self.rig.now,
                );
            }
        }
        (self.done, self.reads) = Default::default();
        self.rig.reopen();
        assert!(!self.rig.store.was_damaged());
        let found = self.observe();
        let is_found = |models: &&Models| visible(models) == found;
        self.models = self
            .survivors
            .iter()
            .rfind(is_found)
            .expect("a whole round survives")
            .clone();
        self.survivors = vec![self.models.clone()];
        self.check_transactions();
    }

    fn observe(&mut self) -> Models {
        let ids: Vec<_> = self.rig.store.logs().map(|(_, id)| id).collect();
        let observe = |id| {
            let log = self.rig.store.log(id);
            let (start, end) = (log.start(), log.end());
            assert_eq!(log.synced_end(), end);
            (
                id,
                Model {
                    start,
                    end,
                    batches: self.rig.batches_of(id),
                },
            )
        };
        ids.into_iter().map(observe).collect()
    }

    /// Only where nothing was dropped from the front, because a reload can't see what was.
    fn check_transactions(&mut self) {
        let is_whole = |model: &Model| {
            model
                .batches
                .first()
                .is_none_or(|b| header(b).base_offset() >= model.start)
        };
        for (&id, model) in self.models.iter().filter(|(_, model)| is_whole(model)) {
            let (open, aborted) = model.transactions();
            let log = self.rig.store.log(id);
            let known = log
                .producers()
                .filter_map(|info| Some((info.id, info.transaction_start?)));
            assert_eq!(known.collect::<BTreeMap<_, _>>(), open);
            assert!(open.values().all(|first| log.last_stable() <= *first));
            let last = model
                .batches
                .last()
                .map(|batch| header(batch).leader_epoch());
            assert_eq!(log.last_epoch(), last.unwrap_or(LeaderEpoch::NONE));

            let from = Offset(self.rng.random_range(model.start.0..=model.end.0));
            let read = Read {
                with_aborted: true,
                ..everything(from, model.end)
            };
            let slice = self.rig.read_from(id, read).unwrap();
            let overlaps =
                |(abort, marker): &&(Aborted, Offset)| abort.first < slice.next && *marker >= from;
            let expected: Vec<_> = aborted
                .iter()
                .filter(overlaps)
                .map(|(abort, _)| *abort)
                .collect();
            assert_eq!(slice.aborted, expected);
        }
    }

    fn drain(&mut self) {
        self.poll();
        while !self.jobs.is_empty() || !self.done.is_empty() {
            self.run_job();
            self.finish_job();
            self.poll();
        }
    }

    fn finish(mut self) {
        self.drain();
        assert!(self.reads.is_empty() && self.observe() == visible(&self.models));
        self.check_transactions();
        self.rig.store.close();
        self.drain();
        assert!(self.rig.store.is_closed());
        let files = self.rig.files(".log");
        self.crash();
        assert_eq!(
            self.rig.files(".log"),
            files,
            "a removed segment was left behind"
        );
        for (slice, batches) in &self.held {
            assert!(split(slice) == *batches, "the bytes of a reply changed");
        }
    }
}

/// Without the batches before each log's start.
fn visible(models: &Models) -> Models {
    let trim = |model: &Model| Model {
        batches: model.between(model.start, model.end),
        ..*model
    };
    models
        .iter()
        .map(|(id, model)| (*id, trim(model)))
        .collect()
}

#[test]
fn any_crash_leaves_exactly_the_last_finished_round_or_the_one_that_was_out() {
    let seeds = std::env::var("OTTLA_SEEDS").map_or(150, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let outcome = std::panic::catch_unwind(|| {
            let mut run = Run::new(seed);
            (0..800).for_each(|_| run.step());
            run.finish();
        });
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
}
