//! Which part of a message each column of a table is read from.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use frazil_core::schema::{Column, ColumnType, DeclaredSchema};
use frazil_core::{Error, Options, Result, Table, TableName};
use frazil_formats::Format;

use super::metadata;
use crate::columns::{Mapping, Metadata, no_such_column};

#[derive(Clone)]
pub struct Layout {
    pub mapping: Mapping,
    pub declared: DeclaredSchema,
    /// The key's columns, each with its name inside the key.
    pub key_columns: Vec<(String, String)>,
    /// What the value's decoder is given. `None` if no column comes from the value.
    pub value_schema: Option<DeclaredSchema>,
    pub metadata: Vec<(Column, Metadata)>,
    pub route_column: Option<String>,
    pub remembers_rows: bool,
    pub value_format: Format,
    pub key_format: Format,
}

impl Layout {
    pub fn new(options: &Options) -> Result<Self> {
        let mut mapping = Mapping::from_options(options)?;
        let mut declared: DeclaredSchema = options.optional("schema")?.unwrap_or_default();
        if mapping.native {
            if !declared.columns.is_empty() {
                log::warn!("the NATIVE format has columns of its own; those of `schema` are left out");
            }
            let (columns, parts): (Vec<_>, Vec<_>) = native_columns().into_iter().unzip();
            let own = columns.iter().map(|column: &Column| column.name.clone()).zip(parts);
            let own: Vec<_> = own.filter(|(name, _)| !mapping.is_metadata(name)).collect();
            mapping.metadata.extend(own);
            declared.columns = columns;
        }
        let find = |name: &str| declared.columns.iter().find(|column| column.name == name);
        let mut typed = Vec::new();
        for (name, part) in &mapping.metadata {
            let column = find(name).cloned().unwrap_or_else(|| Column::new(name, metadata::types(part).swap_remove(0)));
            metadata::check_type(&column, part)?;
            typed.push((column, part.clone()));
        }
        let key_columns = mapping.key_columns(&declared.primary_key)?;
        if let Some((name, _)) = key_columns.iter().find(|(name, _)| mapping.is_metadata(name)) {
            return Err(Error::config(format!("the column `{name}` is both metadata and a field of the key"))
                .option("key_fields"));
        }
        let route_column: Option<String> = options.optional("route_by_field")?;
        let named = key_columns
            .iter()
            .map(|(name, _)| ("key_fields", name))
            .chain(route_column.iter().map(|name| ("route_by_field", name)));
        for (option, name) in named.filter(|_| !declared.columns.is_empty()) {
            if find(name).is_none() && !mapping.is_metadata(name) {
                return Err(no_such_column(option, name, declared.columns.iter().map(|column| &*column.name)));
            }
        }
        let remembers_rows = options.get("upsert_old_values")?;
        if remembers_rows && !mapping.upsert {
            return Err(Error::config("`upsert_old_values` needs `upsert = true`").option("upsert_old_values"));
        }
        let (value_format, key_format) = mapping.formats(options)?;
        let value_schema = value_schema(&declared, &mapping, &key_columns);
        let layout = Self {
            mapping,
            declared,
            key_columns,
            value_schema,
            metadata: typed,
            route_column,
            remembers_rows,
            value_format,
            key_format,
        };
        // A format that cannot hold the declared columns should say so before anything is read.
        if !layout.declared.columns.is_empty() {
            layout.value_schema.as_ref().map(|schema| layout.value_format.decoder(schema)).transpose()?;
            layout.key_schema(&layout.declared).map(|schema| layout.key_format.decoder(&schema)).transpose()?;
        }
        Ok(layout)
    }

    /// What the key's decoder is given: its columns as `known` has them or, if it lacks one, none, for the format's own.
    pub fn key_schema(&self, known: &DeclaredSchema) -> Option<DeclaredSchema> {
        let column = |(outer, inner): &(String, String)| {
            let mut column = known.columns.iter().find(|column| column.name == *outer)?.clone();
            column.name.clone_from(inner);
            Some(column)
        };
        let mut schema = DeclaredSchema::default();
        schema.columns = self.key_columns.iter().map(column).collect::<Option<_>>().unwrap_or_default();
        (!self.key_columns.is_empty()).then_some(schema)
    }

    /// The declared columns, then any others of the key, of the value and of the metadata.
    pub fn table(&self, name: TableName, key: &[Field], value: &Schema) -> Table {
        let mut table = self.declared.to_table("");
        let mut fields: Vec<_> = table.schema.fields().iter().map(|field| Field::clone(field)).collect();
        let mut names: std::collections::HashSet<_> = fields.iter().map(|field| field.name().clone()).collect();
        let of_key = key.iter().filter(|field| value.field_with_name(field.name()).is_err()).cloned();
        let of_value = value.fields().iter().filter(|field| !self.mapping.is_metadata(field.name()));
        let of_metadata = self.metadata.iter().map(|(column, _)| column.to_arrow());
        let others = of_key.chain(of_value.map(|field| Field::clone(field))).chain(of_metadata);
        fields.extend(others.filter(|field| names.insert(field.name().clone())));
        (table.name, table.schema) = (name, Arc::new(Schema::new(fields)));
        table.changelog = self.mapping.upsert || self.value_format.is_changelog();
        if self.mapping.upsert || (table.changelog && table.primary_key.is_empty()) {
            table.primary_key = self.key_columns.iter().map(|(name, _)| name.clone()).collect();
        }
        table
    }
}

fn value_schema(
    declared: &DeclaredSchema,
    mapping: &Mapping,
    key_columns: &[(String, String)],
) -> Option<DeclaredSchema> {
    let is_key = |column: &Column| key_columns.iter().any(|(name, _)| *name == column.name);
    let mut schema = declared.clone();
    schema.columns.retain(|column| !mapping.is_metadata(&column.name) && (mapping.key_in_value || !is_key(column)));
    // The key supplies what the value lacks.
    schema.columns.iter_mut().filter(|column| is_key(column)).for_each(|column| column.nullable = true);
    let kept: Vec<_> = schema.columns.iter().map(|column| column.name.clone()).collect();
    schema.primary_key.retain(|name| kept.contains(name));
    schema.unique_key.retain(|name| kept.contains(name));
    (declared.columns.is_empty() || !schema.columns.is_empty()).then_some(schema)
}

fn native_columns() -> [(Column, Metadata); 7] {
    let texts = ColumnType::Map { key: Box::new(ColumnType::String), value: Box::new(ColumnType::String) };
    [
        (Column::new("headers", texts), Metadata::Headers),
        (Column::new("key", ColumnType::Bytes), Metadata::Key),
        (Column::new("offset", ColumnType::Bigint), Metadata::Offset),
        (Column::new("partition", ColumnType::Int), Metadata::Partition),
        (Column::new("timestamp", ColumnType::Bigint), Metadata::Timestamp),
        (Column::new("timestampType", ColumnType::String), Metadata::TimestampType),
        (Column::new("value", ColumnType::Bytes), Metadata::Value),
    ]
}
