//! Avro's binary encoding of one datum.

mod cursor;
mod derive;
mod envelope;
mod read;
mod schema;
mod write;

pub(crate) use derive::{Derivation, Dialect};
pub(crate) use envelope::{DebeziumReader, DebeziumWriter};
pub(crate) use read::AvroReader;
pub(crate) use write::AvroWriter;
