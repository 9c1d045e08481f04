//! Which committed row has each key. It is only a cache of the table: any doubt is settled by reading it again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use frazil_core::{Cancel, Error, Result};
use iceberg::spec::{DataContentType, SnapshotRef};
use roaring::RoaringTreemap;

use super::changes::UNRANKED;
use super::runs::Runs;
use super::{BUCKETS, Changes, Keyed, Keys};
use crate::catalog::Table;
use crate::read::{self, Reader, Task};
use crate::table::ancestors;
use crate::table::manifests::{Entry, FileKey, ManifestCache};
use crate::table::snapshot::Edit;
use crate::workers;
use crate::write::Location;
use crate::write::deletes::Deletion;

/// How many keys of a file are gathered before they join the index.
const KEYS_PER_STEP: usize = 1 << 18;

pub struct KeyIndex {
    keys: Keys,
    /// The snapshot that the index mirrors.
    snapshot: Option<i64>,
    runs: Runs,
    files: Files,
    next_file: u32,
    /// The delete files whose effect is known.
    known_deletes: HashSet<FileKey>,
}

/// The live data files by number. A row in `runs` counts only if its file is here and has not lost it.
#[derive(Default)]
struct Files(BTreeMap<u32, DataFile>);

struct DataFile {
    entry: Arc<Entry>,
    deleted: RoaringTreemap,
}

/// The rows that a checkpoint deletes.
pub struct Resolution {
    /// By the index's file number.
    committed: BTreeMap<u32, RoaringTreemap>,
    /// By the checkpoint's file number.
    own: Vec<RoaringTreemap>,
    pub crossed_splits: bool,
}

impl Files {
    fn is_live(&self, row: &Keyed) -> bool {
        self.0.get(&row.at.file).is_some_and(|file| !file.deleted.contains(row.at.row.into()))
    }
}

impl KeyIndex {
    /// The index of a table with no rows.
    pub fn new(keys: Keys) -> Self {
        Self {
            keys,
            snapshot: None,
            runs: Runs::default(),
            files: Files::default(),
            next_file: 0,
            known_deletes: HashSet::new(),
        }
    }

    /// Reads what others have changed up to `head`. After an error the index must be dropped.
    pub fn catch_up(
        &mut self,
        table: &Table,
        head: Option<&SnapshotRef>,
        cache: &mut ManifestCache,
        memory_bytes: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        let head_id = head.map(|head| head.snapshot_id());
        if self.snapshot == head_id {
            return Ok(());
        }
        // After a rollback, deleted rows may be back. Numbers start again before they could run out.
        let follows = ancestors(&table.metadata, head).any(|snapshot| snapshot.parent_snapshot_id() == self.snapshot);
        if !follows || self.next_file > u32::MAX / 4 {
            *self = Self::new(self.keys.clone());
        }
        let live = cache.files(table, head)?;
        // Another writer's rows may have a null key, which no change matches.
        let columns = self.keys.columns(table.metadata.current_schema())?;
        let reader = Reader::new(table, &columns.iter().map(|column| read::standalone(column)).collect::<Vec<_>>())?;
        let mut gone: HashMap<_, _> =
            self.files.0.iter().map(|(number, file)| (file.entry.path().to_owned(), *number)).collect();
        let mut unread = Vec::new();
        for task in read::plan(table, &live)? {
            let unseen: Vec<_> =
                task.deletes.iter().filter(|delete| !self.known_deletes.contains(&delete.key())).cloned().collect();
            let by_position =
                unseen.iter().all(|delete| delete.file.content_type() == DataContentType::PositionDeletes);
            let known = if by_position { gone.remove(task.data.path()) } else { None };
            match known.and_then(|number| self.files.0.get_mut(&number)) {
                Some(file) => file.deleted |= reader.deleted_positions(&Task { deletes: unseen, ..task })?,
                None => unread.push(task),
            }
        }
        gone.values().for_each(|number| drop(self.files.0.remove(number)));
        let index = Mutex::new(&mut *self);
        workers::map(unread, |task| read_file(&index, &reader, &task, memory_bytes, cancel))?;
        self.known_deletes = live.deletes.iter().map(|delete| delete.key()).collect();
        self.snapshot = head_id;
        Ok(())
    }

    /// Decides between each change and the committed rows of its key. `replaced` is what [`Changes::settle`] returned.
    pub fn resolve(&self, changes: &Changes, replaced: &[RoaringTreemap]) -> Result<Resolution> {
        let mut resolution =
            Resolution { committed: BTreeMap::new(), own: replaced.to_vec(), crossed_splits: changes.crossed_splits };
        for (bucket, keys) in changes.buckets.iter().enumerate().filter(|(_, keys)| !keys.is_empty()) {
            self.runs.find(bucket, keys, |index, row| {
                let change = &keys[index];
                if !self.files.is_live(row) {
                    return;
                }
                resolution.crossed_splits |= change.crosses(row, changes.ordered);
                if change.beats(row, changes.ordered) {
                    resolution.committed.entry(row.at.file).or_default().insert(row.at.row.into());
                } else if let Some(Location { file, row }) = change.written_at() {
                    resolution.own.resize_with(resolution.own.len().max(file as usize + 1), RoaringTreemap::new);
                    resolution.own[file as usize].insert(row.into());
                }
            })?;
        }
        Ok(resolution)
    }

