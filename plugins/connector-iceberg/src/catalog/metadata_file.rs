//! A table's `metadata.json`, for the catalogs that keep only a pointer to it.

use bytes::Bytes;
use frazil_core::{Result, ResultExt};
use iceberg::io::FileIO;
use iceberg::spec::TableMetadata;

use crate::errors::OrInvalid;
use crate::storage::Storage;

/// Reads a plain or gzipped metadata file.
pub fn read(storage: &Storage, location: &str) -> Result<TableMetadata> {
    let (content, memory) = (storage.read(location)?, FileIO::new_with_memory());
    let parsed = futures::executor::block_on(async {
        memory.new_output(location)?.write(content).await?;
        TableMetadata::read_from(&memory, location).await
    });
    parsed.or_invalid().context(|| location.to_owned())
}

pub fn encode(metadata: &TableMetadata) -> Result<Bytes> {
    Ok(serde_json::to_vec(metadata).or_invalid()?.into())
}
