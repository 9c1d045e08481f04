//! Debezium's events in Avro.

use frazil_core::schema::Column;
use frazil_core::{Error, Result};

use super::cursor::Cursor;
use super::read::Plan;
use super::schema::{Id, Schema, Shape};
use super::write::{AvroWriter, write_bytes, write_long};
use crate::changelog::{TableFilter, debezium};
use crate::decode::{Reader, Rows, Stop};
use crate::encode::{Change, Writer};
use crate::fault::Outcome;
use crate::registry::Source;
use crate::value::Scalar;
use crate::view::Record;

const PARTS: [&str; 5] = ["before", "after", "op", "ts_ms", "source"];

/// A value that is not null: its type and its bytes.
type Found<'a> = Option<(Id, &'a [u8])>;

pub(crate) struct DebeziumReader {
    schema: Schema,
    /// Each field's type, and its place in [`PARTS`].
    fields: Vec<(Id, Option<usize>)>,
    filter: TableFilter,
    plans: Vec<(Id, Plan)>,
}

impl DebeziumReader {
    pub fn new(source: &Source, filter: TableFilter) -> Result<Self> {
        let schema = Schema::parse(source)?;
        let fields = if let Shape::Record(fields) = schema.shape(schema.root) { &fields[..] } else { &[] };
        let fields = fields.iter().map(|field| (field.id, PARTS.iter().position(|part| *part == field.name))).collect();
        Ok(Self { schema, fields, filter, plans: Vec::new() })
    }

    /// The operation comes after the rows, so the parts are found before any is read.
    fn split<'a>(&self, message: &'a [u8]) -> Outcome<[Found<'a>; PARTS.len()]> {
        let (mut cursor, mut parts) = (Cursor::new(message), [None; PARTS.len()]);
        for (id, part) in &self.fields {
            let id = if let Shape::Union(branches) = self.schema.shape(*id) { *cursor.choice(branches)? } else { *id };
            let bytes = cursor.skip(&self.schema, id)?;
            if let Some(part) = part.filter(|_| !matches!(self.schema.shape(id), Shape::Null)) {
                parts[part] = Some((id, bytes));
            }
        }
        cursor.expect_end().map(|()| parts)
    }

    fn row_columns(&self) -> Result<Vec<Column>> {
        let after = self.fields.iter().find(|(_, part)| *part == Some(1));
        after.map_or(Ok(Vec::new()), |(id, _)| self.schema.columns(*id))
    }
}

impl Reader for DebeziumReader {
    fn read(&mut self, message: &[u8], rows: &mut Rows) -> Result<(), Stop> {
        let [before, after, op, time, source] = self.split(message)?;
        let json = |part: Found<'_>| part.map(|(id, bytes)| Cursor::new(bytes).json(&self.schema, id)).transpose();
        if !self.filter.is_empty() && !self.filter.admits(json(source)?.as_deref())? {
            return Ok(());
        }
        let time_ms = json(time)?.and_then(|time| Scalar::Number(&time).integer().ok());
        let op = json(op)?;
        for (kind, (id, bytes)) in debezium::changes(op.as_deref(), before, after)?.into_iter().flatten() {
            debezium::check_available(kind, bytes)?;
            let known = self.plans.iter().position(|(known, _)| *known == id);
            if known.is_none() {
                rows.admit(|| self.row_columns())?;
                self.plans.push((id, Plan::new(&self.schema, id, &mut rows.row)?));
            }
            let (_, plan) = &self.plans[known.unwrap_or(self.plans.len() - 1)];
            plan.read(&mut Cursor::new(bytes), &self.schema, rows.change(kind, time_ms))?;
        }
        Ok(())
    }

    /// With a filter, only an event tells whether its table's columns belong.
    fn columns(&self) -> Result<Vec<Column>> {
        if self.filter.is_empty() { self.row_columns() } else { Ok(Vec::new()) }
    }

    fn reset(&mut self) {
        self.plans.clear();
    }
}

/// Writes the envelope of [`super::Derivation::envelope`].
pub(crate) struct DebeziumWriter(AvroWriter);

impl DebeziumWriter {
    pub fn new(source: &Source, columns: &[Column]) -> Result<Self> {
        let schema = Schema::parse(source)?;
        let row = match schema.shape(schema.root) {
            Shape::Record(fields) => fields.first().and_then(|before| schema.alternatives(before.id).pop()),
            _ => None,
        };
        let row = row.ok_or_else(|| Error::other("the Avro schema is not an event's"))?;
        AvroWriter::of_type(schema, row, columns, true).map(Self)
    }
}

impl Writer for DebeziumWriter {
    fn write(&mut self, record: Record<'_>, change: Change, out: &mut Vec<u8>) -> Outcome {
        let deletes = change.kind.retracts();
        for holds_row in [deletes, !deletes] {
            write_long(holds_row.into(), out);
            if holds_row {
                self.0.write(record, change, out)?;
            }
        }
        write_long(1, out);
        write_bytes(if deletes { b"d" } else { b"c" }, out);
        write_long(1, out);
        write_long(change.time_ms, out);
        Ok(())
    }
}
