//! Partition names in manifests.
//!
//! Avro allows only letters, digits and `_` in a name, so Java escapes a partition field's name in the manifest's Avro
//! schema and keeps the real one in its header. The `iceberg` crate does not, so it is shown escaped names throughout,
//! and the header is rewritten on the way in and out.

use std::borrow::Cow;
use std::collections::HashMap;

use apache_avro::types::Value;
use apache_avro::{Schema, from_avro_datum, to_avro_datum};
use frazil_core::{Error, Result};
use iceberg::spec::{PartitionField, Transform};

use crate::errors::OrInvalid;

const MAGIC: &[u8] = b"Obj\x01";
const SPEC_KEY: &str = "partition-spec";

/// The name as Java's `AvroSchemaUtil.makeCompatibleName` gives it, except that non-ASCII letters are escaped too,
/// as the Avro specification requires.
pub fn escape(name: &str) -> String {
    let escaped = name.char_indices().map(|(index, letter)| match letter {
        '0'..='9' if index == 0 => format!("_{letter}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => letter.to_string(),
        _ => format!("_x{:X}", u32::from(letter)),
    });
    escaped.collect()
}

pub fn escape_fields(fields: &[PartitionField]) -> Vec<PartitionField> {
    fields.iter().map(|field| PartitionField { name: escape(&field.name), ..field.clone() }).collect()
}

/// Reading needs only the types of the values, so a transform that the crate would refuse stands in as another.
pub fn readable_fields(fields: &[PartitionField]) -> Vec<PartitionField> {
    use Transform::{Bucket, Hour, Identity, Month, Void, Year};
    let readable = |field: PartitionField| {
        let mut others =
            fields.iter().filter(|other| other.source_id == field.source_id && other.field_id != field.field_id);
        let transform = match field.transform {
            Year | Month | Hour if others.next().is_some() => Bucket((i32::MAX - field.field_id) as u32),
            Void if others.all(|other| !matches!(other.transform, Identity | Void)) => Identity,
            same => same,
        };
        PartitionField { transform, ..field }
    };
    escape_fields(fields).into_iter().map(readable).collect()
}

/// The manifest with `change` applied to the partition fields in its header.
pub fn with_fields(
    manifest: &[u8],
    for_reading: bool,
    change: impl FnOnce(&[PartitionField]) -> Vec<PartitionField>,
) -> Result<Cow<'_, [u8]>> {
    let not_a_manifest = || Error::data("the file is not a manifest");
    let mut rest = manifest.strip_prefix(MAGIC).ok_or_else(not_a_manifest)?;
    let schema = Schema::map(Schema::Bytes);
    let mut header: HashMap<_, _> = match from_avro_datum(&schema, &mut rest, None).or_invalid()? {
        Value::Map(entries) => entries,
        _ => return Err(not_a_manifest()),
    };
    // The crate's reader of format 1 lets an entry inherit neither its snapshot nor its sequence number.
    let lifted = for_reading && header.get("format-version").is_none_or(|found| *found == Value::Bytes(b"1".to_vec()));
    if lifted {
        header.insert("format-version".to_owned(), Value::Bytes(b"2".to_vec()));
    }
    let Some(Value::Bytes(json)) = header.get_mut(SPEC_KEY) else { return Err(not_a_manifest()) };
    let fields: Vec<PartitionField> = serde_json::from_slice(json).or_invalid()?;
    let changed = change(&fields);
    if changed == fields && !lifted {
        return Ok(manifest.into());
    }
    *json = serde_json::to_vec(&changed).or_invalid()?;
    Ok([MAGIC, &to_avro_datum(&schema, Value::Map(header)).or_invalid()?, rest].concat().into())
}
