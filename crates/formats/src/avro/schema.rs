//! A writer's schema. The `apache-avro` parser drops the attributes in which Debezium states its units.

use std::collections::HashMap;

use frazil_core::schema::{Column, ColumnType};
use frazil_core::{Error, Result};
use serde_json::Value;

use crate::fault::excerpt;
use crate::growth::Derivable;
use crate::registry::Source;
use crate::value::{Logical, Unit};

/// An index into [`Schema::types`], so that a type can contain itself.
pub(super) type Id = usize;

pub(super) struct Schema {
    pub types: Vec<Type>,
    pub root: Id,
}

pub(super) struct Type {
    pub shape: Shape,
    pub logical: Option<Logical>,
}

pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    /// Sixteen fixed bytes.
    Uuid,
    Enum(Vec<String>),
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(Vec<Field>),
}

pub(super) struct Field {
    pub name: String,
    pub id: Id,
    pub default: Option<Value>,
    doc: Option<String>,
}

impl Schema {
    pub fn parse(source: &Source) -> Result<Self> {
        let mut parser = Parser::default();
        let mut root = 0;
        for text in source.references.iter().map(|(_, text)| text).chain([&source.text]) {
            let json = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(invalid)?;
            root = parser.parse(&json, "")?;
        }
        Ok(Self { types: parser.types, root })
    }

    pub fn shape(&self, id: Id) -> &Shape {
        &self.types[id].shape
    }

    /// The branches of a union that are not null, or else the type itself.
    pub fn alternatives(&self, id: Id) -> Vec<Id> {
        let branches = if let Shape::Union(branches) = self.shape(id) { &branches[..] } else { &[id] };
        branches.iter().copied().filter(|branch| !matches!(self.shape(*branch), Shape::Null)).collect()
    }

    /// The columns that hold a datum: the fields of its records, or else one column `value`.
    pub fn columns(&self, id: Id) -> Result<Vec<Column>> {
        let mut columns: Vec<Column> = Vec::new();
        for alternative in self.alternatives(id) {
            let own = match self.column_type(alternative, &mut Derivable::new())? {
                ColumnType::Row(own) => own,
                _ if matches!(self.shape(alternative), Shape::Record(_)) => Vec::new(),
                other => vec![Column::new("value", other)],
            };
            let known = columns.len();
            for column in own {
                if columns[..known].iter().all(|other| other.name != column.name) {
                    columns.push(column);
                }
            }
        }
        Ok(columns)
    }

    /// What has no type of its own, such as a record within itself or a union of unlike types, is text.
    pub fn column_type(&self, id: Id, within: &mut Derivable<Id>) -> Result<ColumnType> {
        if let Some(logical) = self.types[id].logical {
            return Ok(logical.column_type());
        }
        Ok(match self.shape(id) {
            Shape::Boolean => ColumnType::Boolean,
            Shape::Int => ColumnType::Int,
            Shape::Long => ColumnType::Bigint,
            Shape::Float => ColumnType::Float,
            Shape::Double => ColumnType::Double,
            Shape::Bytes | Shape::Fixed(_) => ColumnType::Bytes,
            Shape::Null | Shape::String | Shape::Uuid | Shape::Enum(_) => ColumnType::String,
            Shape::Array(item) => {
                within.nest(id, |within| Ok(ColumnType::Array(self.column_type(*item, within)?.into())))?
            }
            Shape::Map(value) => within.nest(id, |within| {
                Ok(ColumnType::Map { key: ColumnType::String.into(), value: self.column_type(*value, within)?.into() })
            })?,
            Shape::Record(fields) => within.nest(id, |within| {
                fields.iter().map(|field| self.column(field, within)).collect::<Result<_>>().map(ColumnType::Row)
            })?,
            Shape::Union(_) => {
                let kinds = self.alternatives(id).into_iter().map(|branch| self.column_type(branch, within));
                match &kinds.collect::<Result<Vec<_>>>()?[..] {
                    [only] => only.clone(),
                    [ColumnType::Int, ColumnType::Bigint] | [ColumnType::Bigint, ColumnType::Int] => ColumnType::Bigint,
                    _ => ColumnType::String,
                }
            }
        })
    }

