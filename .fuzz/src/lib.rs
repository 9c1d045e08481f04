//! What the targets share.

use std::path::Path;

use frazil_core::arrow::array::RecordBatch;
use frazil_core::schema::{ColumnType, DeclaredSchema};
use frazil_core::{Batch, Options, Table, TableName};
use frazil_formats::{Decoded, Format};
use frazil_jobs::{Access, Variables};
use serde_json::Value;

/// Reads a job that may reach nothing beyond its text. The name gives its language.
pub fn read_job(text: &str, name: &str) {
    let mut variables = Variables::default();
    variables.add("topic=orders,columns=[id,name],quote=it's").unwrap();
    if let Err(error) = frazil_jobs::parse(text, Path::new(name), &variables, Access::TextOnly) {
        assert!(!error.message().is_empty());
    }
}

/// The columns of a row type, such as `{ id = int }`.
pub fn schema(row: &str) -> DeclaredSchema {
    let Ok(ColumnType::Row(columns)) = row.parse() else { panic!("{row} is not a row") };
    let mut schema = DeclaredSchema::default();
    schema.columns = columns;
    schema
}

pub fn format(options: Value) -> Format {
    Format::from_options(&Options::resolve(&Format::read_options(), options.as_object().unwrap()).unwrap()).unwrap()
}

/// Decodes, and has Arrow check every array.
pub fn decode(format: &Format, schema: &DeclaredSchema, messages: &[&[u8]]) -> Decoded {
    let messages: Vec<_> = messages.iter().copied().map(Some).collect();
    let decoded = format.decoder(schema).unwrap().decode(&messages).unwrap();
    for column in decoded.parts.iter().flat_map(|part| part.rows.columns()) {
        column.to_data().validate_full().unwrap();
    }
    decoded
}

/// The rows of a message, or why it has none.
///
/// It is decoded twice, around a sound message: neither what the decoder learns from it nor its rollback may show.
pub fn rows_of(
    format: &Format,
    schema: &DeclaredSchema,
    message: &[u8],
    sound: &[u8],
) -> Result<Option<RecordBatch>, String> {
    let decoded = decode(format, schema, &[message, sound, message]);
    let rows = &decoded.parts[0].rows;
    let count = rows.num_rows() / 2;
    assert_eq!(rows.slice(count, 1), decode(format, schema, &[sound]).parts[0].rows);
    assert_eq!(rows.slice(0, count), rows.slice(count + 1, count));
    match &decoded.rejected[..] {
        [] => Ok((count > 0).then(|| rows.slice(0, count))),
        [first, second] if first.reason == second.reason && count == 0 => Err(first.reason.clone()),
        rejected => panic!("the same message met two fates: {rejected:?}"),
    }
}

/// The rows as messages, unless the format cannot hold one of them.
pub fn encode(format: &Format, rows: &RecordBatch) -> Option<Vec<Vec<u8>>> {
    let table = Table::new(TableName::new("fuzzed"), rows.schema());
    let batch = Batch::new(table.into(), rows.columns().to_vec()).unwrap();
    let encoded = format.encoder(batch.table()).unwrap().encode(&batch).unwrap();
    encoded.messages().map(|message| message.map(<[u8]>::to_vec)).collect()
}

/// What the format writes of these rows, it reads back as the same rows.
pub fn assert_round_trip(format: &Format, schema: &DeclaredSchema, rows: &RecordBatch) {
    let Some(messages) = encode(format, rows) else { return };
    let decoded = decode(format, schema, &messages.iter().map(Vec::as_slice).collect::<Vec<_>>());
    assert_eq!(decoded.rejected, []);
    // As JSON, since a NaN is written without its sign.
    assert_eq!(encode(&Format::json(), &decoded.parts[0].rows), encode(&Format::json(), rows));
}
