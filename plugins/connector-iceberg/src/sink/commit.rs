//! The commit loop: each attempt reads the table afresh, checks the positions and builds its snapshot on what it read.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use frazil_core::{Cancel, Commit, Error, ErrorKind, Ledger, LedgerUpdate, Result};
use iceberg::spec::FormatVersion;
use roaring::RoaringTreemap;

use super::memory::Share;
use super::options::{Config, ORDERING_COLUMN};
use crate::catalog::{Catalog, Table};
use crate::table::manifests::{Entry, ManifestCache};
use crate::table::properties::Properties;
use crate::table::snapshot::{self, Edit};
use crate::table::{head, positions};
use crate::upsert::{Changes, KeyIndex, Keys};
use crate::write::{Fanout, deletes};

/// An open table, as its writer and its commits share it.
pub struct Destination {
    pub catalog: Arc<dyn Catalog>,
    pub config: Arc<Config>,
    pub keys: Option<Keys>,
    pub memory: Share,
    pub cancel: Cancel,
    last_seen: Mutex<Table>,
    /// Held for the whole of an attempt.
    known: Mutex<Known>,
}

/// What is remembered of the table between commits.
#[derive(Default)]
struct Known {
    manifests: ManifestCache,
    /// Taken out while it changes, so that a failure leaves none and not a wrong one.
    index: Option<KeyIndex>,
    warned_of_splits: bool,
}

impl Destination {
    pub fn new(
        catalog: Arc<dyn Catalog>,
        config: Arc<Config>,
        table: Table,
        keys: Option<Keys>,
        memory: Share,
        cancel: Cancel,
    ) -> Self {
        Self { catalog, config, keys, memory, cancel, last_seen: Mutex::new(table), known: Mutex::default() }
    }

    pub fn last_seen(&self) -> Table {
        lock(&self.last_seen).clone()
    }

    /// Reads the table's keys ahead of the first commit, which would otherwise do it.
    pub fn warm_index(&self) -> Result<()> {
        let mut known = lock(&self.known);
        known.index = self.caught_up_index(&mut known, &self.last_seen())?;
        Ok(())
    }

