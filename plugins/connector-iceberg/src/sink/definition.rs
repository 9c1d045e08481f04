//! Creating the table, and changing its schema.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, Field, Fields};
use frazil_core::{Error, ErrorKind, Result, SinkContext};
use iceberg::TableRequirement;
use iceberg::spec::{FormatVersion, NestedField, NestedFieldRef, Schema, TableMetadata};

use super::options::{CREATE_PROPERTIES, Config, PARTITION_KEYS, PRIMARY_KEYS};
use crate::catalog::{Catalog, Change, NewTable, Table};
use crate::errors::OrInvalid;
use crate::table::properties::OUR_PREFIX;
use crate::types::evolve::Evolution;
use crate::types::find_column;
use crate::upsert::Keys;
use crate::write::partition;

const SCHEMA_ATTEMPTS: usize = 20;

/// The table that would be created for the upstream tables, or `None` if none is known yet.
pub fn new_table(config: &Config, context: &SinkContext) -> Result<Option<NewTable>> {
    let anchor_columns = Fields::from(vec![Field::new("unused", DataType::Boolean, true)]);
    let upstream: Vec<_> = context
        .tables
        .iter()
        .map(|table| table.schema.fields())
        .chain(context.anchor.then_some(&anchor_columns))
        .collect();
    if upstream.iter().all(|fields| fields.is_empty()) {
        return Ok(None);
    }
    let mut properties = HashMap::from([("write.parquet.compression-codec".to_owned(), "zstd".to_owned())]);
    properties.extend(
        context
            .tables
            .iter()
            .flat_map(|table| table.properties.clone())
            .filter(|(key, _)| !key.starts_with(OUR_PREFIX)),
    );
    properties.extend(crate::maintenance::default_properties());
    properties.extend(config.maintenance.map(|enabled| (crate::maintenance::ENABLED.to_owned(), enabled.to_string())));
    properties.extend(config.create_properties.clone());
    let format_version = match properties.remove("format-version").as_deref().map(str::trim) {
        Some("1") => FormatVersion::V1,
        Some("2") | None => FormatVersion::V2,
        Some("3") => FormatVersion::V3,
        Some(other) => {
            return Err(
                Error::config(format!("`format-version` is 1, 2 or 3, not `{other}`")).option(CREATE_PROPERTIES)
            );
        }
    };

    let none = HashSet::new();
    let mut evolution = Evolution::new(0, format_version, config.case_sensitive, &none, &none);
    let columns = upstream.into_iter().try_fold(Vec::new(), |columns, fields| evolution.grow(&columns, fields, ""))?;
    let keys = Keys { ids: key_ids(config, &columns)?, ordering: None };
    let required = |column: &NestedFieldRef| {
        NestedField { required: keys.ids.contains(&column.id), ..NestedField::clone(column) }.into()
    };
    let unkeyed = Schema::builder().with_fields(columns.iter().map(required)).build().or_invalid()?;
    keys.columns(&unkeyed).map_err(|error| error.option(PRIMARY_KEYS))?;
    let schema = unkeyed.into_builder().with_identifier_field_ids(keys.ids).build().or_invalid()?;

    let spec = partition::parse_spec(&config.partition_keys, &schema, config.case_sensitive)
        .map_err(|error| error.option(PARTITION_KEYS))?;
    Ok(Some(NewTable {
        schema,
        spec: spec.into_unbound(),
        format_version,
        location: properties.remove("location"),
        properties,
    }))
}

pub fn key_ids(config: &Config, columns: &[NestedFieldRef]) -> Result<Vec<i32>> {
    let id = |name: &String| Ok(find_column(columns, name, config.case_sensitive)?.id);
    config
        .primary_keys
        .iter()
        .map(id)
        .collect::<Result<_>>()
        .map_err(|error| error.context("the primary key").option(PRIMARY_KEYS))
}

/// The columns that the table needs for `incoming` rows, with nulls allowed in the columns in `relax`, and the paths
/// of those that it lacks.
pub fn needed_columns(
    metadata: &TableMetadata,
    config: &Config,
    incoming: &Fields,
    relax: &HashSet<i32>,
) -> Result<(Vec<NestedFieldRef>, Vec<String>)> {
    let schema = metadata.current_schema();
    let identifiers = schema.identifier_field_ids().collect();
    let mut evolution = Evolution::new(
        metadata.last_column_id(),
        metadata.format_version(),
        config.case_sensitive,
        relax,
        &identifiers,
    );
    Ok((evolution.grow(schema.as_struct().fields(), incoming, "")?, evolution.added))
}

/// Commits the columns that `incoming` rows need, if the table lacks any, and returns the table as it then is.
pub fn evolve(
    catalog: &dyn Catalog,
    mut table: Table,
    config: &Config,
    incoming: &Fields,
    relax: &HashSet<i32>,
) -> Result<Table> {
    for _ in 0..SCHEMA_ATTEMPTS {
        let (metadata, schema) = (&table.metadata, table.metadata.current_schema());
        let (columns, added) = needed_columns(metadata, config, incoming, relax)?;
        if columns == schema.as_struct().fields() {
            return Ok(table);
        }
        let grown = Schema::builder()
            .with_fields(columns)
            .with_identifier_field_ids(schema.identifier_field_ids())
            .build()
            .or_invalid()?;
        let unchanged = vec![
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: metadata.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: metadata.last_column_id() },
        ];
        match catalog
            .commit(&table, Change::new(&table, table.builder().add_current_schema(grown).or_invalid()?, unchanged)?)
        {
            Ok(evolved) => {
                let what = if added.is_empty() {
                    "columns widened or made optional".to_owned()
                } else {
                    format!("added {}", added.join(", "))
                };
                log::info!("table {}: the schema has changed: {what}", table.id);
                return Ok(evolved);
            }
            Err(error) if error.kind() == ErrorKind::Conflict => table = crate::catalog::reload(catalog, &table)?,
            Err(error) => return Err(error),
        }
    }
    Err(Error::new(ErrorKind::Conflict, format!("other writers keep {} from taking a new schema", table.id)))
}
