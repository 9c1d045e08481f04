//! A format with its options.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_core::schema::{Column, ColumnType, DeclaredSchema};
use frazil_core::{OptionSpec, Options, Result, Table, TableName};

use crate::decode::{Reader, Rows};
use crate::encode::Writer;
use crate::growth::Growing;
use crate::options::{self, Settings};
use crate::raw::Raw;
use crate::skipped::Skipped;
use crate::{Decoder, Encoder, decode, encode, json};

/// A format with its options. Clones share a registry's cache, an inferred schema and the counts of unknown fields.
#[derive(Clone, Debug)]
pub struct Format {
    settings: Arc<Settings>,
    skipped: Arc<Skipped>,
}

impl Format {
    /// The choices of the option `format`. A connector with a format of its own adds it to that option's choices.
    pub const NAMES: &[&str] = &["json", "raw"];

    /// The options of a connector that reads messages, `format` among them. It declares `schema` itself.
    pub fn read_options() -> Vec<OptionSpec> {
        options::specs()
    }

    /// The options of a connector that writes messages, `format` among them.
    pub fn write_options() -> Vec<OptionSpec> {
        Self::read_options()
    }

    /// The further options of a connector whose messages have keys: `key_format` and others that start with `key_`.
    pub fn key_options() -> Vec<OptionSpec> {
        vec![OptionSpec::choice("key_format", Self::NAMES, "How keys are encoded.")]
    }

    /// The format that the options describe. It does no I/O.
    pub fn from_options(options: &Options) -> Result<Self> {
        Settings::read(options, &options.get::<String>("format")?).map(Self::new)
    }

    /// The format of keys: `key_format` or else the values' format, less any changelog envelope.
    pub fn key_from_options(options: &Options) -> Result<Self> {
        let name: String = options.optional("key_format")?.map_or_else(|| options.get("format"), Ok)?;
        Settings::read(options, &name).map(Self::new)
    }

    fn new(settings: Settings) -> Self {
        Self { settings: settings.into(), skipped: Arc::default() }
    }

    /// JSON with default options.
    pub fn json() -> Self {
        Self::new(Settings::new("json"))
    }

    /// One column that holds the whole message.
    pub fn raw() -> Self {
        Self::new(Settings::new("raw"))
    }

    /// The same format for one topic, whose name gives the registry's subject: `TOPIC-value` or `TOPIC-key`.
    pub fn for_topic(&self, _topic: &str) -> Self {
        self.clone()
    }

    /// The value of the option `format`.
    pub fn name(&self) -> &'static str {
        self.settings.name
    }

    /// Whether messages carry row kinds.
    pub fn is_changelog(&self) -> bool {
        false
    }

    /// The schema that decoding starts with: `declared` if it has columns, and otherwise the format's own columns.
    ///
    /// This may ask a registry. There are no columns yet if they are inferred, or if the subject does not exist.
    pub fn schema(&self, declared: &DeclaredSchema) -> Result<DeclaredSchema> {
        let mut schema = declared.clone();
        if schema.columns.is_empty() && !self.settings.rules.infer {
            schema.columns.push(Column::new("content", ColumnType::String));
        }
        Ok(schema)
    }

    /// A decoder. Give it the schema as the job declared it: one without columns means the format's own, which may
    /// grow from one [`crate::Part`] to the next.
    pub fn decoder(&self, declared: &DeclaredSchema) -> Result<Box<dyn Decoder>> {
        let (columns, rules) = (self.schema(declared)?.columns, self.settings.rules);
        let reader: Box<dyn Reader> = match self.name() {
            _ if declared.columns.is_empty() && !rules.infer => Box::new(Raw::content()),
            "raw" => Box::new(Raw::new(&columns, self.settings.little_endian)?),
            _ => Box::new(json::JsonReader),
        };
        let growing = rules.infer.then(|| Arc::new(Growing::new(columns.clone(), rules.case_sensitive)));
        let rows = Rows::new(columns.into(), growing, rules)?;
        Ok(Box::new(decode::Driver { reader, rows, skipped: self.skipped.clone() }))
    }

    /// An encoder. It fails if the format cannot hold the table's columns, and does no I/O before its first batch.
    pub fn encoder(&self, table: &Table) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(encode::Driver::new(self, table)?))
    }

    /// How often each field that the schema lacks has been skipped, by its path.
    pub fn skipped_fields(&self) -> BTreeMap<String, u64> {
        self.skipped.counts()
    }

    pub(crate) fn writer(&self, _table: &TableName, columns: &[Column]) -> Result<Box<dyn Writer>> {
        Ok(match self.name() {
            "raw" => Box::new(Raw::new(columns, self.settings.little_endian)?),
            _ => Box::new(self.settings.style),
        })
    }
}
