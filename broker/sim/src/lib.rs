//! A seeded simulator for whole clusters.
