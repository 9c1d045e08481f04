//! Splitting rows into tables by a column's value.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use frazil_core::{Batch, Result, Table};

use super::decode::Faults;

const MAX_NAME_LENGTH: usize = 128;

/// A batch for each table, without the rows of bad records. A record whose value cannot name a table is one.
pub fn split(batch: &Batch, column: &str, message_of_row: &[u32], faults: &mut Faults) -> Result<Vec<Batch>> {
    // An inferred schema lacks the column until a record has it.
    let absent = || Ok(new_null_array(&DataType::Utf8, batch.len()));
    let names = batch.rows().column_by_name(column).map_or_else(absent, |names| cast(names, &DataType::Utf8))?;
    let rows = || names.as_string::<i32>().iter().zip(message_of_row);
    for (name, message) in rows().filter(|(name, _)| !name.is_some_and(is_table_name)) {
        let shown = name.map_or("null".to_owned(), |name| {
            format!("{:?}", name.chars().take(MAX_NAME_LENGTH + 1).collect::<String>())
        });
        let rule = format!("a name has 1 to {MAX_NAME_LENGTH} letters, digits, `_` or `-`");
        faults.add(*message, Some(column), format!("{shown} cannot name a table: {rule}"));
    }
    let mut rows_by_name = BTreeMap::<_, Vec<u32>>::new();
    for (row, (name, _)) in rows().enumerate().filter(|(_, (_, message))| !faults.has(**message)) {
        rows_by_name.entry(name.unwrap_or_default()).or_default().push(row as u32);
    }
    let table_of = |(name, rows): (&str, Vec<u32>)| {
        let (mut table, rows) = (Table::clone(batch.table()), batch.take(&UInt32Array::from(rows))?);
        name.clone_into(&mut table.name.table);
        rows.with_columns(Arc::new(table), rows.rows().columns().to_vec())
    };
    rows_by_name.into_iter().map(table_of).collect()
}

/// With no dot or slash, a name cannot leave its namespace or folder.
fn is_table_name(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
