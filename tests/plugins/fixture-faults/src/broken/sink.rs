use frazil_core::{Batch, Cancel, Checkpoint, Commit, Error, Options, Result, Sink, SinkContext, SinkInfo};
use frazil_core::{Stored, Written};

use super::{Fault, store};

pub struct BrokenSink {
    fault: Fault,
    cancel: Cancel,
    batches: Vec<Batch>,
}

impl BrokenSink {
    pub fn new(options: &Options, context: &SinkContext) -> Result<Self> {
        let fault = Fault::new(options)?;
        if fault.is("sink options") {
            options.get::<String>("undeclared")?;
        }
        assert!(!(fault.is("sink odd options") && options.get::<u8>("size")? == 0), "no size");
        let mut fields = context.tables.iter().flat_map(|table| table.schema.fields());
        assert!(!(fault.is("sink types") && fields.any(|field| field.data_type().is_nested())), "a nested type");
        Ok(Self { fault, cancel: context.job.cancel.clone(), batches: Vec::new() })
    }
}

impl Sink for BrokenSink {
    fn describe(&self) -> SinkInfo {
        let mut info = SinkInfo::new("memory");
        info.stores_positions = true;
        info
    }

    fn connect(&mut self) -> Result<()> {
        if self.fault.is("sink connect") { Err(Error::unavailable("out of reach")) } else { Ok(()) }
    }

    fn stored(&mut self) -> Result<Stored> {
        let mut stored = Stored::default();
        stored.ledger = store().ledger.clone();
        Ok(stored)
    }

    fn write(&mut self, batch: Batch) -> Result<Written> {
        assert!(!(self.fault.is("sink schemas") && batch.rows().num_columns() > 2), "a new column");
        while self.fault.is("sink cancellation") && self.cancel.is_cancelled() {
            std::thread::park();
        }
        self.batches.extend(self.fault.is("sink rows").then(|| batch.slice(0, 1)));
        self.batches.push(batch);
        Ok(Written::default())
    }

    fn prepare(&mut self, mut checkpoint: Checkpoint) -> Result<Box<dyn Commit>> {
        let batches = std::mem::take(&mut self.batches);
        if self.fault.is("sink commit") {
            return Ok(Box::new(|| Err(Error::other("no commit"))));
        } else if self.fault.is("sink resume") && batches.is_empty() {
            checkpoint.updates.clear();
        } else if self.fault.is("sink fencing") {
            checkpoint.updates.iter_mut().for_each(|update| update.expected = None);
        }
        let commit = move || {
            let mut store = store();
            store.ledger = store.ledger.advanced(&checkpoint.updates)?;
            store.batches.extend(batches.clone());
            Ok(())
        };
        if self.fault.is("sink abandoning") {
            commit()?;
            return Ok(Box::new(|| Ok(())));
        }
        Ok(Box::new(commit))
    }
}