    fn caught_up_index(&self, known: &mut Known, table: &Table) -> Result<Option<KeyIndex>> {
        let Some(keys) = &self.keys else { return Ok(None) };
        let mut index = known.index.take().unwrap_or_else(|| KeyIndex::new(keys.clone()));
        let head = head(&table.metadata, &self.config.branch);
        index.catch_up(table, head, &mut known.manifests, self.memory.key_index(), &self.cancel)?;
        Ok(Some(index))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One checkpoint on its way into the table.
pub struct Pending {
    destination: Arc<Destination>,
    /// Chosen beforehand, so that an attempt can tell whether an earlier one landed.
    snapshot_id: i64,
    updates: Vec<LedgerUpdate>,
    drops_data: bool,
    open_files: Option<Fanout>,
    data_files: Vec<Entry>,
    changes: Option<Changes>,
    /// By data file: the rows that the checkpoint itself replaced.
    replaced: Vec<RoaringTreemap>,
    /// Whether a catalog was asked to take these files. From then on only orphan clean-up may remove them.
    sent: bool,
}

impl Pending {
    pub fn new(
        destination: Arc<Destination>,
        (files, changes): (Fanout, Option<Changes>),
        updates: Vec<LedgerUpdate>,
        drops_data: bool,
    ) -> Self {
        let snapshot_id = snapshot::new_snapshot_id();
        Self {
            destination,
            snapshot_id,
            updates,
            drops_data,
            open_files: Some(files),
            data_files: Vec::new(),
            changes,
            replaced: Vec::new(),
            sent: false,
        }
    }

    fn ledger_after(&self, table: &Table) -> Result<Ledger> {
        let stored = positions::lookup(&table.metadata, &self.destination.config.branch)?;
        match stored.lost {
            // Starting again finds the same, and tells the user what to do.
            Some(cause) if self.updates.iter().any(|update| update.expected.is_some()) => {
                Err(Error::new(ErrorKind::Fenced, cause))
            }
            _ => stored.ledger.advanced(&self.updates),
        }
    }

    fn commit_on(&mut self, table: &Table) -> Result<Table> {
        let destination = self.destination.clone();
        let (config, known) = (&destination.config, &mut *lock(&destination.known));
        let properties = Properties::new(&table.metadata, &config.write_properties);
        let head = head(&table.metadata, &config.branch);
        let ledger = self.ledger_after(table)?;
        let added = self.data_files.clone();
        let mut edit = Edit {
            branch: &config.branch,
            snapshot_id: self.snapshot_id,
            rewrite: false,
            added,
            removed: Vec::new(),
            ledger,
        };

        let mut index_after_drop = destination.keys.clone().filter(|_| self.drops_data).map(KeyIndex::new);
        if self.drops_data {
            let live = known.manifests.files(table, head)?;
            edit.removed.extend(live.data.iter().chain(&live.deletes).map(|entry| Entry::clone(entry)));
        } else {
            known.index = destination.caught_up_index(known, table)?;
        }
        let index = if self.drops_data { &mut index_after_drop } else { &mut known.index };
        let mut resolution = None;
        if let Some((index, changes)) = index.as_ref().zip(self.changes.as_ref()) {
            let resolution = resolution.insert(index.resolve(changes, &self.replaced)?);
            let written = deletes::write(table, &properties, index.deletions(resolution, &self.data_files))?;
            if table.metadata.format_version() >= FormatVersion::V3 && !written.is_empty() && !self.drops_data {
                edit.removed.extend(deletes::superseded(&known.manifests.files(table, head)?.deletes, &written));
            }
            edit.added.extend(written);
        }

        let change = snapshot::build(table, &mut known.manifests, &properties, &edit)?;
        self.sent = true;
        let committed = destination.catalog.commit(table, change)?;

        if let Some(((mut index, changes), resolution)) = index.take().zip(self.changes.take()).zip(resolution) {
            if resolution.crossed_splits && !std::mem::replace(&mut known.warned_of_splits, true) {
                log::warn!(
                    "table {}: rows with one key come from several partitions, so the one read last wins. Key the messages, or set `{ORDERING_COLUMN}`",
                    config.id
                );
            }
            match index.apply(
                self.snapshot_id,
                changes,
                resolution,
                &edit.added,
                &edit.removed,
                destination.memory.key_index(),
            ) {
                Ok(()) => known.index = Some(index),
                Err(error) => log::warn!("table {}: the key index will be read again: {error}", config.id),
            }
        }
        Ok(committed)
    }
}

impl Commit for Pending {
    fn attempt(&mut self) -> Result<()> {
        if let Some(files) = self.open_files.take() {
            // What a failed upload held is gone; only reading the records again brings it back.
            self.data_files = files.finish().map_err(|error| error.retryable(false))?;
            self.replaced = self.changes.as_mut().map(Changes::settle).unwrap_or_default();
        }
        let has_changes = self.changes.as_ref().is_some_and(|changes| !changes.is_empty());
        if self.data_files.is_empty() && self.updates.is_empty() && !has_changes && !self.drops_data {
            return Ok(());
        }
        let mut table = super::reload(&*self.destination.catalog, &self.destination.last_seen())?;
        if table.metadata.snapshot_by_id(self.snapshot_id).is_none() {
            table = self.commit_on(&table)?;
        }
        *lock(&self.destination.last_seen) = table;
        Ok(())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let storage = self.destination.last_seen().storage;
        for file in self.data_files.iter().filter(|_| !self.sent) {
            // What cannot be removed now is an orphan, which maintenance removes.
            drop(storage.at(file.path()).and_then(|store| store.delete(file.path())));
        }
    }
}
