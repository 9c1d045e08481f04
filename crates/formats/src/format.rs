//! A format with its options.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use frazil_core::schema::{Column, DeclaredSchema};
use frazil_core::{OptionSpec, Options, Result, Table, TableName};

use crate::decode::{Reader, Rows};
use crate::encode::Writer;
use crate::growth::{Growing, Growth};
use crate::kind::Kind;
use crate::options::{self, Scope, Settings};
use crate::skipped::Skipped;
use crate::{Decoder, Encoder, assemble, decode, encode};

/// A format with its options. Clones share a growing schema and the counts of unknown fields.
#[derive(Clone, Debug)]
pub struct Format {
    settings: Arc<Settings>,
    topic: Option<Arc<str>>,
    skipped: Arc<Skipped>,
    growing: Arc<Mutex<Option<Seeded>>>,
}

/// A growing schema, and the declared columns that it began with.
type Seeded = (Vec<Column>, Arc<Growing>);

impl Format {
    /// The options of a connector that reads messages, `format` among them. It declares `schema` itself.
    pub fn read_options() -> Vec<OptionSpec> {
        options::offered(&[Scope::Read, Scope::Both])
    }

    /// The options of a connector that writes messages, `format` among them.
    pub fn write_options() -> Vec<OptionSpec> {
        options::offered(&[Scope::Write, Scope::Both])
    }

    /// The further options of a connector whose messages have keys: `key_format` and others that start with `key_`.
    pub fn key_options() -> Vec<OptionSpec> {
        options::offered(&[Scope::Key])
    }

    /// The format that the options describe. It does no I/O.
    pub fn from_options(options: &Options) -> Result<Self> {
        Settings::from_options(options, false).map(Self::new)
    }

    /// The format of keys: `key_format` or else the values' format, less any changelog envelope.
    pub fn key_from_options(options: &Options) -> Result<Self> {
        Settings::from_options(options, true).map(Self::new)
    }

    /// JSON with default options.
    pub fn json() -> Self {
        Self::new(Settings::defaults(Kind::Json))
    }

    /// One column that holds the whole message.
    pub fn raw() -> Self {
        Self::new(Settings::defaults(Kind::Raw))
    }

    fn new(settings: Settings) -> Self {
        Self { settings: settings.into(), topic: None, skipped: Arc::default(), growing: Arc::default() }
    }

    /// The same format for one topic, whose name gives the registry's subject: `TOPIC-value` or `TOPIC-key`.
    ///
    /// Its schema grows apart from other topics', so call this once and give each thread a clone.
    pub fn for_topic(&self, topic: &str) -> Self {
        Self { topic: Some(topic.into()), growing: Arc::default(), ..self.clone() }
    }

    /// The value of the option `format`.
    pub fn name(&self) -> &'static str {
        self.settings.kind.name()
    }

    /// Whether messages carry row kinds.
    pub fn is_changelog(&self) -> bool {
        matches!(self.settings.kind, Kind::Events(_) | Kind::DebeziumAvro)
    }

    /// The schema that decoding starts with: `declared` if it has columns, and otherwise the format's own columns.
    ///
    /// This may ask a registry. There are no columns yet if they are inferred, or if the subject does not exist.
    pub fn schema(&self, declared: &DeclaredSchema) -> Result<DeclaredSchema> {
        let mut schema = declared.clone();
        if self.grows(declared) {
            schema.columns = self.growing(declared, &*self.reader(declared)?)?.columns().to_vec();
        }
        Ok(schema)
    }

    /// A decoder. Give it the schema as the job declared it: one without columns means the format's own, which may
    /// grow from one [`crate::Part`] to the next. Only then, or with `infer_schema`, may this ask a registry.
    pub fn decoder(&self, declared: &DeclaredSchema) -> Result<Box<dyn Decoder>> {
        let reader = self.reader(declared)?;
        let growing = self.grows(declared).then(|| self.growing(declared, &*reader)).transpose()?;
        let columns = growing.as_ref().map_or_else(|| declared.columns.clone().into(), |growing| growing.columns());
        let rows = Rows::new(columns, growing, self.settings.rules)?;
        Ok(Box::new(decode::Driver { reader, rows, skipped: self.skipped.clone() }))
    }

    /// An encoder. It fails if the format cannot hold the table's columns, and asks no registry before its first batch.
    pub fn encoder(&self, table: &Table) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(encode::Driver::new(self, table)?))
    }

    /// Guesses the columns of sample messages, for a person to review; none if the format is not JSON.
    ///
    /// Unlike `infer_schema`, it takes ISO 8601 text for dates and timestamps, and a field that is only ever null for
    /// a string. Malformed messages are passed over.
    pub fn infer(&self, samples: &[&[u8]]) -> Result<Vec<Column>> {
        let mut settings = Settings::clone(&self.settings);
        settings.rules.infer = true;
        if !settings.kind.is_json() {
            return Ok(Vec::new());
        }
        let (format, nothing) = (Self { topic: self.topic.clone(), ..Self::new(settings) }, DeclaredSchema::default());
        let growing = format.growing(&nothing, &*format.reader(&nothing)?)?;
        let rows = Rows::new(growing.columns(), Some(growing.clone()), format.settings.rules)?;
        decode::Driver { reader: format.reader(&nothing)?, rows, skipped: Arc::default() }.sample(samples)?;
        Ok(growing.columns().to_vec())
    }

    /// How often each field that the schema lacks has been skipped, by its path.
    pub fn skipped_fields(&self) -> BTreeMap<String, u64> {
        self.skipped.counts()
    }

    fn grows(&self, declared: &DeclaredSchema) -> bool {
        declared.columns.is_empty() || self.settings.rules.infer
    }

    fn growing(&self, declared: &DeclaredSchema, reader: &dyn Reader) -> Result<Arc<Growing>> {
        let mut shared = self.growing.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, growing)) = shared.as_ref().filter(|(seed, _)| *seed == declared.columns) {
            return Ok(growing.clone());
        }
        let growing = Arc::new(Growing::new(declared.columns.clone(), self.settings.rules.case_sensitive));
        // With declared columns to start from, the first message can bring the rest, and no registry is needed yet.
        if declared.columns.is_empty() || self.settings.registry.is_none() {
            growing.add(&reader.columns()?, Growth::Declared);
        }
        Ok(shared.insert((declared.columns.clone(), growing)).1.clone())
    }

    fn reader(&self, declared: &DeclaredSchema) -> Result<Box<dyn Reader>> {
        assemble::reader(&self.settings, self.topic.as_deref(), &declared.columns)
    }

    pub(crate) fn writer(&self, table: &TableName, columns: &[Column]) -> Result<Box<dyn Writer>> {
        assemble::writer(&self.settings, self.topic.as_deref(), table, columns)
    }
}

/// Guesses the columns of sample JSON messages; see [`Format::infer`].
pub fn infer(samples: &[&[u8]]) -> Result<Vec<Column>> {
    Format::json().infer(samples)
}
