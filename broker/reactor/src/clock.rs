//! The one place where the broker reads the time.

use std::time::{Instant, SystemTime};

use ottla_wire::{Moment, Now};

/// Copies share an origin, so their moments compare across threads.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            origin: Instant::now(),
        }
    }

    pub fn now(&self) -> Now {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now {
            moment: Moment::default() + self.origin.elapsed(),
            unix_ms: i64::try_from(since_1970.as_millis()).unwrap_or(i64::MAX),
        }
    }

    /// The moment as the standard library and tokio name it.
    pub fn instant(&self, moment: Moment) -> Instant {
        self.origin + (moment - Moment::default())
    }
}
