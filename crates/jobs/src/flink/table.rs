//! What `CREATE TABLE` declares.

use std::collections::HashSet;
use std::fmt::Display;

use frazil_core::job::Step;
use frazil_core::names::position_of;
use frazil_core::schema::{Column, DeclaredSchema};
use frazil_core::{Error, Result, TableName};

use super::Properties;
use super::properties::{is_secret, with_suggestion};
use super::syntax::{Feature, Merge, Place, quote_name, quote_text, type_name};

/// A table as Flink describes one: columns, and the options of a connector.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct TableDefinition {
    /// Its name, without catalog or database.
    pub name: String,
    /// Its columns in order.
    pub columns: Vec<TableColumn>,
    /// The columns that identify a row.
    pub primary_key: Vec<String>,
    /// Columns, or Iceberg's transforms of them.
    pub partitioned_by: Vec<String>,
    /// The `WITH` options, `connector` among them.
    pub properties: Properties,
    pub(super) database: String,
    pub(super) comment: Option<String>,
    /// A column and an expression. Only windows would use it.
    pub(super) watermark: Option<(String, String)>,
    pub(super) at: Option<Place>,
    /// For a table of an Iceberg catalog: how to reach that catalog. `properties` are then the table's own.
    pub(super) catalog: Option<Properties>,
    /// For a table of a job file: its source, and whether that has an end. `properties` are then laid over it.
    pub(super) source: Option<(Step, bool)>,
}

/// A column of a [`TableDefinition`].
#[derive(Clone)]
#[non_exhaustive]
pub struct TableColumn {
    /// Its name and type. The type of a computed column is not known here.
    pub column: Column,
    /// Where its values come from.
    pub origin: Origin,
    pub(super) spelling: String,
    pub(super) at: Option<Place>,
}

/// Where a column's values come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The record's own fields.
    Physical,
    /// A fact about the record, such as its offset.
    Metadata {
        /// The connector's name for the fact.
        key: String,
        /// Whether it is left out when the table is written.
        is_virtual: bool,
    },
    /// An SQL expression over the other columns.
    Computed(String),
}

impl TableColumn {
    /// A column; see [`super::parse_type`].
    pub fn new(column: Column, origin: Origin) -> Self {
        Self { spelling: type_name(&column.kind), column, origin, at: None }
    }

    pub(super) fn is_computed(&self) -> bool {
        matches!(self.origin, Origin::Computed(_))
    }

    pub(super) fn is_written(&self) -> bool {
        matches!(self.origin, Origin::Physical | Origin::Metadata { is_virtual: false, .. })
    }

    /// What follows the type in a declaration.
    pub(super) fn extras(&self) -> Option<String> {
        match &self.origin {
            Origin::Physical => None,
            Origin::Computed(expression) => Some(format!("AS {expression}")),
            Origin::Metadata { key, is_virtual } => {
                let from = if *key == self.column.name { String::new() } else { format!(" FROM {}", quote_text(key)) };
                Some(format!("METADATA{from}{}", if *is_virtual { " VIRTUAL" } else { "" }))
            }
        }
    }
}

