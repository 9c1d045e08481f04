//! The Iceberg sink.

mod commit;
mod definition;
mod intake;
mod memory;
mod options;
mod writer;

use std::collections::HashSet;
use std::sync::Arc;

use frazil_core::{
    Batch, Checkpoint, Commit, Error, ErrorKind, Options, Result, Sink, SinkContext, SinkInfo, Stored, Written,
};
use iceberg::spec::{MAIN_BRANCH, TableMetadata};
pub use options::spec;

use self::commit::{Destination, Pending};
use self::intake::Intake;
use self::options::{Config, DataSaveMode, PARTITION_KEYS, SchemaSaveMode, WRITE_PROPERTIES};
use self::writer::Writer;
use crate::catalog::{self, Catalog, NewTable, Table};
use crate::options::Settings;
use crate::table::positions;
use crate::table::properties::Properties;
use crate::workers;
use crate::write::{Format, partition};

pub struct IcebergSink {
    config: Arc<Config>,
    context: SinkContext,
    catalog: Arc<dyn Catalog>,
    /// The version that the engine took its positions from.
    read: Option<Table>,
    open: Option<(Arc<Destination>, Writer)>,
    /// Whether the next commit also removes every row that the table has.
    drops_data: bool,
}

impl IcebergSink {
    pub fn new(options: &Options, context: &SinkContext) -> Result<Self> {
        let config = Arc::new(Config::new(options, context)?);
        let catalog = catalog::open(&Settings::new(options, &context.job.cancel)?)?;
        let sink = Self { config, context: context.clone(), catalog, read: None, open: None, drops_data: false };
        if let Some(table) = definition::new_table(&sink.config, context)? {
            let metadata = table.metadata(String::new())?;
            Format::of_data(&Properties::new(&metadata, &sink.config.write_properties))
                .map_err(|error| error.option(WRITE_PROPERTIES))?;
        }
        Ok(sink)
    }

    fn new_table(&self) -> Result<NewTable> {
        definition::new_table(&self.config, &self.context)?.ok_or_else(|| {
            Error::config(format!(
                "the table {} does not exist, and the source has not said what its columns are",
                self.config.id
            ))
            .hint("give the source a schema, or create the table")
        })
    }

    /// The table, unless it is missing and may be created.
    fn existing(&self) -> Result<Option<Table>> {
        match self.config.schema_save_mode {
            SchemaSaveMode::ErrorWhenSchemaNotExist => catalog::require(&*self.catalog, &self.config.id).map(Some),
            _ => self.catalog.load(&self.config.id),
        }
    }

    fn create(&self) -> Result<Table> {
        match self.catalog.create(&self.config.id, &self.new_table()?) {
            Ok(table) => {
                log::info!("created the table {} in {}", table.id, table.metadata.location());
                Ok(table)
            }
            // Another process was quicker.
            Err(error) if error.kind() == ErrorKind::Conflict => self.catalog.load(&self.config.id)?.ok_or(error),
            Err(error) => Err(error),
        }
    }

    fn is_changelog(&self) -> bool {
        self.context.tables.iter().any(|table| table.changelog)
    }

    /// Fails if the upstream tables could not be written to a table with this metadata.
    fn check_fit(&self, metadata: &TableMetadata) -> Result<()> {
        Format::of_data(&Properties::new(metadata, &self.config.write_properties))?;
        let keys = intake::keys(metadata, &self.config, self.is_changelog())?;
        let intake = Intake::new(metadata, keys.as_ref(), self.config.case_sensitive)?;
        let mut schemas =
            self.context.tables.iter().map(|table| arrow::array::RecordBatch::new_empty(table.schema.clone()));
        schemas.try_for_each(|empty| intake.check(&empty))
    }

    fn warn_if_partitioned_otherwise(&self, metadata: &TableMetadata) {
        let Config { partition_keys, case_sensitive, id, .. } = &*self.config;
        let shape = |spec: &iceberg::spec::PartitionSpec| {
            spec.fields().iter().map(|field| (field.source_id, field.transform)).collect::<Vec<_>>()
        };
        let wanted = partition::parse_spec(partition_keys, metadata.current_schema(), *case_sensitive);
        if !partition_keys.is_empty()
            && !wanted.is_ok_and(|wanted| shape(&wanted) == shape(metadata.default_partition_spec()))
        {
            log::warn!("table {id} keeps its own partitioning; `{PARTITION_KEYS}` applies only to a new table");
        }
    }

    fn opened(&mut self) -> Result<&mut (Arc<Destination>, Writer)> {
        self.open.as_mut().ok_or_else(|| Error::other("the Iceberg sink is not open"))
    }
}

