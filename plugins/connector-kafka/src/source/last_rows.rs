//! Remembering each key's row, to turn a topic's upserts and tombstones into inserts, updates and deletes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, make_comparator, new_null_array};
use arrow::compute::{SortOptions, cast, interleave};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use frazil_core::{Batch, Chunk, Error, Result, RowKind, TableName};

/// Fewer dead rows than this are not worth a compaction.
const MIN_DEAD_ROWS: usize = 4096;
const MAX_BATCHES: usize = 64;

/// The rows are not stored: after a restart they are learnt by reading each partition again up to its position.
#[derive(Default)]
pub struct LastRows {
    /// For each split whose rows are remembered, the offset below which records are only learnt.
    resume_at: HashMap<String, i64>,
    tables: HashMap<TableName, Memory>,
}

/// A batch's index and a row's.
type Place = (usize, usize);

#[derive(Default)]
struct Memory {
    batches: Vec<RecordBatch>,
    places: HashMap<Box<[u8]>, Place>,
}

impl LastRows {
    pub fn watch(&mut self, split: &str, resume_at: i64) {
        self.resume_at.insert(split.to_owned(), resume_at);
    }

    pub fn apply(&mut self, mut chunk: Chunk) -> Result<Chunk> {
        if self.resume_at.is_empty() {
            return Ok(chunk);
        }
        let is_new = |split: &str, offset: i64| self.resume_at.get(split).is_none_or(|resume_at| offset >= *resume_at);
        chunk.positions.retain(|split, position| is_new(split, position.offset - 1));
        chunk.rejected.retain(|bad| bad.origin.as_ref().is_none_or(|origin| is_new(&origin.split, origin.offset)));
        let resumed = self.resume_at.values().any(|offset| *offset > 0);
        for batch in &mut chunk.batches {
            let Some(origins) = batch.origins() else { continue };
            let split = |row: usize| origins.splits.value(origins.split_of_row[row] as usize);
            if self.resume_at.contains_key(split(0)) {
                let memory = self.tables.entry(batch.table().name.clone()).or_default();
                *batch = memory.changes(batch, resumed, |row| is_new(split(row), origins.offsets[row]))?;
            }
        }
        chunk.batches.retain(|batch| !batch.is_empty());
        Ok(chunk)
    }
}

impl Memory {
    fn changes(&mut self, batch: &Batch, resumed: bool, is_new: impl Fn(usize) -> bool) -> Result<Batch> {
        let (rows, current) = (batch.rows(), self.batches.len());
        let key_columns: Vec<_> =
            batch.table().primary_key.iter().filter_map(|name| rows.column_by_name(name)).cloned().collect();
        // As text, a key stays the same when an inferred column widens.
        let as_text = |column: &ArrayRef| {
            if column.data_type().is_numeric() {
                cast(column, &arrow::datatypes::DataType::Utf8)
            } else {
                Ok(column.clone())
            }
        };
        let key_columns = key_columns.iter().map(as_text).collect::<Result<Vec<_>, _>>()?;
        let converter =
            RowConverter::new(key_columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
        let keys = converter.convert_columns(&key_columns)?;
        self.batches.push(rows.clone());
        // Each row that may be emitted: its kind, its values and the row that caused it.
        let mut changes: Vec<(RowKind, Place, u32)> = Vec::new();
        for (row, kind) in batch.kinds().enumerate() {
            let (key, new, cause) = (keys.row(row).data(), (current, row), row as u32);
            let old = if kind.retracts() { self.places.remove(key) } else { self.places.insert(key.into(), new) };
            match (old, kind.retracts()) {
                _ if !is_new(row) => {}
                // Compaction may have removed a value that an earlier run passed on.
                (None, true) if resumed => changes.push((RowKind::Delete, new, cause)),
                (None, true) => {}
                (None, false) => changes.push((RowKind::Insert, new, cause)),
                (Some(old), true) => changes.push((RowKind::Delete, old, cause)),
                (Some(old), false) => {
                    changes.extend([(RowKind::UpdateBefore, old, cause), (RowKind::UpdateAfter, new, cause)])
                }
            }
        }
        let columns = self.pick(rows.schema_ref(), &changes.iter().map(|(_, place, _)| *place).collect::<Vec<_>>())?;
        let comparators = columns.iter().map(|column| make_comparator(column, column, SortOptions::default()));
        let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
        let is_same = |before: usize| comparators.iter().all(|compare| compare(before, before + 1).is_eq());
        let kept = changes.iter().enumerate().map(|(index, (kind, ..))| match kind {
            RowKind::UpdateBefore => Some(!is_same(index)),
            RowKind::UpdateAfter => Some(!is_same(index - 1)),
            _ => Some(true),
        });
        let causes = batch.take(&changes.iter().map(|(.., cause)| *cause).collect::<UInt32Array>())?;
        let emitted = causes.with_columns(batch.table().clone(), columns.clone())?;
        let emitted = emitted.with_kinds(changes.iter().map(|(kind, ..)| *kind))?.filter(&kept.collect())?;
        self.compact(rows.schema_ref())?;
        Ok(emitted)
    }

    /// The rows at `places`, with the columns of `schema`, which may have grown since they were read.
    fn pick(&self, schema: &SchemaRef, places: &[Place]) -> Result<Vec<ArrayRef>> {
        let column = |field: &Arc<arrow::datatypes::Field>| {
            let piece = |rows: &RecordBatch| match rows.column_by_name(field.name()) {
                Some(column) => cast(column, field.data_type()),
                None => Ok(new_null_array(field.data_type(), rows.num_rows())),
            };
            let pieces = self.batches.iter().map(piece).collect::<Result<Vec<_>, _>>()?;
            interleave(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), places).map_err(Error::from)
        };
        schema.fields().iter().map(column).collect()
    }

    /// Copies the live rows into one batch once most rows are dead, or the batches are many and not much smaller.
    fn compact(&mut self, schema: &SchemaRef) -> Result<()> {
        let (live, held) = (self.places.len(), self.batches.iter().map(RecordBatch::num_rows).sum::<usize>());
        let is_scattered = self.batches.len() > MAX_BATCHES.max(live.isqrt());
        let is_newest = self.batches.iter().all(|rows| rows.num_columns() <= schema.fields().len());
        if is_newest && (held - live > live.max(MIN_DEAD_ROWS) || is_scattered) {
            let columns = self.pick(schema, &self.places.values().copied().collect::<Vec<_>>())?;
            self.batches = vec![RecordBatch::try_new(schema.clone(), columns)?];
            self.places.values_mut().enumerate().for_each(|(row, place)| *place = (0, row));
        }
        Ok(())
    }
}
