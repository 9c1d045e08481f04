//! The options that the source and the sink share: which catalog, and how to reach it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use frazil_core::{Cancel, Error, OptionSpec, Options, Result};

use crate::storage::hadoop_conf;
use crate::workers::lock;

pub const CATALOG_CONFIG: &str = "iceberg.catalog.config";
pub const HADOOP_CONFIG: &str = "hadoop.config";
const HADOOP_CONF_PATH: &str = "iceberg.hadoop-conf-path";
const CATALOG_TYPE: &str = "catalog_type";
const KERBEROS: [&str; 3] = ["kerberos_principal", "kerberos_keytab_path", "krb5_path"];

pub fn shared_specs() -> Vec<OptionSpec> {
    let mut specs = vec![
        OptionSpec::text("catalog_name", "The catalog's name. A SQL catalog keeps each name's tables apart.")
            .default("default"),
        OptionSpec::text("namespace", "The table's namespace or database; dots separate its levels.")
            .default("default"),
        OptionSpec::map(CATALOG_CONFIG, "Iceberg's catalog properties, such as `type`, `warehouse` and `uri`.")
            .required(),
        OptionSpec::text(CATALOG_TYPE, "The kind of catalog, if its properties have no `type` or `catalog-impl`."),
        OptionSpec::map(HADOOP_CONFIG, "Hadoop's properties, such as `fs.s3a.endpoint`. They win over the files."),
        OptionSpec::text(HADOOP_CONF_PATH, "A folder with `core-site.xml`, `hdfs-site.xml` or `hive-site.xml`."),
        OptionSpec::boolean("case_sensitive", false, "Whether column names must match exactly, letter case included."),
    ];
    specs.extend(KERBEROS.map(|name| OptionSpec::text(name, "Refused: Kerberos is not supported.")));
    specs
}

pub type Properties = BTreeMap<String, String>;

/// Everything that a catalog and its storage are made from.
#[derive(Clone, Default)]
pub struct Settings {
    pub catalog_name: String,
    /// Iceberg's catalog and file properties.
    pub properties: Properties,
    /// Hadoop's and Hive's properties, from the job and from their files.
    pub hadoop: Properties,
    /// The names of those that the job itself sets.
    pub hadoop_given: Vec<String>,
    pub cancel: Cancel,
}

impl Settings {
    pub fn new(options: &Options, cancel: &Cancel) -> Result<Self> {
        if let Some(option) = KERBEROS.into_iter().find(|option| options.is_given(option)) {
            return Err(no_kerberos(option).option(option));
        }
        let mut properties = options.map(CATALOG_CONFIG)?;
        if let Some(kind) = options.optional::<String>(CATALOG_TYPE)? {
            match properties.text(&["type", "catalog-type", "catalog-impl"]) {
                None => drop(properties.insert("type".to_owned(), kind)),
                Some(chosen) if chosen.to_lowercase().contains(&kind.to_lowercase()) => {}
                Some(chosen) => warn_once(format!("`{CATALOG_TYPE}` has no effect: the properties choose `{chosen}`")),
            }
        }

        let mut hadoop = Properties::new();
        if let Some(folder) = std::env::var_os("HADOOP_CONF_DIR") {
            hadoop.extend(hadoop_conf::read(Path::new(&folder))?.unwrap_or_default());
        }
        let folders = [
            (CATALOG_CONFIG, properties.get("hadoop-conf-dir").cloned()),
            (CATALOG_CONFIG, properties.get("hive-conf-dir").cloned()),
            (HADOOP_CONF_PATH, options.optional(HADOOP_CONF_PATH)?),
        ];
        for (option, folder) in folders {
            if let Some(folder) = folder {
                hadoop.extend(hadoop_conf::require(&folder).map_err(|error| error.option(option))?);
            }
        }
        let given = options.map(HADOOP_CONFIG)?;
        let hadoop_given = given.keys().cloned().collect();
        hadoop.extend(given);
        let hadoop = hadoop_conf::expanded(&hadoop);
        Ok(Self {
            catalog_name: options.get("catalog_name")?,
            properties,
            hadoop,
            hadoop_given,
            cancel: cancel.clone(),
        })
    }
}

pub fn no_kerberos(asked_by: &str) -> Error {
    Error::config(format!("`{asked_by}` asks for Kerberos, which is not supported"))
        .hint("use HDFS and the metastore with simple authentication, or a REST catalog and an object store")
}

/// A job opens its catalog many times: for each table, and after each restart.
pub fn warn_once(warning: String) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if lock(&GIVEN).insert(warning.clone()) {
        log::warn!("{warning}");
    }
}

/// Typed access to properties. One that is blank is unset.
pub trait Lookup {
    /// The value of the first of `names` that is set.
    fn text(&self, names: &[&str]) -> Option<&str>;
    /// The properties that start with `prefix`, without it.
    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)>;

    fn parsed<T: std::str::FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let invalid = |text| Error::config(format!("the property `{name}` takes {expected}, not `{text}`"));
        self.text(&[name]).map(|text| text.to_lowercase().parse().map_err(|_| invalid(text))).transpose()
    }

    fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.parsed(name, "true or false")
    }

    fn millis(&self, name: &str) -> Result<Option<Duration>> {
        Ok(self.parsed::<u32>(name, "a number of milliseconds")?.map(|millis| Duration::from_millis(millis.into())))
    }
}

impl Lookup for Properties {
    fn text(&self, names: &[&str]) -> Option<&str> {
        names.iter().filter_map(|name| self.get(*name)).map(|value| value.trim()).find(|value| !value.is_empty())
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
    }
}
