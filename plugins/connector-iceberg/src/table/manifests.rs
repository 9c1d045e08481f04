//! Reading and writing manifests.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_core::{Error, Result, ResultExt};
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, FormatVersion, Literal, Manifest, ManifestContentType, ManifestFile,
    ManifestList, ManifestStatus, ManifestWriterBuilder, NestedFieldRef, PartitionSpec, PartitionSpecRef,
    PrimitiveLiteral, PrimitiveType, SchemaRef, SnapshotRef, StructType, TableMetadata, Type,
    UNASSIGNED_SEQUENCE_NUMBER,
};

use super::avro_names;
use crate::catalog::Table;
use crate::errors::OrInvalid;
use crate::workers;

/// A data or delete file as a manifest lists it, with everything that it inherits filled in.
#[derive(Clone, Debug)]
pub struct Entry {
    pub file: DataFile,
    pub status: ManifestStatus,
    pub spec_id: i32,
    /// The snapshot that added the file or, if its status is `Deleted`, removed it.
    pub snapshot_id: i64,
    /// The data sequence number, which decides which deletes apply.
    pub sequence: i64,
    pub file_sequence: i64,
}

/// Tells files apart. Several deletion vectors share one path.
pub type FileKey = (String, Option<i64>);

impl Entry {
    /// A file for a new snapshot, whose numbers it will inherit.
    pub fn added(file: DataFile, spec_id: i32) -> Self {
        let unassigned = UNASSIGNED_SEQUENCE_NUMBER;
        Self {
            file,
            status: ManifestStatus::Added,
            spec_id,
            snapshot_id: unassigned,
            sequence: unassigned,
            file_sequence: unassigned,
        }
    }

    pub fn path(&self) -> &str {
        self.file.file_path()
    }

    pub fn key(&self) -> FileKey {
        (self.path().to_owned(), self.file.content_offset())
    }

    pub fn is_live(&self) -> bool {
        self.status != ManifestStatus::Deleted
    }

    pub fn is_data(&self) -> bool {
        self.file.content_type() == DataContentType::Data
    }

    pub fn content(&self) -> ManifestContentType {
        if self.is_data() { ManifestContentType::Data } else { ManifestContentType::Deletes }
    }
}

/// The files that make up one snapshot.
#[derive(Clone, Default)]
pub struct Files {
    pub data: Vec<Arc<Entry>>,
    pub deletes: Vec<Arc<Entry>>,
}

/// Parsed manifests by path. A manifest never changes.
#[derive(Default)]
pub struct ManifestCache(HashMap<String, Vec<Arc<Entry>>>);

impl ManifestCache {
    /// The entries of these manifests, deleted ones too.
    pub fn entries(&mut self, table: &Table, manifests: &[ManifestFile]) -> Result<Vec<Arc<Entry>>> {
        let unread = manifests.iter().filter(|manifest| !self.0.contains_key(&manifest.manifest_path)).collect();
        self.0.extend(workers::map(unread, |manifest| Ok((manifest.manifest_path.clone(), read(table, manifest)?)))?);
        Ok(manifests.iter().filter_map(|manifest| self.0.get(&manifest.manifest_path)).flatten().cloned().collect())
    }

    /// A snapshot's live files. Forgets every manifest that the snapshot does not have.
    pub fn files(&mut self, table: &Table, snapshot: Option<&SnapshotRef>) -> Result<Files> {
        let mut manifests = list(table, snapshot)?;
        manifests.retain(has_live_files);
        self.keep_only(&manifests);
        let live = self.entries(table, &manifests)?.into_iter().filter(|entry| entry.is_live());
        let (data, deletes) = live.partition(|entry| entry.is_data());
        Ok(Files { data, deletes })
    }

    pub fn keep_only(&mut self, manifests: &[ManifestFile]) {
        let mut all = std::mem::take(&mut self.0);
        self.0 = manifests.iter().filter_map(|manifest| all.remove_entry(&manifest.manifest_path)).collect();
    }
}

/// One without may be unreadable: Java rewrites it after the column of its partitions is dropped.
pub fn has_live_files(manifest: &ManifestFile) -> bool {
    manifest.has_added_files() || manifest.has_existing_files()
}

/// A snapshot's manifests; none if there is no snapshot.
pub fn list(table: &Table, snapshot: Option<&SnapshotRef>) -> Result<Vec<ManifestFile>> {
    let Some(path) = snapshot.map(|snapshot| snapshot.manifest_list()) else { return Ok(Vec::new()) };
    let (content, version) = (table.storage.read(path)?, table.metadata.format_version());
    // The crate's reader of format 1 knows the file counts only by their names from before Java 1.5, and drops them.
    let list = ManifestList::parse_with_version(&content, version.max(FormatVersion::V2))
        .or_else(|_| ManifestList::parse_with_version(&content, version));
    Ok(list.or_invalid().context(|| path.to_owned())?.consume_entries().into_iter().collect())
}

