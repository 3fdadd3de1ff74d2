//! Transcripts on virtual time.

mod classic;
mod consumer;
mod formats;
mod lag;
mod offsets;
mod shards;
mod transactions;
mod world;
