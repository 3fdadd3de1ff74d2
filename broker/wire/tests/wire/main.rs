//! The hand-written codecs, checked against `kafka-protocol` and against damaged input.

mod batches;
mod codecs;
mod fetch;
mod frames;
mod mutations;
mod produce;
mod samples;
mod validation;
