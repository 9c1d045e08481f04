//! The rows and keys of the checkpoint that is being written.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use frazil_core::{Batch, Result, Written};
use iceberg::spec::TableMetadata;

use super::definition;
use super::destination::Destination;
use super::intake::{self, Accepted, Intake};
use super::options::EVOLUTION;
use crate::catalog::Table;
use crate::table::properties::Properties;
use crate::upsert::Changes;
use crate::write::{Fanout, Format, Layout, Location};

pub struct Writer {
    destination: Arc<Destination>,
    /// The version whose schema, spec and properties the open files have.
    table: Table,
    intake: Intake,
    files: Fanout,
    changes: Option<Changes>,
    /// The upstream schemas that the table is known to hold.
    admitted: Vec<SchemaRef>,
    warned_of: HashSet<String>,
}

impl Writer {
    pub fn new(destination: Arc<Destination>, table: Table) -> Result<Self> {
        let (intake, layout) = plan(&destination, &table)?;
        let files = Fanout::new(layout, table.metadata.default_partition_spec())?;
        let changes = new_changes(&destination);
        Ok(Self { destination, table, intake, files, changes, admitted: Vec::new(), warned_of: HashSet::new() })
    }

    /// Makes the table hold rows of this schema, or says why it cannot.
    pub fn admit(&mut self, schema: &SchemaRef) -> Result<()> {
        const REMEMBERED_SCHEMAS: usize = 64;
        if self.admitted.contains(schema) {
            return Ok(());
        }
        let config = &self.destination.config;
        if config.evolution {
            self.evolve(schema, &HashSet::new())?;
        } else {
            let (_, mut lacking) =
                definition::needed_columns(&self.table.metadata, config, schema.fields(), &HashSet::new())?;
            lacking.retain(|path| self.warned_of.insert(path.clone()));
            if !lacking.is_empty() {
                log::warn!(
                    "table {} has no column for {}; those values are left out. Set `{EVOLUTION} = true` to add them",
                    config.id,
                    lacking.join(", ")
                );
            }
        }
        self.intake.check(&RecordBatch::new_empty(schema.clone()))?;
        self.admitted.truncate(REMEMBERED_SCHEMAS);
        self.admitted.insert(0, schema.clone());
        Ok(())
    }

    pub fn write(&mut self, mut batch: Batch) -> Result<Written> {
        let schema = batch.rows().schema();
        self.follow_others()?;
        self.admit(&schema)?;
        let mut written = Written::default();
        let mut may_relax = self.destination.config.evolution;
        let accepted = loop {
            let (offered, misfits) = match self.intake.accept(batch)? {
                Ok(accepted) => break accepted,
                Err(refused) => refused,
            };
            let relax = intake::null_columns(&misfits);
            if std::mem::take(&mut may_relax) && !relax.is_empty() {
                self.evolve(&schema, &relax)?;
                batch = offered;
            } else {
                batch = intake::reject(&offered, misfits, &mut written.rejected)?;
            }
        };
        let memory = &self.destination.memory;
        match &mut self.changes {
            None => self.files.write(&accepted.rows, memory.writers(), |_, _| {})?,
            Some(changes) => {
                let mut locations = vec![Location::default(); accepted.rows.num_rows()];
                self.files.write(&accepted.rows, memory.writers(), |row, location| locations[row] = location)?;
                note(changes, &accepted, locations);
                changes.make_room(memory.changes())?;
                written.checkpoint_soon = changes.memory_bytes() > memory.changes();
            }
        }
        Ok(written)
    }

    /// Hands over the checkpoint.
    pub fn take(&mut self) -> Result<(Fanout, Option<Changes>)> {
        Ok((self.files.take()?, std::mem::replace(&mut self.changes, new_changes(&self.destination))))
    }

    /// Goes on with the schema, spec and properties that the last commit saw, if another engine has changed them.
    fn follow_others(&mut self) -> Result<()> {
        let seen = self.destination.last_seen();
        let (ours, theirs) = (&self.table.metadata, &seen.metadata);
        // This writer may itself have changed the schema since that commit.
        if theirs.last_updated_ms() <= ours.last_updated_ms() {
            return Ok(());
        }
        let layout = |metadata: &TableMetadata| {
            let writing = metadata.properties().clone().into_iter().filter(|(key, _)| key.starts_with("write."));
            (metadata.current_schema_id(), metadata.default_partition_spec_id(), writing.collect::<BTreeMap<_, _>>())
        };
        if layout(ours) == layout(theirs) {
            self.table = seen;
            return Ok(());
        }
        self.follow(seen)
    }

    fn evolve(&mut self, schema: &SchemaRef, relax: &HashSet<i32>) -> Result<()> {
        let Destination { catalog, config, .. } = &*self.destination;
        self.follow(definition::evolve(&**catalog, self.table.clone(), config, schema.fields(), relax)?)
    }

    fn follow(&mut self, table: Table) -> Result<()> {
        if Arc::ptr_eq(&table.metadata, &self.table.metadata) {
            return Ok(());
        }
        if table.metadata.current_schema_id() != self.table.metadata.current_schema_id() {
            self.admitted.clear();
        }
        let layout;
        (self.intake, layout) = plan(&self.destination, &table)?;
        self.files.change_layout(layout, table.metadata.default_partition_spec())?;
        self.table = table;
        Ok(())
    }
}

fn plan(destination: &Destination, table: &Table) -> Result<(Intake, Arc<Layout>)> {
    let config = &destination.config;
    let properties = Properties::new(&table.metadata, &config.write_properties);
    let columns = table.metadata.current_schema().as_struct().fields();
    let layout = Layout::new(table, columns, Format::of_data(&properties)?, &properties)?;
    Ok((Intake::new(&table.metadata, destination.keys.as_ref(), config.case_sensitive)?, layout))
}

fn new_changes(destination: &Destination) -> Option<Changes> {
    destination.keys.as_ref().map(|keys| Changes::new(keys.ordering.is_some()))
}

fn note(changes: &mut Changes, accepted: &Accepted, locations: Vec<Location>) {
    let origins = accepted.batch.origins();
    let number = |split: Option<&str>| i64::from(crc32fast::hash(split.unwrap_or_default().as_bytes()));
    let splits: Vec<_> = origins.iter().flat_map(|origins| origins.splits.iter().map(number)).collect();
    let (mut locations, mut ranks) = (locations.into_iter(), accepted.ranks.as_ref().map(|ranks| ranks.iter()));
    for (row, (kind, hash)) in accepted.batch.kinds().zip(&accepted.hashes).enumerate() {
        let rank = match &mut ranks {
            Some(ranks) => ranks.next().flatten(),
            None => origins.map(|origins| splits[origins.split_of_row[row] as usize]),
        };
        changes.note(*hash, rank, if kind.retracts() { None } else { locations.next() });
    }
}
