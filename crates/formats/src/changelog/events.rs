//! Each tool's JSON events, taken apart into the text of their rows.

use frazil_core::RowKind::{self, Delete, Insert, UpdateAfter, UpdateBefore};

use super::debezium::{self, lacks, truncation, unknown_operation};
use super::{TableFilter, Tool};
use crate::fault::{Fault, Outcome};
use crate::json::{self, Cursor};
use crate::value::{Scalar, Unit};

#[derive(Default)]
pub(super) struct Event<'a> {
    pub rows: Vec<Image<'a>>,
    pub time_ms: Option<i64>,
    /// Canal itself wrote it, and so spells bytes in ISO 8859-1.
    pub is_latin1: bool,
}

/// A row as it was or became.
pub(super) struct Image<'a> {
    pub kind: RowKind,
    pub json: &'a [u8],
    /// Where the fields that `json` leaves out are.
    pub unchanged: Option<&'a [u8]>,
}

impl<'a> Event<'a> {
    pub fn parse(tool: Tool, cursor: &mut Cursor<'a>, filter: &TableFilter) -> Outcome<Self> {
        let mut event = Self::default();
        match tool {
            Tool::Debezium => event.debezium(cursor, filter)?,
            Tool::Canal => event.canal(cursor)?,
            Tool::Maxwell => event.maxwell(cursor)?,
            Tool::Ogg => event.ogg(cursor)?,
        }
        Ok(event)
    }

    fn add(&mut self, kind: RowKind, json: &'a [u8], unchanged: Option<&'a [u8]>) {
        self.rows.push(Image { kind, json, unchanged });
    }

    fn debezium(&mut self, cursor: &mut Cursor<'a>, filter: &TableFilter) -> Outcome {
        let [before, after, op, time, source, ddl] =
            json::pick(cursor, ["before", "after", "op", "ts_ms", "source", "ddl"])?;
        if (op.is_none() && ddl.is_some()) || !filter.admits(source)? {
            return Ok(());
        }
        self.time_ms = time_ms(time, Some(Unit::Milliseconds));
        for (kind, row) in debezium::changes(op, before, after)?.into_iter().flatten() {
            debezium::check_available(kind, row)?;
            self.add(kind, row, None);
        }
        Ok(())
    }

    fn canal(&mut self, cursor: &mut Cursor<'a>) -> Outcome {
        let [data, old, operation, time, is_ddl, types] =
            json::pick(cursor, ["data", "old", "type", "ts", "isDdl", "mysqlType"])?;
        self.is_latin1 = types.is_some();
        self.time_ms = time_ms(time, Some(Unit::Milliseconds));
        let kind = match &*word(operation, "type")? {
            b"INSERT" => Insert,
            b"UPDATE" => UpdateAfter,
            b"DELETE" => Delete,
            b"TRUNCATE" => return Err(truncation()),
            b"CREATE" | b"ALTER" | b"ERASE" | b"QUERY" | b"RENAME" | b"CINDEX" | b"DINDEX" => return Ok(()),
            b"TIDB_WATERMARK" => return Ok(()),
            _ if is_ddl == Some(b"true") => return Ok(()),
            other => return Err(unknown_operation("type", other)),
        };
        let old = old.filter(|_| kind == UpdateAfter).map(|old| elements(old, "old")).transpose()?.unwrap_or_default();
        for (index, row) in elements(data.ok_or_else(|| lacks("data"))?, "data")?.into_iter().enumerate() {
            if let Some(old) = old.get(index).filter(|old| **old != b"null") {
                self.add(UpdateBefore, old, Some(row));
            }
            self.add(kind, row, None);
        }
        Ok(())
    }

    fn maxwell(&mut self, cursor: &mut Cursor<'a>) -> Outcome {
        let [data, old, operation, time] = json::pick(cursor, ["data", "old", "type", "ts"])?;
        self.time_ms = time_ms(time, None);
        let kind = match &*word(operation, "type")? {
            b"INSERT" | b"BOOTSTRAP-INSERT" => Insert,
            b"UPDATE" => UpdateAfter,
            b"DELETE" => Delete,
            other if ["BOOTSTRAP-", "TABLE-", "DATABASE-"].iter().any(|start| other.starts_with(start.as_bytes())) => {
                return Ok(());
            }
            other => return Err(unknown_operation("type", other)),
        };
        let row = data.ok_or_else(|| lacks("data"))?;
        if let Some(old) = old.filter(|_| kind == UpdateAfter) {
            self.add(UpdateBefore, old, Some(row));
        }
        self.add(kind, row, None);
        Ok(())
    }

    fn ogg(&mut self, cursor: &mut Cursor<'a>) -> Outcome {
        let [before, after, operation, time] = json::pick(cursor, ["before", "after", "op_type", "op_ts"])?;
        self.time_ms = time_ms(time, None);
        // GoldenGate writes an empty object for an image that it does not have.
        let before = before.filter(|before| !before.starts_with(b"{") || Cursor::new(before).open(b'}'));
        match &*word(operation, "op_type")? {
            b"I" => self.add(Insert, after.ok_or_else(|| lacks("after"))?, None),
            b"U" => {
                if let Some(before) = before {
                    self.add(UpdateBefore, before, None);
                }
                self.add(UpdateAfter, after.ok_or_else(|| lacks("after"))?, before);
            }
            // SeaTunnel writes a deleted row as `after`.
            b"D" => self.add(Delete, before.or(after).ok_or_else(|| lacks("before"))?, None),
            b"T" => return Err(truncation()),
            other => return Err(unknown_operation("op_type", other)),
        }
        Ok(())
    }
}

/// An operation's name in upper case.
fn word(value: Option<&[u8]>, field: &str) -> Outcome<Vec<u8>> {
    json::text_of(value).map(|text| text.to_ascii_uppercase()).ok_or_else(|| lacks(field))
}

fn elements<'a>(array: &'a [u8], field: &str) -> Outcome<Vec<&'a [u8]>> {
    if !array.starts_with(b"[") {
        return Err(Fault::new(format!("the event's `{field}` is not an array")));
    }
    let mut elements = Vec::new();
    Cursor::new(array).elements(|cursor, _| cursor.skip().map(|element| elements.push(element)))?;
    Ok(elements)
}

/// An event's time is only metadata, so one that cannot be read does not cost its rows.
fn time_ms(value: Option<&[u8]>, unit: Option<Unit>) -> Option<i64> {
    let text = json::text_of(value);
    let time = text.as_deref().map(Scalar::Text).or(value.map(Scalar::Number))?;
    time.timestamp(unit).ok().map(|micros| micros.div_euclid(1000))
}