pub fn read(table: &Table, manifest: &ManifestFile) -> Result<Vec<Arc<Entry>>> {
    let content = table.storage.read(&manifest.manifest_path)?;
    let parse =
        || Manifest::parse_avro(&avro_names::with_fields(&content, true, avro_names::readable_fields)?).or_invalid();
    let mut next_row_id = manifest.first_row_id;
    let mut entries = Vec::new();
    for entry in parse().context(|| manifest.manifest_path.clone())?.into_parts().0 {
        let entry = Arc::unwrap_or_clone(entry);
        let inherits_row_id = entry.is_alive() && entry.data_file.first_row_id().is_none();
        let mut file = entry.data_file;
        if let Some(row_id) = next_row_id.as_mut().filter(|_| inherits_row_id) {
            file = builder_from(&file).first_row_id(Some(*row_id as i64)).build().or_invalid()?;
            *row_id += file.record_count();
        }
        let sequence = entry.sequence_number.unwrap_or(manifest.sequence_number);
        entries.push(Arc::new(Entry {
            file,
            status: entry.status,
            spec_id: manifest.partition_spec_id,
            // PyIceberg up to 0.11 leaves on a deleted entry the id of the snapshot that added its file.
            snapshot_id: (entry.snapshot_id)
                .filter(|_| entry.status != ManifestStatus::Deleted)
                .unwrap_or(manifest.added_snapshot_id),
            sequence,
            file_sequence: entry.file_sequence_number.unwrap_or(manifest.sequence_number),
        }));
    }
    Ok(entries)
}

/// Writes entries of one spec and one content. Those that are `Added` or `Deleted` are so by `snapshot_id`.
pub fn write(table: &Table, path: &str, snapshot_id: i64, first: &Entry, entries: &[Entry]) -> Result<ManifestFile> {
    let (spec, schema) = spec_with_schema(&table.metadata, first.spec_id)?;
    let escaped = serde_json::json!({"spec-id": spec.spec_id(), "fields": avro_names::escape_fields(spec.fields())});
    let escaped: PartitionSpec = serde_json::from_value(escaped).or_invalid()?;
    let memory = FileIO::new_with_memory();
    let builder =
        ManifestWriterBuilder::new(memory.new_output(path).or_invalid()?, Some(snapshot_id), schema.clone(), escaped);
    let mut writer = match (table.metadata.format_version(), first.is_data()) {
        (FormatVersion::V1, _) => builder.build_v1(),
        (FormatVersion::V2, true) => builder.build_v2_data(),
        (FormatVersion::V2, false) => builder.build_v2_deletes(),
        (FormatVersion::V3, true) => builder.build_v3_data(),
        (FormatVersion::V3, false) => builder.build_v3_deletes(),
    };
    let kinds = spec.partition_type(schema).or_invalid()?;
    for entry in entries {
        let (file, file_sequence) = (with_widened_partition(&entry.file, &kinds)?, Some(entry.file_sequence));
        match entry.status {
            ManifestStatus::Added => writer.add_file(file, entry.sequence),
            ManifestStatus::Existing => {
                writer.add_existing_file(file, entry.snapshot_id, entry.sequence, file_sequence)
            }
            ManifestStatus::Deleted => writer.add_delete_file(file, entry.sequence, file_sequence),
        }
        .or_invalid()?;
    }
    let written = futures::executor::block_on(async {
        iceberg::Result::Ok((writer.write_manifest_file().await?, memory.new_input(path)?.read().await?))
    });
    let (manifest, content) = written.or_invalid()?;
    let content = avro_names::with_fields(&content, false, |_| spec.fields().to_vec())?.into_owned();
    let manifest_length = content.len() as i64;
    table.storage.write(path, content.into())?;
    Ok(ManifestFile { manifest_length, ..manifest })
}

/// A file keeps the partition values that it was written with, also after their columns are widened.
pub fn with_widened_partition(file: &DataFile, kinds: &StructType) -> Result<DataFile> {
    let widen = |(value, field): (Option<&Literal>, &NestedFieldRef)| match (value?, &*field.field_type) {
        (Literal::Primitive(PrimitiveLiteral::Int(value)), Type::Primitive(PrimitiveType::Long)) => {
            Some(Literal::long(*value))
        }
        (Literal::Primitive(PrimitiveLiteral::Float(value)), Type::Primitive(PrimitiveType::Double)) => {
            Some(Literal::double(value.0))
        }
        (value, _) => Some(value.clone()),
    };
    builder_from(file).partition(file.partition().iter().zip(kinds.fields()).map(widen).collect()).build().or_invalid()
}

/// A partition spec, and the newest schema that has all its source columns.
pub fn spec_with_schema(metadata: &TableMetadata, spec_id: i32) -> Result<(&PartitionSpecRef, &SchemaRef)> {
    let unknown = || Error::data(format!("the table has no usable partition spec {spec_id}"));
    let spec = metadata.partition_spec_by_id(spec_id).ok_or_else(unknown)?;
    let fits = |schema: &&SchemaRef| spec.fields().iter().all(|field| schema.field_by_id(field.source_id).is_some());
    let older = || metadata.schemas_iter().filter(fits).max_by_key(|schema| schema.schema_id());
    Ok((spec, Some(metadata.current_schema()).filter(fits).or_else(older).ok_or_else(unknown)?))
}

/// The crate has no way to change one field of a file.
pub fn builder_from(file: &DataFile) -> DataFileBuilder {
    let mut builder = DataFileBuilder::default();
    builder
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(file.partition().clone())
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .key_metadata(file.key_metadata().map(<[u8]>::to_vec))
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .equality_ids(file.equality_ids())
        .first_row_id(file.first_row_id())
        .referenced_data_file(file.referenced_data_file())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes());
    if let Some(order) = file.sort_order_id() {
        builder.sort_order_id(order);
    }
    builder
}
