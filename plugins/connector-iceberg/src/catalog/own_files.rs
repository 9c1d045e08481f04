//! The files that go when a table is purged.

use std::collections::{BTreeSet, HashSet};

use frazil_core::{ErrorKind, Result};

use super::Table;
use crate::storage::{self, Storage};
use crate::table::manifests;

const FOLDER_PROPERTIES: [&str; 4] =
    ["write.data.path", "write.metadata.path", "write.object-storage.path", "write.folder-storage.path"];

/// What the table's metadata names inside the table's own folders. A folder may be shared, so listing it would find
/// other tables' files, and a file outside may have been imported from another table.
pub fn list(table: &Table) -> Result<Vec<String>> {
    let (metadata, properties) = (&table.metadata, table.metadata.properties());
    let shares_data = properties.get("gc.enabled").is_some_and(|value| value.eq_ignore_ascii_case("false"));
    let mut files = BTreeSet::from([table.metadata_location.clone()]);
    files.extend(metadata.metadata_log().iter().map(|earlier| earlier.metadata_file.clone()));
    files.extend(metadata.statistics_iter().map(|file| file.statistics_path.clone()));
    files.extend(metadata.partition_statistics_iter().map(|file| file.statistics_path.clone()));
    let mut seen = HashSet::new();
    for snapshot in metadata.snapshots() {
        files.insert(snapshot.manifest_list().to_owned());
        for manifest in readable(manifests::list(table, Some(snapshot)))? {
            if seen.insert(manifest.manifest_path.clone()) && !shares_data {
                files.extend(readable(manifests::read(table, &manifest))?.iter().map(|entry| entry.path().to_owned()));
            }
        }
    }
    files.extend(seen);

    let named = FOLDER_PROPERTIES.iter().filter_map(|name| properties.get(*name).map(String::as_str));
    let folders = named.chain([metadata.location()]).filter_map(|folder| storage::normalize(folder).ok());
    let folders: Vec<_> = folders.map(|folder| folder + "/").collect();
    let is_inside = |file: String| !file.contains("/../") && folders.iter().any(|folder| file.starts_with(folder));
    Ok(files.into_iter().filter(|file| storage::normalize(file).is_ok_and(is_inside)).collect())
}

/// A damaged table must still be droppable.
fn readable<T>(outcome: Result<Vec<T>>) -> Result<Vec<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Data => {
            log::warn!("some of the table's files will stay behind: {error}");
            Ok(Vec::new())
        }
        other => other,
    }
}

pub fn delete(storage: &Storage, files: Vec<String>) -> Result<()> {
    fn folder(file: &str) -> Option<&str> {
        file.rsplit_once('/').map(|(folder, _)| folder)
    }
    files
        .chunk_by(|one, other| folder(one) == folder(other))
        .try_for_each(|files| storage.at(&files[0])?.delete_all(files))
}