impl TableDefinition {
    /// A table with no columns or options yet.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), database: super::catalog::DEFAULT_DATABASE.to_owned(), ..Self::default() }
    }

    pub(super) fn with_schema(mut self, schema: DeclaredSchema) -> Self {
        self.columns = schema.columns.into_iter().map(|column| TableColumn::new(column, Origin::Physical)).collect();
        self.primary_key = schema.primary_key;
        self
    }

    pub(super) fn error(&self, message: impl Display) -> Error {
        self.at.iter().fold(Error::config(message), Error::context)
    }

    /// Lays the options of an `OPTIONS` hint over the table's own.
    pub(super) fn add_hints(&mut self, hints: &Properties) -> Result<()> {
        if self.catalog.is_some() {
            super::connectors::iceberg::check_hints(hints)?;
        }
        self.properties.extend(hints);
        Ok(())
    }

    /// The columns that a source gives.
    pub(super) fn read_schema(&self) -> DeclaredSchema {
        self.schema(|column| !column.is_computed())
    }

    /// The columns that a sink takes.
    pub(super) fn written_schema(&self) -> DeclaredSchema {
        self.schema(TableColumn::is_written)
    }

    fn schema(&self, keep: impl Fn(&TableColumn) -> bool) -> DeclaredSchema {
        let mut schema = DeclaredSchema::default();
        schema.table = Some(TableName::new(&self.name));
        schema.columns = self.columns.iter().filter(|column| keep(column)).map(|kept| kept.column.clone()).collect();
        schema.primary_key.clone_from(&self.primary_key);
        schema
    }

    /// The column's name as it is declared.
    pub(super) fn physical_column(&self, wanted: &str, role: &str) -> Result<String> {
        let physical = self.columns.iter().filter(|column| column.origin == Origin::Physical);
        let names = physical.map(|column| column.column.name.as_str());
        let found = position_of(wanted, names.clone(), false).and_then(|index| names.clone().nth(index));
        let missing = || self.error(format!("{role} names `{wanted}`, which is no physical column of the table"));
        found.map(str::to_owned).ok_or_else(|| with_suggestion(missing(), wanted, names))
    }

    /// Checks the names, and makes the key's columns NOT NULL.
    pub(super) fn checked(mut self) -> Result<Self> {
        let mut names = HashSet::new();
        if let Some(twin) = self.columns.iter().find(|column| !names.insert(&column.column.name)) {
            let error = Error::config(format!("two columns are called `{}`", twin.column.name));
            return Err(twin.at.iter().fold(error, Error::context));
        }
        if let Some((column, _)) = self.watermark.as_ref().filter(|(column, _)| !names.contains(column)) {
            return Err(self.error(format!("the watermark names `{column}`, which is no column of the table")));
        }
        let key = self.primary_key.iter().map(|name| self.physical_column(name, "the primary key"));
        self.primary_key = key.collect::<Result<_>>()?;
        let partition = |field: &String| match self.physical_column(field, "PARTITIONED BY") {
            Err(_) if field.ends_with(')') => Ok(field.clone()),
            found => found,
        };
        self.partitioned_by = self.partitioned_by.iter().map(partition).collect::<Result<_>>()?;
        for TableColumn { column, .. } in &mut self.columns {
            column.nullable &= !self.primary_key.contains(&column.name);
        }
        Ok(self)
    }

    /// This table with what `LIKE` takes from `base`.
    pub(super) fn like(mut self, base: &Self, merges: &[(Merge, Feature)]) -> Result<Self> {
        let merge = |feature| {
            let written = |wanted| merges.iter().rfind(|(_, other)| *other == wanted).map(|(merge, _)| *merge);
            let default = if feature == Feature::Options { Merge::Overwriting } else { Merge::Including };
            written(feature).or(written(Feature::All)).unwrap_or(default)
        };
        let own = self.clone();
        // Whether the base's part is taken, given whether this table has one of its own.
        let takes = |feature, clashes: bool, what: &str| match merge(feature) {
            Merge::Including if clashes => {
                let error = own.error(format!("`{}` already has {what}", base.name));
                Err(error.hint("add OVERWRITING or EXCLUDING for it after LIKE"))
            }
            merge => Ok(merge != Merge::Excluding && !clashes),
        };
        let mut columns = Vec::new();
        for column in &base.columns {
            let clashes = own.columns.iter().any(|other| other.column.name == column.column.name);
            let feature = if column.is_computed() { Feature::Generated } else { Feature::Metadata };
            if column.origin == Origin::Physical || takes(feature, clashes, &quote_name(&column.column.name))? {
                columns.push(column.clone());
            }
        }
        self.columns.splice(0..0, columns);
        if !base.primary_key.is_empty() && takes(Feature::Constraints, !own.primary_key.is_empty(), "a primary key")? {
            self.primary_key.clone_from(&base.primary_key);
        }
        if !base.partitioned_by.is_empty() && takes(Feature::Partitions, !own.partitioned_by.is_empty(), "partitions")?
        {
            self.partitioned_by.clone_from(&base.partitioned_by);
        }
        if base.watermark.is_some() && takes(Feature::Watermarks, own.watermark.is_some(), "a watermark")? {
            self.watermark.clone_from(&base.watermark);
        }
        self.properties = Properties::default();
        for (key, value) in base.properties.iter() {
            if takes(Feature::Options, own.properties.get(key).is_some(), &format!("the option '{key}'"))? {
                self.properties.insert_at(key, value, base.properties.place(key).cloned());
            }
        }
        self.properties.extend(&own.properties);
        Ok(self)
    }

    /// The statement that declares the table, with its secrets hidden.
    pub(super) fn statement(&self, full_name: &str, declared_secret: &[String]) -> String {
        let declaration = |column: &TableColumn| {
            let Column { name, nullable, comment, .. } = &column.column;
            let kind = format!("{}{}", column.spelling, if *nullable { "" } else { " NOT NULL" });
            let comment = comment.as_deref().map(|comment| format!("COMMENT {}", quote_text(comment)));
            let parts = [Some(quote_name(name)), (!column.is_computed()).then_some(kind), column.extras(), comment];
            parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        let names = |names: &[String]| {
            let quoted = |name: &String| if name.ends_with(')') { name.clone() } else { quote_name(name) };
            (!names.is_empty()).then(|| names.iter().map(quoted).collect::<Vec<_>>().join(", "))
        };
        let mut elements: Vec<_> = self.columns.iter().map(declaration).collect();
        elements.extend(self.watermark.iter().map(|(name, it)| format!("WATERMARK FOR {} AS {it}", quote_name(name))));
        elements.extend(names(&self.primary_key).map(|key| format!("PRIMARY KEY ({key}) NOT ENFORCED")));
        let mut text = format!("CREATE TABLE {full_name} (\n  {}\n)", elements.join(",\n  "));
        text.extend(self.comment.as_deref().map(|comment| format!("\nCOMMENT {}", quote_text(comment))));
        text.extend(names(&self.partitioned_by).map(|fields| format!("\nPARTITIONED BY ({fields})")));
        let option = |(key, value): (&str, &str)| {
            let hidden = is_secret(key) || declared_secret.iter().any(|secret| secret == key);
            let value = if hidden { "***".to_owned() } else { frazil_core::secrets::scrub(value) };
            format!("{} = {}", quote_text(key), quote_text(&value))
        };
        let options: Vec<_> = self.properties.iter().map(option).collect();
        text.extend((!options.is_empty()).then(|| format!("\nWITH (\n  {}\n)", options.join(",\n  "))));
        text
    }
}