    /// What to delete, given the checkpoint's data files.
    pub fn deletions<'a>(&'a self, resolution: &Resolution, written: &'a [Entry]) -> Vec<Deletion<'a>> {
        let committed = resolution.committed.iter().filter_map(|(number, rows)| {
            let file = self.files.0.get(number)?;
            Some(Deletion { file: &file.entry, rows: rows.clone(), earlier: Some(&file.deleted) })
        });
        let own = written.iter().zip(&resolution.own).map(|(file, rows)| Deletion {
            file,
            rows: rows.clone(),
            earlier: None,
        });
        committed.chain(own).collect()
    }

    /// Follows a commit of ours that was made on the snapshot which the index mirrors, without reading it back.
    /// Its added files start with the checkpoint's data files. After an error the index must be dropped.
    pub fn apply(
        &mut self,
        edit: &Edit<'_>,
        changes: Changes,
        resolution: Resolution,
        memory_bytes: usize,
    ) -> Result<()> {
        let Edit { added, removed, .. } = edit;
        for (number, rows) in resolution.committed {
            self.files.0.entry(number).and_modify(|file| file.deleted |= rows);
        }
        let (first, mut own) = (self.next_file, resolution.own.into_iter());
        for entry in added.iter().filter(|entry| entry.is_data()) {
            self.add_file(Arc::new(entry.clone()), own.next().unwrap_or_default());
        }
        self.known_deletes.extend(added.iter().filter(|entry| !entry.is_data()).map(Entry::key));
        removed.iter().for_each(|entry| _ = self.known_deletes.remove(&entry.key()));
        for (bucket, mut rows) in changes.buckets.into_iter().enumerate() {
            rows.retain_mut(|row| {
                row.written_at().inspect(|at| row.at = Location { file: first + at.file, row: at.row }).is_some()
            });
            self.runs.add(bucket, rows, |row| self.files.is_live(row));
        }
        self.snapshot = Some(edit.snapshot_id);
        self.runs.keep_under(memory_bytes, |row| self.files.is_live(row))
    }

    /// Treats rows as deleted, by the path of their file; `None` is all of them.
    pub fn forget(&mut self, rows: &HashMap<&str, Option<&RoaringTreemap>>) {
        self.files.0.retain(|_, file| match rows.get(file.entry.path()) {
            Some(Some(rows)) => {
                file.deleted |= *rows;
                true
            }
            Some(None) => false,
            None => true,
        });
    }

    fn add_file(&mut self, entry: Arc<Entry>, deleted: RoaringTreemap) -> u32 {
        self.files.0.insert(self.next_file, DataFile { entry, deleted });
        self.next_file += 1;
        self.next_file - 1
    }
}

fn read_file(
    index: &Mutex<&mut KeyIndex>,
    reader: &Reader,
    task: &Task,
    memory_bytes: usize,
    cancel: &Cancel,
) -> Result<()> {
    if u32::try_from(task.data.file.record_count()).is_err() {
        return Err(Error::config(format!(
            "{} has over 4 billion rows, which is too many to upsert into",
            task.data.path()
        )));
    }
    let lock = || index.lock().unwrap_or_else(PoisonError::into_inner);
    let deleted = reader.deleted_positions(task)?;
    let file = lock().add_file(task.data.clone(), deleted);
    let keys = lock().keys.clone();
    let mut batches = reader.rows(task)?.peekable();
    while batches.peek().is_some() {
        cancel.check()?;
        let (mut buckets, mut gathered) = (vec![Vec::new(); BUCKETS], 0);
        while gathered < KEYS_PER_STEP
            && let Some(rows) = batches.next().transpose()?
        {
            let ranks = keys.ranks(&rows.batch)?;
            let mut ranks = ranks.iter().flatten();
            for (hash, row) in keys.hashes(&rows.batch)?.into_iter().zip(&rows.positions) {
                let row = Keyed {
                    hash,
                    rank: ranks.next().flatten().unwrap_or(UNRANKED),
                    at: Location { file, row: *row as u32 },
                };
                buckets[row.bucket()].push(row);
            }
            gathered += rows.positions.len();
        }
        buckets.iter_mut().for_each(|rows| super::sort(rows));
        let KeyIndex { runs, files, .. } = &mut **lock();
        buckets.into_iter().enumerate().for_each(|(bucket, rows)| runs.add(bucket, rows, |row| files.is_live(row)));
        runs.keep_under(memory_bytes, |row| files.is_live(row))?;
    }
    Ok(())
}
