//! Table properties, with a job's own laid over them.

use std::collections::BTreeMap;
use std::str::FromStr;

use frazil_core::{Error, Result};
use iceberg::spec::TableMetadata;

/// The start of every property and summary key of ours.
pub const OUR_PREFIX: &str = "frazil.";

#[derive(Clone, Debug, Default)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn new(metadata: &TableMetadata, overrides: &BTreeMap<String, String>) -> Self {
        Self(metadata.properties().clone().into_iter().chain(overrides.clone()).collect())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim())
    }

    /// A number or a boolean.
    pub fn parse<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let invalid = |value| Error::config(format!("the table property `{key}` cannot be `{value}`"));
        self.text(key).map(|value| value.to_lowercase().parse().map_err(|_| invalid(value))).transpose()
    }

    pub fn or<T: FromStr>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.parse(key)?.unwrap_or(default))
    }

    pub fn target_file_bytes(&self) -> Result<u64> {
        self.or("write.target-file-size-bytes", 512 << 20)
    }

    /// The folder for new files of a kind: `data` or `metadata`.
    pub fn folder(&self, metadata: &TableMetadata, kind: &str) -> String {
        match self.text(&format!("write.{kind}.path")) {
            Some(folder) => folder.trim_end_matches('/').to_owned(),
            None => format!("{}/{kind}", metadata.location().trim_end_matches('/')),
        }
    }
}

#[cfg(test)]
impl From<BTreeMap<String, String>> for Properties {
    fn from(entries: BTreeMap<String, String>) -> Self {
        Self(entries)
    }
}
