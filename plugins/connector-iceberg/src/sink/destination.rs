//! An open table, as its writer, its commits and its maintenance share it.

use std::sync::{Arc, Mutex};

use frazil_core::{Cancel, Result};

use super::memory::Share;
use super::options::Config;
use crate::catalog::{Catalog, Table};
use crate::maintenance::{self, Effort, Report, Round};
use crate::table::head;
use crate::table::manifests::ManifestCache;
use crate::table::properties::Properties;
use crate::upsert::{KeyIndex, Keys};
use crate::workers::lock;

pub struct Destination {
    pub catalog: Arc<dyn Catalog>,
    pub config: Arc<Config>,
    pub keys: Option<Keys>,
    pub memory: Share,
    pub cancel: Cancel,
    /// The version that the last commit made.
    pub last_seen: Mutex<Table>,
    /// Held for the whole of an attempt to commit, and locked before `index`.
    pub turn: Mutex<ManifestCache>,
    /// Taken out while it changes, so that a failure leaves none and not a wrong one.
    pub index: Mutex<Option<KeyIndex>>,
}

impl Destination {
    pub fn new(sink: &super::IcebergSink, table: Table, keys: Option<Keys>) -> Arc<Self> {
        Arc::new(Self {
            catalog: sink.catalog.clone(),
            config: sink.config.clone(),
            keys,
            memory: Share::new(sink.context.job.memory_bytes),
            cancel: sink.context.job.cancel.clone(),
            last_seen: Mutex::new(table),
            turn: Mutex::default(),
            index: Mutex::default(),
        })
    }

    pub fn last_seen(&self) -> Table {
        lock(&self.last_seen).clone()
    }

    /// Brings the key index up to this version of the table.
    pub fn catch_up_index(&self, table: &Table, manifests: &mut ManifestCache) -> Result<()> {
        let Some(keys) = &self.keys else { return Ok(()) };
        let mut slot = lock(&self.index);
        let mut index = slot.take().unwrap_or_else(|| KeyIndex::new(keys.clone()));
        index.catch_up(
            table,
            head(&table.metadata, &self.config.branch),
            manifests,
            self.memory.key_index(),
            &self.cancel,
        )?;
        *slot = Some(index);
        Ok(())
    }

    pub fn is_maintained(&self) -> bool {
        let properties = || Properties::new(&self.last_seen().metadata, &self.config.write_properties);
        self.config.maintenance.unwrap_or_else(|| properties().or(maintenance::ENABLED, false).unwrap_or(false))
    }

    pub fn maintain(&self, effort: Effort, dry_run: bool, cancel: &Cancel) -> Result<Report> {
        let Config { branch, write_properties, .. } = &*self.config;
        let (catalog, table, turn, memory_bytes) =
            (&*self.catalog, self.last_seen(), &self.turn, self.memory.compaction());
        Round { catalog, table, branch, write_properties, turn, cancel, memory_bytes, effort, dry_run }.run()
    }
}
