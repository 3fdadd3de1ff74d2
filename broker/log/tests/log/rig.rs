//! A store with a driver that runs every job at once, and the batches that tests append.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_disk::{Disk, MemoryDisk};
use ottla_log::{
    AppendError, Appended, Event, Found, Log, LogConfig, LogId, Lookup, Origin, Read, ReadError,
    Seek, Slice, Store, StoreConfig,
};
use ottla_wire::{
    BatchBuilder, Compression, LeaderEpoch, Moment, Now, Offset, PartitionId, ProducerId, TopicId,
    batches,
};

pub const START: Now = Now {
    moment: Moment(0),
    unix_ms: 1_700_000_000_000,
};

pub fn partition(index: i32) -> PartitionId {
    let topic = TopicId(uuid::Uuid::from_u128(7 + u128::from(index % 2 == 1)));
    PartitionId { topic, index }
}

pub fn segments_of(bytes: u64) -> LogConfig {
    LogConfig {
        segment_bytes: bytes,
        ..LogConfig::default()
    }
}

/// One record with a value of `len` bytes.
pub fn sized(len: usize, timestamp: i64) -> BytesMut {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(timestamp, None, Some(&vec![timestamp as u8; len]));
    builder.finish()
}

pub fn from_producer(id: i64, epoch: i16, sequence: i32) -> BatchBuilder {
    BatchBuilder::new(Compression::None).producer(ProducerId(id), epoch, sequence)
}

pub fn keyed(mut builder: BatchBuilder, key: &str, value: Option<&str>) -> BytesMut {
    builder.push(
        START.unix_ms,
        Some(key.as_bytes()),
        value.map(str::as_bytes),
    );
    builder.finish()
}

pub fn marker(id: i64, epoch: i16, commit: bool) -> BytesMut {
    ottla_wire::marker(ProducerId(id), epoch, commit, 0, START.unix_ms)
}

pub fn everything(from: Offset, until: Offset) -> Read {
    Read {
        from,
        until,
        max_bytes: 1 << 30,
        at_least_one: true,
        with_aborted: false,
    }
}

pub fn split(slice: &Slice) -> Vec<Bytes> {
    let bytes = slice.records.to_bytes().unwrap();
    let parts = batches(&bytes).map(|batch| bytes.slice_ref(batch.unwrap().as_bytes()));
    parts.collect()
}

pub struct Rig {
    pub disk: MemoryDisk,
    pub config: StoreConfig,
    pub store: Store,
    /// The first log, which the shorthands use.
    pub id: LogId,
    pub now: Now,
    pub epoch: LeaderEpoch,
    pub events: Vec<Event>,
}

impl Rig {
    pub fn new(log: LogConfig) -> Self {
        Self::with(StoreConfig::tiny(1), log)
    }

    pub fn with(config: StoreConfig, log: LogConfig) -> Self {
        let disk = MemoryDisk::new(config.seed);
        Self::on(Arc::new(disk.clone()), disk, config, log)
    }

    /// Opens the store on `actual`, which may be another disk than `disk`.
    pub fn on(
        actual: Arc<dyn Disk>,
        disk: MemoryDisk,
        config: StoreConfig,
        log: LogConfig,
    ) -> Self {
        let mut store = Store::open(actual, config.clone(), START).unwrap();
        let first = store.logs().next();
        let id = first.map_or_else(|| store.create(partition(0), log), |(_, id)| id);
        store.configure(id, log);
        Self {
            disk,
            config,
            store,
            id,
            now: START,
            epoch: LeaderEpoch(0),
            events: Vec::new(),
        }
    }

    pub fn log(&self) -> &Log {
        self.store.log(self.id)
    }

    /// Runs jobs until there are none.
    pub fn settle(&mut self) {
        while let Some(job) = self.store.poll_job(self.now) {
            self.store.handle_done(self.now, job.run());
        }
        self.events
            .extend(std::iter::from_fn(|| self.store.poll_event()));
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.settle();
    }

    pub fn try_append(&mut self, batch: BytesMut, origin: Origin) -> Result<Appended, AppendError> {
        self.store
            .append_as_leader(self.id, batch, self.epoch, origin, self.now)
    }

    /// Appends and syncs, without committing.
    pub fn append(&mut self, batch: BytesMut) -> Appended {
        let appended = self.try_append(batch, Origin::Client).unwrap();
        self.settle();
        appended
    }

    pub fn fill(&mut self, count: i64, len: usize) -> Vec<Bytes> {
        (0..count)
            .map(|n| self.append(sized(len, self.now.unix_ms + n)).batch)
            .collect()
    }

    pub fn commit(&mut self) {
        self.settle();
        self.store.set_committed(self.id, self.log().end());
    }

    pub fn close(&mut self) {
        self.store.close();
        self.settle();
        assert!(self.store.is_closed());
    }

    /// Opens the store again, with the first log configured as it was.
    pub fn reopen(&mut self) {
        let log = *self.log().config();
        self.disk.crash();
        self.store =
            Store::open(Arc::new(self.disk.clone()), self.config.clone(), self.now).unwrap();
        self.store.configure(self.id, log);
        self.events.clear();
        self.settle();
    }

    pub fn cut_power(&mut self) {
        self.disk.power_cut();
        self.reopen();
    }

    pub fn read_from(&mut self, id: LogId, read: Read) -> Result<Slice, ReadError> {
        let ticket = match self.store.read(id, read) {
            Lookup::Ready(slice) => return Ok(slice),
            Lookup::Pending(ticket) => ticket,
        };
        self.answer(|event| match event {
            Event::Read(answered, slice) if *answered == ticket => Some(slice.clone()),
            _ => None,
        })
    }

    pub fn read(&mut self, read: Read) -> Result<Slice, ReadError> {
        self.read_from(self.id, read)
    }

    pub fn find(&mut self, seek: Seek, until: Offset) -> Option<Found> {
        let ticket = match self.store.find_time(self.id, seek, until) {
            Lookup::Ready(found) => return found,
            Lookup::Pending(ticket) => ticket,
        };
        self.answer(|event| match event {
            Event::Found(answered, found) if *answered == ticket => Some(found.clone().unwrap()),
            _ => None,
        })
    }

    fn answer<T>(&mut self, pick: impl Fn(&Event) -> Option<T>) -> T {
        self.settle();
        self.events
            .iter()
            .rev()
            .find_map(pick)
            .expect("every ticket gets an event")
    }

    pub fn batches_of(&mut self, id: LogId) -> Vec<Bytes> {
        let (mut from, end) = (self.store.log(id).start(), self.store.log(id).end());
        let mut all = Vec::new();
        while from < end {
            let slice = self.read_from(id, everything(from, end)).unwrap();
            assert!(slice.next > from, "a read from {from} did not advance");
            from = slice.next;
            all.extend(split(&slice));
        }
        all
    }

    pub fn batches(&mut self) -> Vec<Bytes> {
        self.batches_of(self.id)
    }

    /// The paths that end in `suffix`, in order.
    pub fn files(&self, suffix: &str) -> Vec<String> {
        let paths = self.disk.files().into_iter().map(|(path, _)| path);
        paths.filter(|path| path.ends_with(suffix)).collect()
    }
}
