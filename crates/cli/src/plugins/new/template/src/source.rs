//! A source that resumes: it says where each row came from, and starts wherever it is told to.

use std::sync::Arc;
use std::time::Duration;

use frazil_core::arrow::array::{BooleanArray, StringArray};
use frazil_core::arrow::compute::cast;
use frazil_core::schema::DeclaredSchema;
use frazil_core::{Batch, Chunk, Context, Error, ErrorKind, Flow, Mode, Options, Position, Positions, Result};
use frazil_core::{Source, SourceInfo, Split, Start, Table};

use crate::store::{Row, Store};

pub struct Reader {
    store: Store,
    table: Arc<Table>,
    context: Context,
    /// A split is an ordered part of the source, like a Kafka partition. This source has one: its folder.
    split: String,
    next_segment: u64,
    /// How many rows lie before the next segment.
    offset: i64,
}

impl Reader {
    /// Checks what it can without I/O, since `frazil check` calls it too.
    pub fn new(options: &Options, context: &Context) -> Result<Self> {
        let table = options.get::<DeclaredSchema>("schema")?.to_table(context.output.as_deref().unwrap_or("rows"));
        crate::check_columns(&table).map_err(|error| error.option("schema"))?;
        let (store, split) = (Store::new(options)?, options.get("path")?);
        Ok(Self { store, table: Arc::new(table), context: context.clone(), split, next_segment: 0, offset: 0 })
    }

    /// The engine compares offsets. The cursor is the source's own.
    fn positions(&self) -> Positions {
        let mut position = Position::new(self.offset, None);
        position.cursor = Some(self.next_segment.to_string());
        Positions::from([(self.split.clone(), position)])
    }

    fn decode(&self, rows: &[Row], chunk: &mut Chunk) -> Result<()> {
        let fields = self.table.schema.fields();
        let texts = |name: &str| rows.iter().map(|row| row.get(name)).collect::<StringArray>();
        let columns = fields.iter().map(|field| cast(&texts(field.name()), field.data_type()));
        let offsets = (self.offset..).take(rows.len()).collect();
        let batch = Batch::new(self.table.clone(), columns.collect::<Result<_, _>>()?)?;
        let batch = batch.with_origins(&[&self.split], vec![0; rows.len()], offsets)?;

        // `cast` makes a null of what does not fit. Such a row is a bad record, and must not pass as a good one.
        let mut is_good = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let mut cells = fields.iter().map(|field| field.name()).zip(batch.rows().columns());
            let misfit = cells.find(|(name, column)| column.is_null(index) && row.contains_key(*name));
            if let Some((name, _)) = misfit {
                let mut rejected = batch.reject(index, Some(name), format!("`{}` does not fit its type", row[name]));
                rejected.message.value = frazil_core::serde_json::to_vec(row).ok();
                chunk.rejected.push(rejected);
            }
            is_good.push(misfit.is_none());
        }
        chunk.batches.push(batch.filter(&BooleanArray::from(is_good))?);
        Ok(())
    }
}

impl Source for Reader {
    fn describe(&self) -> SourceInfo {
        let mut info = SourceInfo::default();
        info.subject = format!("folder {}", self.split);
        info.tables = vec![Table::clone(&self.table)];
        info.splits = vec![Split::new(&self.split, &info.subject)];
        info.resumable = true;
        info
    }

    fn connect(&mut self) -> Result<()> {
        if self.store.folder.is_dir() {
            return Ok(());
        }
        Err(Error::config(format!("there is no folder {}", self.split)).option("path"))
    }

    /// Where a job with nothing stored begins.
    fn initial_positions(&mut self) -> Result<Start> {
        Ok(Start::new(self.positions(), "from the first row"))
    }

    fn start(&mut self, positions: &Positions) -> Result<()> {
        let position = positions.get(&self.split);
        let cursor = position.and_then(|position| position.cursor.as_deref()).unwrap_or("0");
        self.next_segment = cursor.parse().map_err(Error::data)?;
        self.offset = position.map_or(0, |position| position.offset);
        if self.next_segment > 0 && !self.store.has(self.next_segment - 1)? {
            // Going on would pass over rows in silence.
            return Err(Error::new(ErrorKind::Lost, format!("the folder {} has lost rows that were read", self.split))
                .hint("`frazil run --reset` reads it from the start"));
        }
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) -> Result<Chunk> {
        let mut chunk = Chunk::default();
        if self.store.has(self.next_segment)? {
            let rows = self.store.read(self.next_segment)?.rows;
            self.decode(&rows, &mut chunk)?;
            self.next_segment += 1;
            self.offset += rows.len() as i64;
            chunk.positions = self.positions();
            chunk.bytes = rows.iter().flat_map(Row::values).map(|text| text.len() as u64).sum();
        } else if self.context.mode == Mode::Batch {
            chunk.flow = Flow::Finished;
        } else {
            // Unlike `thread::sleep`, this ends as soon as the job is given up.
            self.context.cancel.sleep(timeout)?;
        }
        Ok(chunk)
    }
}
