//! JSON that wraps its rows: the events of change capture tools, and Kafka Connect's records.

mod connect;
pub(crate) mod debezium;
mod events;
mod read;
mod write;

pub(crate) use connect::{ConnectWriter, DecimalStrings};
pub(crate) use debezium::TableFilter;
pub(crate) use read::WrappedReader;
pub(crate) use write::EventWriter;

/// Whose events they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tool {
    Debezium,
    Canal,
    Maxwell,
    Ogg,
}
