//! Values as Flink shows them, and as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use frazil_core::Result;
use frazil_core::arrow::array::{Array, AsArray};
use frazil_core::arrow::datatypes::DataType;
use frazil_core::arrow::util::display::array_value_to_string;
use serde_json::Value;

fn is_null(column: &dyn Array, row: usize) -> bool {
    column.data_type().is_null() || column.is_null(row)
}

fn bytes(column: &dyn Array, row: usize) -> Option<&[u8]> {
    match column.data_type() {
        DataType::Binary => Some(column.as_binary::<i32>().value(row)),
        DataType::LargeBinary => Some(column.as_binary::<i64>().value(row)),
        DataType::BinaryView => Some(column.as_binary_view().value(row)),
        DataType::FixedSizeBinary(_) => Some(column.as_fixed_size_binary().value(row)),
        _ => None,
    }
}

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> Result<String>) -> Result<String> {
    Ok((0..count).map(item).collect::<Result<Vec<_>>>()?.join(separator))
}

/// A value as Flink's client shows it, or `None` for NULL.
pub fn text_cell(column: &dyn Array, row: usize) -> Result<Option<String>> {
    let inner = |column: &dyn Array, row| Ok(text_cell(column, row)?.unwrap_or_else(|| "NULL".to_owned()));
    if is_null(column, row) {
        return Ok(None);
    }
    if let Some(bytes) = bytes(column, row) {
        return Ok(Some(format!("x'{}'", joined(bytes.len(), "", |index| Ok(format!("{:02x}", bytes[index])))?)));
    }
    Ok(Some(match column.data_type() {
        DataType::Boolean => if column.as_boolean().value(row) { "TRUE" } else { "FALSE" }.to_owned(),
        DataType::Timestamp(..) => array_value_to_string(column, row)?.replace('T', " ").replace('Z', ""),
        DataType::List(_) => {
            let elements = column.as_list::<i32>().value(row);
            format!("[{}]", joined(elements.len(), ", ", |index| inner(&elements, index))?)
        }
        DataType::Map(..) => {
            let entries = column.as_map().value(row);
            let entry =
                |index| Ok(format!("{}={}", inner(entries.column(0), index)?, inner(entries.column(1), index)?));
            format!("{{{}}}", joined(entries.len(), ", ", entry)?)
        }
        DataType::Struct(fields) => {
            format!("({})", joined(fields.len(), ", ", |index| inner(column.as_struct().column(index), row))?)
        }
        _ => array_value_to_string(column, row)?,
    }))
}

/// A value as JSON text. Numbers keep every digit, times are ISO 8601, and bytes are base64.
pub fn json_cell(column: &dyn Array, row: usize) -> Result<String> {
    let quoted = |text: &str| Value::from(text).to_string();
    if is_null(column, row) {
        return Ok("null".to_owned());
    }
    if let Some(bytes) = bytes(column, row) {
        return Ok(quoted(&BASE64_STANDARD.encode(bytes)));
    }
    Ok(match column.data_type() {
        DataType::List(_) => {
            let elements = column.as_list::<i32>().value(row);
            format!("[{}]", joined(elements.len(), ",", |index| json_cell(&elements, index))?)
        }
        DataType::Map(..) => {
            let entries = column.as_map().value(row);
            let key = |index| array_value_to_string(entries.column(0), index).map(|key| quoted(&key));
            let entry = |index| Ok(format!("{}:{}", key(index)?, json_cell(entries.column(1), index)?));
            format!("{{{}}}", joined(entries.len(), ",", entry)?)
        }
        DataType::Struct(fields) => {
            let value = |index| json_cell(column.as_struct().column(index), row);
            let member = |index: usize| Ok(format!("{}:{}", quoted(fields[index].name()), value(index)?));
            format!("{{{}}}", joined(fields.len(), ",", member)?)
        }
        kind => match array_value_to_string(column, row)? {
            text if kind.is_floating() && text.ends_with("inf") => quoted(&text.replace("inf", "Infinity")),
            text if *kind == DataType::Boolean || (kind.is_numeric() && text != "NaN") => text,
            text => quoted(&text),
        },
    })
}
