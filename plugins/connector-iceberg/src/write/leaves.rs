//! The scalar columns inside nested ones, in the order in which Parquet stores them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

pub fn leaves(columns: &[ArrayRef]) -> Vec<ArrayRef> {
    let within = |values: &ArrayRef, offsets: &[i32]| {
        values.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    };
    let of_column = |column: &ArrayRef| match column.data_type() {
        DataType::Struct(_) => leaves(column.as_struct().columns()),
        DataType::List(_) => {
            leaves(&[within(column.as_list::<i32>().values(), column.as_list::<i32>().value_offsets())])
        }
        DataType::Map(..) => {
            let maps = column.as_map();
            leaves(&[within(maps.keys(), maps.value_offsets()), within(maps.values(), maps.value_offsets())])
        }
        _ => vec![column.clone()],
    };
    columns.iter().flat_map(of_column).collect()
}
