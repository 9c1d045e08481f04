//! Writes to a sink as the engine does.

use std::ops::Range;

use frazil_core::{Cancel, Checkpoint, Commit, Ledger, LedgerEntry, LedgerUpdate, Mode, Owner, Position, Result};
use frazil_core::{Error, Sink, SinkContext, Table};

use super::report::retrying;
use super::sample;
use super::subject::Subject;

const ROWS_PER_BATCH: i64 = 10;

/// One instance of a sink, like that of one process.
pub struct Writer {
    pub sink: Box<dyn Sink>,
    pub cancel: Cancel,
    /// What this writer last read or prepared.
    pub ledger: Ledger,
    /// The offset of the next record.
    pub offset: i64,
    owner: Owner,
}

impl Writer {
    /// Does no I/O. The job is a streaming one unless the sink refuses that.
    pub fn new(subject: &Subject, table: Table) -> Result<Self> {
        let in_mode = |mode| {
            let context = SinkContext::new(subject.context(mode), &subject.identity, vec![table.clone()]);
            Ok::<_, Error>((subject.registry.sink(&subject.spec.name, &subject.options, &context)?, context.job.cancel))
        };
        let (sink, cancel) = in_mode(Mode::Streaming).or_else(|error| in_mode(Mode::Batch).map_err(|_| error))?;
        let owner = Owner { identity: subject.identity.clone(), source: sample::TABLE.to_owned() };
        Ok(Self { sink, cancel, ledger: Ledger::default(), offset: 0, owner })
    }

    /// Goes on from what the target has stored.
    pub fn open(subject: &Subject, first_start: bool) -> Result<Self> {
        let mut writer = Self::new(subject, sample::table(None))?;
        writer.sink.connect()?;
        if writer.sink.describe().stores_positions {
            writer.ledger = writer.sink.stored()?.ledger;
            let position = writer.entry().and_then(|entry| entry.positions.get(sample::SPLIT));
            writer.offset = position.map_or(0, |position| position.offset);
        }
        writer.sink.open(first_start)?;
        Ok(writer)
    }

    /// This job's part of the ledger.
    pub fn entry(&self) -> Option<&LedgerEntry> {
        self.ledger.get(&self.owner)
    }

    /// The ids of the next batch, which then count as read.
    pub fn next_ids(&mut self) -> Range<i64> {
        self.offset += ROWS_PER_BATCH;
        self.offset - ROWS_PER_BATCH..self.offset
    }

    /// Writes the next batch, and returns its ids.
    pub fn write(&mut self) -> Result<Range<i64>> {
        let ids = self.next_ids();
        match self.sink.write(sample::batch(sample::table(None), ids.clone())?)?.rejected.first() {
            Some(rejected) => Err(Error::data(format!("it rejects a row of `id` and `name`: {}", rejected.reason))),
            None => Ok(ids),
        }
    }

    pub fn prepare(&mut self, end_of_input: bool) -> Result<Box<dyn Commit>> {
        let mut checkpoint = Checkpoint::default();
        checkpoint.end_of_input = end_of_input;
        if self.sink.describe().stores_positions {
            let mut position = Position::new(self.offset, Some("a log".to_owned()));
            position.cursor = Some(format!("\"cursor\" {}", self.offset));
            let mut new = LedgerEntry::default();
            new.positions.insert(sample::SPLIT.to_owned(), position);
            let expected = self.entry().cloned().unwrap_or_default();
            checkpoint.updates.push(LedgerUpdate::new(self.owner.clone(), Some(expected), new));
            self.ledger = self.ledger.advanced(&checkpoint.updates)?;
        }
        self.sink.prepare(checkpoint)
    }

    pub fn commit(&mut self, end_of_input: bool) -> Result<()> {
        let mut commit = self.prepare(end_of_input)?;
        retrying(|| commit.attempt())
    }
}
