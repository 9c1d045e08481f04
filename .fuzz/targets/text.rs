//! The text and CSV formats, and the dates, times and numbers in their cells. The first byte picks the dialect.

#![no_main]

use std::sync::LazyLock;

use frazil_core::schema::DeclaredSchema;
use frazil_formats::Format;
use frazil_fuzz::{assert_round_trip, format, rows_of, schema};
use serde_json::json;

static SCHEMA: LazyLock<DeclaredSchema> = LazyLock::new(|| {
    schema(
        "{ text = string, at = timestamp, amount = decimal(20, 4), day = date, clock = time, zoned = timestamp_tz,
           ratio = double, count = bigint, flag = boolean, blob = bytes, sizes = array<int>,
           pair = { a = float, b = int } }",
    )
});
static DIALECTS: LazyLock<[Format; 6]> = LazyLock::new(|| {
    [
        json!({ "format": "text" }),
        json!({ "format": "text", "field_delimiter": "||", "null_literal": "NULL" }),
        json!({ "format": "csv" }),
        json!({ "format": "csv", "trim_spaces": true, "allow_comments": true, "field_delimiter": "\t" }),
        json!({ "format": "csv", "escape_character": "\\", "null_literal": "\\N" }),
        json!({ "format": "csv", "escape_character": "\\", "quote_character": "", "allow_comments": true }),
    ]
    .map(format)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, message @ ..] = input else { return };
    // Text cannot quote a first value that begins with a byte order mark.
    if message.starts_with("\u{feff}\u{feff}".as_bytes()) {
        return;
    }
    let format = &DIALECTS[usize::from(*choice) % DIALECTS.len()];
    if let Ok(Some(rows)) = rows_of(format, &SCHEMA, message, b"sound") {
        assert_round_trip(format, &SCHEMA, &rows);
    }
});
