//! The field types of Kafka's messages, for the few messages that are coded by hand.

mod reader;
mod writer;

pub(crate) use reader::Reader;
pub(crate) use writer::Writer;
