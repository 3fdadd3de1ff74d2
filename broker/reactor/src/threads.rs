//! How many shards a broker has.

use std::str::FromStr;

const MOST: usize = 64;
const MOST_BY_DEFAULT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threads(pub(crate) usize);

impl Threads {
    /// One core is left for the disk's threads, the control thread and the kernel.
    fn for_cores(cores: usize) -> Self {
        Self((cores - 1).clamp(1, MOST_BY_DEFAULT))
    }
}

impl Default for Threads {
    /// It follows the CPU limit of the process's control group, if there is one.
    fn default() -> Self {
        Self::for_cores(std::thread::available_parallelism().map_or(1, usize::from))
    }
}

impl FromStr for Threads {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|it| (1..=MOST).contains(it));
        count
            .map(Self)
            .ok_or_else(|| format!("use a whole number from 1 to {MOST}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_leaves_a_core_free_and_a_stated_count_has_limits() {
        let defaults = [1, 2, 3, 8, 96].map(|cores| Threads::for_cores(cores).0);
        assert_eq!(defaults, [1, 1, 2, 7, 16]);
        assert_eq!("64".parse(), Ok(Threads(64)));
        for wrong in ["0", "65", "-1", "two"] {
            assert!(wrong.parse::<Threads>().unwrap_err().contains("1 to 64"));
        }
    }
}
