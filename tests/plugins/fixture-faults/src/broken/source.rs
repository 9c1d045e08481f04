use std::time::Duration;

use frazil_core::{Chunk, Context, Error, ErrorKind, Flow, Mode, Options, Position, Positions, Result, RowKind};
use frazil_core::{Source, SourceInfo, Split, Start};

use super::{Fault, store};

const SPLIT: &str = "batches";
const LOG: &str = "the log";

/// Each stored batch is one record.
pub struct BrokenSource {
    fault: Fault,
    context: Context,
    offset: i64,
}

impl BrokenSource {
    pub fn new(options: &Options, context: &Context) -> Result<Self> {
        Ok(Self { fault: Fault::new(options)?, context: context.clone(), offset: 0 })
    }
}

fn at(offset: i64) -> Positions {
    [(SPLIT.to_owned(), Position::new(offset, Some(LOG.to_owned())))].into()
}

impl Source for BrokenSource {
    fn describe(&self) -> SourceInfo {
        assert!(!self.fault.is("source connect"), "no description");
        let mut info = SourceInfo::default();
        (info.subject, info.splits) = ("memory".to_owned(), vec![Split::new(SPLIT, SPLIT)]);
        (info.more_tables, info.resumable) = (true, true);
        info
    }

    fn initial_positions(&mut self) -> Result<Start> {
        Ok(Start::new(at(0), "from the beginning"))
    }

    fn start(&mut self, positions: &Positions) -> Result<()> {
        let Position { offset, log_id, .. } = &positions[SPLIT];
        if log_id.as_deref() != Some(LOG) && !self.fault.is("source recreation") {
            return Err(Error::new(ErrorKind::Lost, "another log"));
        }
        self.offset = if self.fault.is("source resume") { 0 } else { *offset };
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) -> Result<Chunk> {
        let mut chunk = Chunk::default();
        let next = store().batches.get(self.offset as usize).cloned();
        match next {
            Some(batch) => {
                let rows = batch.len();
                let kind = if self.fault.is("source schemas") { RowKind::Delete } else { RowKind::Insert };
                let batch = batch.with_kinds(vec![kind; rows])?;
                chunk.batches.push(batch.with_origins(&[SPLIT], vec![0; rows], vec![self.offset; rows])?);
                self.offset += 1;
                chunk.positions = at(self.offset - i64::from(self.fault.is("source positions")));
            }
            None if self.context.mode == Mode::Batch => chunk.flow = Flow::Finished,
            None if self.fault.is("source timeout") => self.context.cancel.sleep(Duration::from_secs(3600))?,
            None if self.fault.is("source cancellation") => std::thread::sleep(timeout),
            None => self.context.cancel.sleep(timeout)?,
        }
        Ok(chunk)
    }
}
