//! Everything that is measured.

use ottla_e2e::Product;

use crate::clients::{Action, Load, Readers, Spread};

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub name: &'static str,
    pub section: Section,
    pub venue: Venue,
    pub trial: Trial,
}

/// The parts of the report, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Main,
    Peak,
    Features,
    Chores,
    Starts,
    Untuned,
    Threads,
}

/// The cluster that a row runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Venue {
    Plain,
    /// TLS between the brokers, and TLS and SCRAM for the clients.
    Secure,
    /// Each broker has a disk whose flush takes 2 ms.
    SlowDisk,
    /// A plain one whose cleaner looks for work often. Ottla's needs a new start for that.
    Cleaning,
    /// Three brokers that have not been started.
    Blank,
    /// One broker of Ottla.
    Lone {
        threads: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Trial {
    Steady(Load),
    Rebalance,
    ColdRead,
    Refill,
    Compaction,
    Start,
    Restart,
}

const STREAM: Load = Load::STREAM;

const CHATTY: Load = Load {
    partitions: 3,
    record_bytes: 100,
    rate: 2_000,
    linger: 0,
    ..STREAM
};

const SPREAD: Load = Load {
    partitions: 100,
    rate: 5_000,
    spread: Spread::RoundRobin,
    ..STREAM
};

pub const BULK: Load = Load {
    rate: 60_000,
    linger: 50,
    batch_size: 512 << 10,
    ..STREAM
};

const TEN_GROUPS: Load = Load {
    groups: 10,
    readers: Readers::None,
    rate: 10_000,
    ..STREAM
};

const MANY_PRODUCERS: Load = Load {
    producers: 500,
    rate: 2_000,
    ..STREAM
};

const TRANSACTIONS: Load = Load {
    action: Action::Transact,
    producers: 8,
    ..CHATTY
};

const COMMITS: Load = Load {
    action: Action::Commit,
    groups: 8,
    ..CHATTY
};

const SMALL_RECORDS: Load = Load {
    record_bytes: 20,
    rate: 100_000,
    ..STREAM
};

const LARGE_RECORDS: Load = Load {
    record_bytes: 100_000,
    rate: 300,
    batch_size: 128 << 10,
    ..STREAM
};

const SKEWED_KEYS: Load = Load {
    spread: Spread::Skewed,
    rate: 10_000,
    ..SPREAD
};

const LEADER_ACK: Load = Load {
    leader_ack: true,
    ..STREAM
};

const SLOW_CONSUMER: Load = Load {
    readers: Readers::Slow,
    ..STREAM
};

const PREBUILT: Load = Load {
    action: Action::Prebuilt,
    partitions: 16,
    record_bytes: 200,
    batch_size: 1 << 20,
    ..STREAM
};

const fn compressed(codec: &'static str) -> Load {
    Load {
        codec,
        linger: 20,
        batch_size: 128 << 10,
        ..STREAM
    }
}

const fn peak(record_bytes: u32, partitions: i32) -> Load {
    Load {
        record_bytes,
        partitions,
        rate: 0,
        linger: 50,
        batch_size: 1_000_000,
        spread: Spread::RoundRobin,
        readers: Readers::Afterwards,
        ..STREAM
    }
}

const fn row(name: &'static str, section: Section, trial: Trial) -> Row {
    Row {
        name,
        section,
        venue: Venue::Plain,
        trial,
    }
}

const fn steady(name: &'static str, section: Section, load: Load) -> Row {
    row(name, section, Trial::Steady(load))
}

impl Row {
    const fn on(self, venue: Venue) -> Self {
        Self { venue, ..self }
    }
}

/// In the order of running. The main loads come when Kafka is warmest, and the crash, which
/// leaves a cold JVM, is the last on its cluster.
pub const ROWS: &[Row] = &[
    steady("small-records", Section::Untuned, SMALL_RECORDS),
    steady("large-records", Section::Untuned, LARGE_RECORDS),
    steady("skewed-keys", Section::Untuned, SKEWED_KEYS),
    steady("acks-1", Section::Untuned, LEADER_ACK),
    steady("slow-consumer", Section::Untuned, SLOW_CONSUMER),
    steady("lz4", Section::Features, compressed("lz4")),
    steady("zstd", Section::Features, compressed("zstd")),
    steady("ten-groups", Section::Features, TEN_GROUPS),
    steady("500-producers", Section::Features, MANY_PRODUCERS),
    steady("chatty", Section::Main, CHATTY),
    steady("spread", Section::Main, SPREAD),
    steady("stream", Section::Main, STREAM),
    steady("bulk", Section::Main, BULK),
    steady("transactions", Section::Features, TRANSACTIONS),
    steady("commits", Section::Features, COMMITS),
    row("rebalance", Section::Features, Trial::Rebalance),
    row("cold-read", Section::Chores, Trial::ColdRead),
    row("refill", Section::Chores, Trial::Refill),
    row("compaction", Section::Chores, Trial::Compaction).on(Venue::Cleaning),
    steady("peak-100b-12", Section::Peak, peak(100, 12)),
    steady("peak-1kb-12", Section::Peak, peak(1_000, 12)),
    steady("peak-100b-1000", Section::Peak, peak(100, 1_000)),
    steady("peak-1kb-1000", Section::Peak, peak(1_000, 1_000)),
    row("restart", Section::Starts, Trial::Restart),
    row("start", Section::Starts, Trial::Start).on(Venue::Blank),
    steady("tls", Section::Features, STREAM).on(Venue::Secure),
    steady("slow-disk-stream", Section::Untuned, STREAM).on(Venue::SlowDisk),
    steady("slow-disk-bulk", Section::Untuned, BULK).on(Venue::SlowDisk),
    steady("1-thread", Section::Threads, PREBUILT).on(Venue::Lone { threads: 1 }),
    steady("2-threads", Section::Threads, PREBUILT).on(Venue::Lone { threads: 2 }),
];

impl Venue {
    /// Kafka stays on its warm cluster where it can.
    pub fn for_side(self, side: Product) -> Self {
        match (self, side) {
            (Self::Cleaning, Product::Kafka) => Self::Plain,
            _ => self,
        }
    }

    /// The loads that warm Kafka up here, and the share of `--warm-up` that they get.
    pub fn warm_up(self) -> (&'static [Load], f64) {
        const ZSTD: Load = compressed("zstd");
        const LZ4: Load = compressed("lz4");
        match self {
            Self::Plain => (
                &[
                    CHATTY,
                    TRANSACTIONS,
                    COMMITS,
                    SPREAD,
                    ZSTD,
                    LZ4,
                    STREAM,
                    TEN_GROUPS,
                ],
                1.0,
            ),
            Self::Secure => (&[STREAM], 0.35),
            Self::SlowDisk => (&[STREAM], 0.1),
            Self::Cleaning | Self::Blank | Self::Lone { .. } => (&[], 0.0),
        }
    }
}