    fn column(&self, field: &Field, within: &mut Derivable<Id>) -> Result<Column> {
        let mut column = Column::new(&field.name, self.column_type(field.id, within)?);
        // The default serves writers from before the field. Only these types spell it as JSON columns do.
        let fits = |default: &&Value| match column.kind {
            ColumnType::String => default.is_string(),
            ColumnType::Boolean => default.is_boolean(),
            ColumnType::Int => default.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
            ColumnType::Bigint => default.is_i64(),
            ColumnType::Float | ColumnType::Double => {
                default.as_f64().is_some_and(|number| (number as f32).is_normal() || number == 0.0)
            }
            ColumnType::Array(_) => default.as_array().is_some_and(Vec::is_empty),
            ColumnType::Map { .. } => default.as_object().is_some_and(serde_json::Map::is_empty),
            _ => false,
        };
        let is_plain = self.alternatives(field.id).iter().all(|id| self.types[*id].logical.is_none());
        column.default = field.default.as_ref().filter(fits).filter(|_| is_plain).cloned();
        column.comment.clone_from(&field.doc);
        Ok(column)
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    names: HashMap<String, Id>,
}

impl Parser {
    fn parse(&mut self, json: &Value, namespace: &str) -> Result<Id> {
        if let Value::Array(branches) = json {
            let branches: Vec<_> =
                branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_>>()?;
            if branches.iter().any(|branch| matches!(self.types[*branch].shape, Shape::Union(_))) {
                return Err(invalid("a union is directly within a union"));
            }
            return Ok(self.add(Shape::Union(branches), None));
        }
        let name = match json.get("type").unwrap_or(json) {
            Value::String(name) => name.as_str(),
            inner if json.get("type").is_some() => return self.parse(inner, namespace),
            _ => return Err(invalid(format!("{} is not a type", shown(json)))),
        };
        let shape = match name {
            "null" => Shape::Null,
            "boolean" => Shape::Boolean,
            "int" => Shape::Int,
            "long" => Shape::Long,
            "float" => Shape::Float,
            "double" => Shape::Double,
            "bytes" => Shape::Bytes,
            "string" => Shape::String,
            "array" if json.is_object() => Shape::Array(self.parse(member(json, "items", Some)?, namespace)?),
            "map" if json.is_object() => Shape::Map(self.parse(member(json, "values", Some)?, namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => return self.define(name, json, namespace),
            _ => {
                let known = self.names.get(&format!("{namespace}.{name}")).or_else(|| self.names.get(name));
                return known.copied().ok_or_else(|| invalid(format!("the type `{name}` is not defined")));
            }
        };
        let logical = logical(json, &shape);
        Ok(self.add(shape, logical))
    }

    fn define(&mut self, kind: &str, json: &Value, enclosing: &str) -> Result<Id> {
        let name = member(json, "name", Value::as_str)?;
        let (namespace, name) =
            name.rsplit_once('.').unwrap_or((json["namespace"].as_str().unwrap_or(enclosing), name));
        let id = self.add(Shape::Null, None);
        self.names.insert(if namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }, id);
        let shape = match kind {
            "enum" => Shape::Enum(member(json, "symbols", |symbols| serde_json::from_value(symbols.clone()).ok())?),
            "fixed" => match member(json, "size", |size| u32::try_from(size.as_u64()?).ok())? {
                16 if json["logicalType"] == "uuid" => Shape::Uuid,
                size => Shape::Fixed(size as usize),
            },
            _ => {
                let fields = member(json, "fields", Value::as_array)?.iter().map(|field| {
                    Ok(Field {
                        name: member(field, "name", Value::as_str)?.to_owned(),
                        id: self.parse(member(field, "type", Some)?, namespace)?,
                        default: field.get("default").cloned(),
                        doc: field["doc"].as_str().map(str::to_owned),
                    })
                });
                Shape::Record(fields.collect::<Result<_>>()?)
            }
        };
        self.types[id] = Type { logical: logical(json, &shape), shape };
        Ok(id)
    }

    fn add(&mut self, shape: Shape, logical: Option<Logical>) -> Id {
        self.types.push(Type { shape, logical });
        self.types.len() - 1
    }
}

/// As the specification says, an annotation that is unknown or on the wrong type is ignored.
fn logical(json: &Value, shape: &Shape) -> Option<Logical> {
    let annotation = json["logicalType"].as_str().unwrap_or_default();
    let (name, unit) = match annotation.rsplit_once('-') {
        Some((name, "millis")) => (name, Some(Unit::Milliseconds)),
        Some((name, "micros")) => (name, Some(Unit::Microseconds)),
        Some((name, "nanos")) => (name, Some(Unit::Nanoseconds)),
        _ => (annotation, None),
    };
    let logical = match name {
        "date" => Logical::Date,
        "time" => Logical::Time(unit?),
        "timestamp" | "local-timestamp" => Logical::Timestamp { unit: unit?, zoned: name == "timestamp" },
        "decimal" => Logical::Decimal {
            precision: json["precision"].as_u64()?.try_into().ok()?,
            scale: json["scale"].as_i64().unwrap_or(0).try_into().ok()?,
        },
        _ => Logical::from_connect_name(json["connect.name"].as_str()?)?,
    };
    let fits = match shape {
        Shape::Int | Shape::Long => logical.is_temporal(),
        Shape::String => unit.is_none() && matches!(logical, Logical::Timestamp { .. }),
        Shape::Bytes | Shape::Fixed(_) => matches!(logical, Logical::Decimal { .. }),
        Shape::Record(_) => logical == Logical::VariableDecimal,
        _ => false,
    };
    fits.then_some(logical)
}

fn member<'a, T>(json: &'a Value, name: &str, convert: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
    json.get(name).and_then(convert).ok_or_else(|| invalid(format!("{} has no valid `{name}`", shown(json))))
}

fn shown(json: &Value) -> String {
    excerpt(json.to_string().as_bytes())
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::config(format!("the Avro schema is not valid: {reason}"))
}