impl Sink for IcebergSink {
    fn describe(&self) -> SinkInfo {
        let Config { id, branch, schema_save_mode, data_save_mode, .. } = &*self.config;
        let branch = if branch == MAIN_BRANCH { String::new() } else { format!(", branch {branch}") };
        let mut info = SinkInfo::new(format!("table {id}{branch}"));
        info.address = self.catalog.address();
        info.stores_positions = true;
        info.replaces_data =
            *schema_save_mode == SchemaSaveMode::RecreateSchema || *data_save_mode == DataSaveMode::DropData;
        info
    }

    fn connect(&mut self) -> Result<()> {
        workers::start(self.context.job.threads);
        let Some(table) = self.existing()? else {
            self.catalog.check_creatable(&self.config.id)?;
            return self.check_fit(&self.new_table()?.metadata(String::new())?);
        };
        let folder = Properties::new(&table.metadata, &self.config.write_properties).folder(&table.metadata, "data");
        table.storage.at(&folder)?.check_writable(&folder)?;
        let may_change = self.config.evolution || self.config.schema_save_mode == SchemaSaveMode::RecreateSchema;
        if may_change { Ok(()) } else { self.check_fit(&table.metadata) }
    }

    fn stored(&mut self) -> Result<Stored> {
        self.read = self.catalog.load(&self.config.id)?;
        self.read
            .as_ref()
            .map_or_else(|| Ok(Stored::default()), |table| positions::lookup(&table.metadata, &self.config.branch))
    }

    fn open(&mut self, first_start: bool) -> Result<()> {
        let (config, catalog) = (self.config.clone(), self.catalog.clone());
        let mut existing = self.read.take().map_or_else(|| self.existing(), |table| Ok(Some(table)))?;
        if let Some(table) =
            existing.take_if(|_| first_start && config.schema_save_mode == SchemaSaveMode::RecreateSchema)
        {
            // A mistake in the job must not cost the table.
            self.check_fit(&self.new_table()?.metadata(String::new())?)?;
            log::info!("dropping the table {}, as `schema_save_mode` is RECREATE_SCHEMA", table.id);
            catalog.purge(&table)?;
        }
        let mut table = existing.map_or_else(|| self.create(), Ok)?;
        if first_start && positions::lookup(&table.metadata, &config.branch)?.has_rows {
            if config.data_save_mode == DataSaveMode::ErrorWhenDataExists {
                return Err(Error::config("the table has rows, and `data_save_mode` is ERROR_WHEN_DATA_EXISTS")
                    .option("data_save_mode"));
            }
            self.drops_data = config.data_save_mode == DataSaveMode::DropData;
        }
        for upstream in self.context.tables.iter().filter(|_| config.evolution) {
            table = definition::evolve(&*catalog, table, &config, upstream.schema.fields(), &HashSet::new())?;
        }
        self.warn_if_partitioned_otherwise(&table.metadata);

        let keys = intake::keys(&table.metadata, &config, self.is_changelog())?;
        let (memory, cancel) = (memory::Share::new(self.context.job.memory_bytes), self.context.job.cancel.clone());
        let destination = Arc::new(Destination::new(catalog, config, table.clone(), keys, memory, cancel));
        let mut writer = Writer::new(destination.clone(), table)?;
        self.context.tables.iter().try_for_each(|upstream| writer.admit(&upstream.schema))?;
        if destination.keys.is_some() && !self.drops_data {
            let destination = destination.clone();
            // The first commit tries again, and reports what fails.
            drop(std::thread::Builder::new().name("key-index".to_owned()).spawn(move || destination.warm_index()));
        }
        self.open = Some((destination, writer));
        Ok(())
    }

    fn write(&mut self, batch: Batch) -> Result<Written> {
        self.opened()?.1.write(batch)
    }

    fn prepare(&mut self, checkpoint: Checkpoint) -> Result<Box<dyn Commit>> {
        let drops_data = std::mem::take(&mut self.drops_data);
        let (destination, writer) = self.opened()?;
        Ok(Box::new(Pending::new(destination.clone(), writer.take()?, checkpoint.updates, drops_data)))
    }
}

/// The current version of the same table.
fn reload(catalog: &dyn Catalog, table: &Table) -> Result<Table> {
    catalog.load(&table.id)?.filter(|now| now.metadata.uuid() == table.metadata.uuid()).ok_or_else(|| {
        Error::new(ErrorKind::Lost, format!("the table {} was dropped or replaced while the job ran", table.id))
            .hint("start the job again to fill the new table from the start mode")
    })
}
