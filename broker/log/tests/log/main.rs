//! The store through its public calls, on a simulated disk unless a test says otherwise.

mod compaction;
mod damage;
mod durability;
mod formats;
mod full_disk;
mod model;
mod producers;
mod reading;
mod retention;
mod rig;
