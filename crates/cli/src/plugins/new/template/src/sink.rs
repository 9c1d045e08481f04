//! An exactly-once sink: each commit stores the rows together with the source positions that they reach.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use frazil_core::arrow::util::display::array_value_to_string;
use frazil_core::{Batch, Checkpoint, Commit, Error, ErrorKind, Options, Result, RowKind};
use frazil_core::{Sink, SinkContext, SinkInfo, Stored, Written};

use crate::store::{Row, Store};

/// Rows wait in memory for their commit. A sink for large batch jobs, which commit once, would stage them in its target.
const ROWS_PER_COMMIT: usize = 50_000;

pub struct Writer {
    store: Store,
    rows: Vec<Row>,
    /// How many segments are known to exist, so that a commit need not look for each again.
    segments: Arc<AtomicU64>,
}

impl Writer {
    /// Checks what it can without I/O, since `frazil check` calls it too.
    pub fn new(options: &Options, context: &SinkContext) -> Result<Self> {
        context.tables.iter().try_for_each(crate::check_columns)?;
        Ok(Self { store: Store::new(options)?, rows: Vec::new(), segments: Arc::default() })
    }
}

impl Sink for Writer {
    fn describe(&self) -> SinkInfo {
        let mut info = SinkInfo::new(format!("folder {}", self.store.folder.display()));
        // The claim to be exactly once. Without it, the engine keeps the positions in a local file.
        info.stores_positions = true;
        info
    }

    /// The job resumes from this ledger.
    fn stored(&mut self) -> Result<Stored> {
        let (segments, ledger) = self.store.end(0)?;
        let mut stored = Stored::default();
        stored.has_rows = segments > 0;
        stored.ledger = ledger;
        Ok(stored)
    }

    fn write(&mut self, batch: Batch) -> Result<Written> {
        // A table's columns may change from one batch to the next.
        crate::check_columns(batch.table())?;
        let mut written = Written::default();
        for (index, kind) in batch.kinds().enumerate() {
            if kind != RowKind::Insert {
                // The user chooses whether a bad record fails the job, is skipped or becomes a dead letter.
                let reason = format!("the row is {}, but rows can only be appended", kind.name());
                written.rejected.push(batch.reject(index, None, reason));
                continue;
            }
            let mut row = Row::new();
            for (field, column) in batch.table().schema.fields().iter().zip(batch.rows().columns()) {
                if column.is_valid(index) {
                    row.insert(field.name().clone(), array_value_to_string(column, index)?);
                }
            }
            self.rows.push(row);
        }
        written.checkpoint_soon = self.rows.len() >= ROWS_PER_COMMIT;
        Ok(written)
    }

    /// The commit runs on another thread while `write` goes on, so it takes its rows along.
    fn prepare(&mut self, checkpoint: Checkpoint) -> Result<Box<dyn Commit>> {
        let (store, segments, rows) = (self.store.clone(), self.segments.clone(), std::mem::take(&mut self.rows));
        Ok(Box::new(move || {
            // Read the ledger afresh in each attempt. `advanced` fails if another process has written these records,
            // or an earlier attempt did. The engine then resumes from what is stored.
            let (next, stored) = store.end(segments.load(Ordering::Relaxed))?;
            let ledger = stored.advanced(&checkpoint.updates)?;
            if !store.add(next, &ledger, &rows)? {
                return Err(Error::new(ErrorKind::Conflict, "another writer committed first"));
            }
            segments.store(next + 1, Ordering::Relaxed);
            Ok(())
        }))
    }
}
