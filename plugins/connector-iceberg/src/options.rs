//! The options that the source and the sink share: which catalog, and how to reach it.

use std::collections::BTreeMap;

use frazil_core::{Cancel, OptionSpec, Options, Result};

pub const CATALOG_CONFIG: &str = "iceberg.catalog.config";

pub fn shared_specs() -> Vec<OptionSpec> {
    vec![
        OptionSpec::text("catalog_name", "The catalog's name.").default("default"),
        OptionSpec::text("namespace", "The table's namespace or database; dots separate its levels.")
            .default("default"),
        OptionSpec::map(CATALOG_CONFIG, "Iceberg's catalog properties, such as `type`, `warehouse` and `uri`.")
            .required(),
        OptionSpec::boolean("case_sensitive", false, "Whether column names must match exactly, letter case included."),
    ]
}

/// Everything that a catalog and its storage are made from.
#[derive(Clone, Default)]
pub struct Settings {
    pub catalog_name: String,
    /// Iceberg's catalog and file properties.
    pub properties: BTreeMap<String, String>,
    pub cancel: Cancel,
}

impl Settings {
    pub fn new(options: &Options, cancel: &Cancel) -> Result<Self> {
        let properties = options.map(CATALOG_CONFIG)?;
        Ok(Self { catalog_name: options.get("catalog_name")?, properties, cancel: cancel.clone() })
    }
}
