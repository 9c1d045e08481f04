//! Bad records. A connector only reports them; the engine fails the job, skips them or dead-letters them.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::abi::wire;

/// Where a record was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The split's name.
    pub split: String,
    /// The record's offset in it.
    pub offset: i64,
}

/// A record as it arrived.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Message {
    /// The topic, file or table that held it.
    pub topic: Option<String>,
    /// The topic's partition.
    pub partition: Option<i32>,
    /// Its time in milliseconds since 1970.
    pub timestamp_ms: Option<i64>,
    /// Its key.
    #[serde(with = "wire::bytes")]
    pub key: Option<Vec<u8>>,
    /// Its bytes or, for a record that was rejected after decoding, its row as JSON.
    #[serde(with = "wire::bytes")]
    pub value: Option<Vec<u8>>,
    /// Its headers in order.
    #[serde(with = "wire::headers")]
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

/// A record that cannot go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejected {
    /// Where it was read.
    pub origin: Option<Origin>,
    /// The path of the field at fault, such as `products[2].quantity`.
    pub field: Option<String>,
    /// What is wrong, with the value.
    pub reason: String,
    /// The record itself.
    #[serde(default)]
    pub message: Message,
}

impl Rejected {
    /// A bad record whose [`Self::message`] is still empty.
    pub fn new(origin: Option<Origin>, field: Option<&str>, reason: impl Into<String>) -> Self {
        Self { origin, field: field.map(str::to_owned), reason: reason.into(), message: Message::default() }
    }
}

/// Scalars other than booleans and integers are written as text, which the JSON format reads back exactly.
pub(crate) fn row_as_json(rows: &RecordBatch, row: usize) -> Vec<u8> {
    let fields = rows.schema_ref().fields().iter().zip(rows.columns());
    Value::from_iter(fields.map(|(field, column)| (field.name(), cell(column, row)))).to_string().into_bytes()
}

fn cell(column: &dyn Array, row: usize) -> Value {
    let text = |column: &dyn Array, row| array_value_to_string(column, row).unwrap_or_else(|error| error.to_string());
    if column.is_null(row) {
        return Value::Null;
    }
    match column.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => column.as_boolean().value(row).into(),
        DataType::Binary => BASE64_STANDARD.encode(column.as_binary::<i32>().value(row)).into(),
        DataType::Struct(fields) => {
            let members = fields.iter().zip(column.as_struct().columns());
            members.map(|(field, member)| (field.name(), cell(member, row))).collect()
        }
        DataType::List(_) => {
            let elements = column.as_list::<i32>().value(row);
            (0..elements.len()).map(|index| cell(&elements, index)).collect()
        }
        DataType::Map(..) => {
            let entries = column.as_map().value(row);
            (0..entries.len()).map(|index| (text(entries.column(0), index), cell(entries.column(1), index))).collect()
        }
        kind if kind.is_integer() => text(column, row).parse().unwrap_or_default(),
        _ => text(column, row).into(),
    }
}
