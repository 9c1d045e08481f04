//! The messages that make one table, or one family of tables routed by a field.

use arrow::datatypes::{Field, Schema, SchemaRef};
use frazil_core::schema::DeclaredSchema;
use frazil_core::{Result, Table, TableName};
use frazil_formats::Format;

use super::layout::Layout;
use super::options::Feed;
use crate::newest::Sample;

pub struct Stream {
    /// Unique within a source.
    pub id: usize,
    pub feed: usize,
    pub name: TableName,
    pub layout: Layout,
    pub value_format: Format,
    pub key_format: Format,
    /// What the key's decoder is given, if the key has columns.
    pub key_schema: Option<DeclaredSchema>,
    /// The columns that are known before any message is read, under their names in the table.
    pub key_fields: Vec<Field>,
    pub value_fields: SchemaRef,
}

impl Stream {
    /// May ask a schema registry about `topic`. `sample` is called if only messages can tell the columns.
    pub fn open(
        id: usize,
        index: usize,
        feed: &Feed,
        topic: &str,
        sample: impl FnOnce() -> Result<Vec<Sample>>,
    ) -> Result<Self> {
        let layout = feed.layout.clone();
        let (value_format, key_format) = (layout.value_format.for_topic(topic), layout.key_format.for_topic(topic));
        let mut value = DeclaredSchema::default();
        if let Some(declared) = &layout.value_schema {
            value = value_format.schema(declared)?;
            // A sink makes a table that is not routed before the first row comes, so it needs columns now.
            if value.columns.is_empty() && !feed.table_per_topic && layout.route_column.is_none() {
                let samples = sample()?;
                let values: Vec<_> = samples.iter().map(|sample| sample.value.as_deref()).collect();
                value_format.decoder(declared)?.decode(&values)?;
                value = value_format.schema(declared)?;
            }
        }
        let key_schema = layout.key_schema(if layout.declared.columns.is_empty() { &value } else { &layout.declared });
        let key = key_schema.as_ref().map(|schema| key_format.schema(schema)).transpose()?.unwrap_or_default();
        let key_fields = layout.key_columns.iter().filter_map(|(outer, inner)| {
            Some(key.columns.iter().find(|column| column.name == *inner)?.to_arrow().with_name(outer))
        });
        let (key_fields, value_fields) = (key_fields.collect(), value.to_table("").schema);
        let name = table_name(feed, topic);
        Ok(Self { id, feed: index, name, layout, value_format, key_format, key_schema, key_fields, value_fields })
    }

    /// The table, unless only the messages can tell its name or columns.
    pub fn known_table(&self) -> Option<Table> {
        let layout = &self.layout;
        let has_value = layout.value_schema.is_none() || !self.value_fields.fields().is_empty();
        let is_known = has_value && self.key_fields.len() == layout.key_columns.len() && layout.route_column.is_none();
        is_known.then(|| layout.table(self.name.clone(), &self.key_fields, &self.value_fields))
    }
}

/// A feed's tables as far as the options tell. `None` stands for those that they do not.
pub fn declared_tables(feed: &Feed) -> Vec<Option<Table>> {
    let layout = &feed.layout;
    if layout.declared.columns.is_empty() || layout.route_column.is_some() {
        return vec![None];
    }
    let table = |topic: &str| Some(layout.table(table_name(feed, topic), &[], &Schema::empty()));
    if feed.table_per_topic { feed.topics.names().iter().map(|topic| table(topic)).collect() } else { vec![table("")] }
}

/// A routed table keeps the database and schema of a declared name.
fn table_name(feed: &Feed, topic: &str) -> TableName {
    let name = feed.layout.declared.table.clone().unwrap_or_else(|| TableName::new(feed.topics.written()));
    if feed.table_per_topic { TableName { table: topic.to_owned(), ..name } } else { name }
}
