//! A table's `metadata.json`, for the catalogs that keep only a pointer to it.

use std::io::Read;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use frazil_core::{Result, ResultExt};
use iceberg::io::FileIO;
use iceberg::spec::{MAIN_BRANCH, TableMetadata};

use crate::errors::OrInvalid;
use crate::storage::Storage;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Reads a plain or gzipped metadata file.
pub fn read(storage: &Storage, location: &str) -> Result<TableMetadata> {
    let (content, memory) = (storage.read(location)?, FileIO::new_with_memory());
    let parsed = futures::executor::block_on(async {
        memory.new_output(location)?.write(content).await?;
        TableMetadata::read_from(&memory, location).await
    });
    parsed.or_invalid().context(|| location.to_owned())
}

/// Whether the file names a tag, or a branch beside `main`. One that newer commits have deleted names none.
pub fn has_refs(storage: &Storage, location: &str) -> Result<bool> {
    let Some(content) = storage.at(location)?.read(location)? else { return Ok(false) };
    let json: serde_json::Value = match content.starts_with(&GZIP_MAGIC) {
        true => serde_json::from_reader(GzDecoder::new(&content[..])),
        false => serde_json::from_slice(&content),
    }
    .or_invalid()?;
    Ok(json["refs"].as_object().is_some_and(|refs| refs.keys().any(|name| name != MAIN_BRANCH)))
}

fn is_gzipped(metadata: &TableMetadata) -> bool {
    metadata
        .properties()
        .get("write.metadata.compression-codec")
        .is_some_and(|codec| codec.eq_ignore_ascii_case("gzip"))
}

/// How the file's name ends. Java goes by that, and in a Hadoop catalog both must race for the same name.
pub fn extension(metadata: &TableMetadata) -> &'static str {
    if is_gzipped(metadata) { "gz.metadata.json" } else { "metadata.json" }
}

pub fn encode(metadata: &TableMetadata) -> Result<Bytes> {
    let json = serde_json::to_vec(metadata).or_invalid()?;
    if !is_gzipped(metadata) {
        return Ok(json.into());
    }
    let mut packed = Vec::new();
    GzEncoder::new(json.as_slice(), Compression::default()).read_to_end(&mut packed).or_invalid()?;
    Ok(packed.into())
}
