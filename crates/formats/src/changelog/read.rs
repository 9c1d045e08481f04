//! Wrapped JSON into rows.

use std::sync::Arc;

use super::Tool;
use super::connect::{self, Unwrapped};
use super::events::Event;
use crate::decode::{Reader, Rows, Stop};
use crate::fault::{Fault, Outcome};
use crate::json::{self, Cursor};
use crate::options::Settings;

pub(crate) struct WrappedReader {
    /// `None` for Kafka Connect's records, which are plain rows.
    tool: Option<Tool>,
    settings: Arc<Settings>,
    /// The Connect schema that the builders are set up for; empty for none.
    applied: Option<Vec<u8>>,
}

impl WrappedReader {
    pub fn new(tool: Option<Tool>, settings: Arc<Settings>) -> Self {
        Self { tool, settings, applied: None }
    }

    fn is_from_connect(&self) -> bool {
        matches!(self.tool, None | Some(Tool::Debezium))
    }

    fn open<'a>(&self, message: &'a [u8]) -> Outcome<Unwrapped<'a>> {
        let envelope = if self.is_from_connect() { self.settings.envelope } else { Some(false) };
        connect::open(message, envelope, self.tool.is_some(), self.applied.as_deref().unwrap_or_default())
    }

    fn event<'a>(&self, tool: Tool, payload: &'a [u8]) -> Outcome<Event<'a>> {
        let mut cursor = Cursor::at_message(payload);
        let event = match cursor.peek() {
            b'n' => cursor.skip().map(|_| Event::default())?,
            _ if cursor.is_at_end() => Event::default(),
            _ => Event::parse(tool, &mut cursor, &self.settings.table_filter)?,
        };
        cursor.expect_end().map(|()| event)
    }

    /// Tells the builders how this message stores its dates and decimals.
    fn apply(&mut self, schema: &[u8], rows: &mut Rows) -> Result<(), Stop> {
        if !self.is_from_connect() || self.applied.as_deref() == Some(schema) {
            return Ok(());
        }
        self.applied = None;
        let parsed: serde_json::Value = match schema {
            [] => serde_json::Value::Null,
            _ => serde_json::from_slice(schema).map_err(|error| Fault::new(error).within("schema"))?,
        };
        let of_row = if self.tool.is_some() { connect::field(&parsed, "after") } else { &parsed };
        rows.admit(|| connect::columns(of_row))?;
        connect::annotate(&mut rows.row, of_row, &self.settings, self.tool.is_some());
        self.applied = Some(schema.to_vec());
        Ok(())
    }
}

impl Reader for WrappedReader {
    fn read(&mut self, message: &[u8], rows: &mut Rows) -> Result<(), Stop> {
        let Unwrapped { schema, payload } = self.open(message)?;
        let Some(tool) = self.tool else {
            self.apply(schema, rows)?;
            return Ok(connect::read_payload(payload, &mut rows.row)?);
        };
        let event = self.event(tool, payload)?;
        if !event.rows.is_empty() {
            self.apply(schema, rows)?;
        }
        if tool == Tool::Canal {
            for builder in rows.row.members.iter_mut().map(|member| &mut member.builder) {
                let is_bytes = matches!(builder.values, crate::columns::Values::Bytes(_));
                builder.logical = (is_bytes && event.is_latin1).then_some(crate::value::Logical::Latin1);
            }
        }
        for image in event.rows {
            json::read_merged(image.json, image.unchanged, rows.change(image.kind, event.time_ms))?;
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.applied = None;
    }

    fn json_rows<'a>(&self, message: &'a [u8]) -> Vec<&'a [u8]> {
        // A message with a schema brings exact types, which a guess must not get ahead of.
        let Ok(Unwrapped { schema: [], payload }) = self.open(message) else { return Vec::new() };
        let Some(tool) = self.tool else { return vec![payload] };
        self.event(tool, payload).unwrap_or_default().rows.iter().map(|image| image.json).collect()
    }
}
