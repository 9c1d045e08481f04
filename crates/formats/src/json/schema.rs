//! JSON Schema to and from columns. Messages are checked against the columns, not against the schema's other rules.

use frazil_core::schema::{Column, ColumnType};
use frazil_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::Style;
use crate::growth::Derivable;
use crate::registry::{Language, Source};

/// How many `$ref`s, and alternatives within alternatives, are followed in a row.
const MAX_HOPS: usize = 16;

/// A part of a schema, and the document in which its `#` references are.
#[derive(Clone, Copy)]
struct Node<'a> {
    document: &'a Value,
    json: &'a Value,
}

struct Documents(Vec<(String, Value)>);

/// The properties of the objects that a schema allows. What has no single type is text.
pub(crate) fn columns(source: &Source) -> Result<Vec<Column>> {
    let parse = |text: &str| {
        serde_json::from_str::<Value>(text)
            .map_err(|error| Error::config(format!("the JSON schema is not valid: {error}")))
    };
    let references = source.references.iter().map(|(name, text)| Ok((name.clone(), parse(text)?)));
    let (documents, root) = (Documents(references.collect::<Result<_>>()?), parse(&source.text)?);
    match documents.column_type(Node { document: &root, json: &root }, &mut Derivable::new())? {
        ColumnType::Row(columns) => Ok(columns),
        _ => Ok(Vec::new()),
    }
}

impl Documents {
    /// Gathers the schemas that `node` stands for, other than null's.
    fn flatten<'a>(&'a self, node: Node<'a>, hops: usize, found: &mut Vec<Node<'a>>) {
        if found.iter().any(|known| std::ptr::eq(known.json, node.json)) || hops == MAX_HOPS {
            return;
        }
        found.push(node);
        if let Some(target) = node.json["$ref"].as_str().and_then(|reference| self.resolve(node, reference)) {
            self.flatten(target, hops + 1, found);
        }
        for json in ["oneOf", "anyOf", "allOf"].iter().filter_map(|keyword| node.json[keyword].as_array()).flatten() {
            self.flatten(Node { json, ..node }, hops + 1, found);
        }
    }

    fn resolve<'a>(&'a self, from: Node<'a>, reference: &str) -> Option<Node<'a>> {
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let is_named =
            |(own, json): &&(String, Value)| own == name || json["$id"] == name || own.ends_with(&format!("/{name}"));
        let document = if name.is_empty() { from.document } else { &self.0.iter().find(is_named)?.1 };
        Some(Node { document, json: document.pointer(pointer)? })
    }

    fn column_type(&self, node: Node<'_>, within: &mut Derivable<*const Value>) -> Result<ColumnType> {
        let mut nodes = Vec::new();
        self.flatten(node, 0, &mut nodes);
        nodes.retain(|node| !type_names(node.json).is_empty());
        let mut names: Vec<_> = nodes.iter().flat_map(|node| type_names(node.json)).collect();
        names.sort_unstable();
        names.dedup();
        let Some(first) = nodes.first().copied() else { return Ok(ColumnType::String) };
        let part = |keyword: &str| Node { json: &first.json[keyword], ..first };
        Ok(match (&names[..], first.json["format"].as_str().filter(|_| nodes.len() == 1)) {
            (["boolean"], _) => ColumnType::Boolean,
            (["integer"], _) => ColumnType::Bigint,
            (["number"] | ["integer", "number"], _) => ColumnType::Double,
            (["string"], Some("date")) => ColumnType::Date,
            (["string"], Some("date-time")) => ColumnType::TimestampTz,
            (["array"], _) if nodes.len() == 1 => within
                .nest(first.json, |within| Ok(ColumnType::Array(self.column_type(part("items"), within)?.into())))?,
            (["object"], _) => within.nest(first.json, |within| match self.properties(&nodes, within)? {
                columns if columns.is_empty() && part("additionalProperties").json.is_object() => {
                    let value = self.column_type(part("additionalProperties"), within)?;
                    Ok(ColumnType::Map { key: ColumnType::String.into(), value: value.into() })
                }
                columns => Ok(ColumnType::Row(columns)),
            })?,
            _ => ColumnType::String,
        })
    }

    fn properties(&self, objects: &[Node<'_>], within: &mut Derivable<*const Value>) -> Result<Vec<Column>> {
        let (mut columns, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for object in objects {
            for (name, json) in object.json["properties"].as_object().into_iter().flatten() {
                if seen.insert(name) {
                    let mut column = Column::new(name, self.column_type(Node { json, ..*object }, within)?);
                    column.comment = json["description"].as_str().map(str::to_owned);
                    columns.push(column);
                }
            }
        }
        Ok(columns)
    }
}

fn type_names(schema: &Value) -> Vec<&str> {
    let names = match &schema["type"] {
        Value::Array(names) => &names[..],
        Value::Null if schema["properties"].is_object() => return vec!["object"],
        name => std::slice::from_ref(name),
    };
    names.iter().filter_map(Value::as_str).filter(|name| *name != "null").collect()
}

/// The schema of what is written for these columns. It is closed, as a registry requires of one that may gain fields.
pub(crate) fn derive(columns: &[Column], style: Style) -> Source {
    let mut schema = describe(&ColumnType::Row(columns.to_vec()), style);
    (schema["type"], schema["$schema"]) = (json!("object"), json!("http://json-schema.org/draft-07/schema#"));
    Source::new(Language::Json, schema.to_string())
}

fn describe(kind: &ColumnType, style: Style) -> Value {
    use ColumnType::{Bigint, Int, Smallint, Time, Timestamp, TimestampTz, Tinyint};
    let (name, mut schema) = match kind {
        ColumnType::Boolean => ("boolean", json!({})),
        Tinyint | Smallint | Int | Bigint => ("integer", json!({})),
        Time | Timestamp | TimestampTz if style.epoch_unit.is_some() => ("integer", json!({})),
        ColumnType::Float | ColumnType::Double | ColumnType::Decimal { .. } => ("number", json!({})),
        ColumnType::Date => ("string", json!({"format": "date"})),
        TimestampTz if style.separator == b'T' => ("string", json!({"format": "date-time"})),
        ColumnType::Array(element) => ("array", json!({"items": describe(element, style)})),
        ColumnType::Map { value, .. } => ("object", json!({"additionalProperties": describe(value, style)})),
        ColumnType::Row(columns) => {
            let properties: Map<_, _> =
                columns.iter().map(|column| (column.name.clone(), describe(&column.kind, style))).collect();
            ("object", json!({"properties": properties, "additionalProperties": false}))
        }
        _ => ("string", json!({})),
    };
    schema["type"] = json!([name, "null"]);
    schema
}
