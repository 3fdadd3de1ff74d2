//! A group's committed offset is the last that was acknowledged, or one whose fate is unknown.

use std::collections::BTreeMap;

use ottla_wire::Moment;

/// A group and a partition.
pub type Slot = (String, i32);

/// For each slot, the offsets that it may hold, with when each was acknowledged if it was. Clients
/// never commit the same offset twice.
#[derive(Default)]
pub struct Offsets(BTreeMap<Slot, BTreeMap<i64, Option<Moment>>>);

impl Offsets {
    pub fn attempted(&mut self, slot: &Slot, offset: i64) {
        self.possible(slot).insert(offset, None);
    }

    pub fn refused(&mut self, slot: &Slot, offset: i64) {
        self.possible(slot).remove(&offset);
    }

    pub fn acknowledged(&mut self, slot: &Slot, offset: i64, began: Moment, now: Moment) {
        let possible = self.possible(slot);
        possible.retain(|_, acknowledged| acknowledged.is_none_or(|at| at >= began));
        possible.insert(offset, Some(now));
    }

    pub fn slots(&self) -> Vec<Slot> {
        self.0.keys().cloned().collect()
    }

    pub fn check(&mut self, slot: &Slot, found: i64) {
        let possible: Vec<_> = self.possible(slot).keys().copied().collect();
        assert!(
            possible.contains(&found),
            "lost commit: {slot:?} is at {found}, not in {possible:?}"
        );
    }

    fn possible(&mut self, slot: &Slot) -> &mut BTreeMap<i64, Option<Moment>> {
        self.0
            .entry(slot.clone())
            .or_insert_with(|| [(-1, Some(Moment(0)))].into())
    }
}
