//! The one source of chance in a run.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

/// Clones draw from the same sequence.
#[derive(Clone)]
pub struct Dice(Rc<RefCell<SmallRng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(RefCell::new(SmallRng::seed_from_u64(seed))))
    }

    pub fn seed(&self) -> u64 {
        self.0.borrow_mut().random()
    }

    pub fn range<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.0.borrow_mut().random_range(range)
    }

    pub fn percent(&self, chance: u32) -> bool {
        self.range(0..100) < chance
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.range(0..choices.len())].clone()
    }

    pub fn shuffled<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        items.shuffle(&mut *self.0.borrow_mut());
        items
    }

    pub fn millis(&self, least: u64, most: u64) -> Duration {
        Duration::from_micros(self.range(least * 1000..=most * 1000))
    }

    /// Up to `most` milliseconds, and a hundredth of that about as often: races need short times,
    /// and timeouts need long ones.
    pub fn skewed_millis(&self, most: u64) -> Duration {
        self.millis(0, most) / self.pick(&[1, 1, 10, 100])
    }
}
