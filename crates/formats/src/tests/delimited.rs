//! Text, CSV and raw.

use frazil_core::schema::ColumnType::{Bigint, Boolean, Bytes, Double, Int, Smallint, String as Text, Timestamp};
use serde_json::json;

use super::random::{ANYTHING, Limits};
use super::*;

#[test]
fn text_splits_at_each_levels_separator() {
    let text = format(json!({"format": "text", "field_delimiter": "||"}));
    let schema = schema(&[("id", Int), ("tags", array(Text)), ("sizes", map(Text, Int)), ("at", Timestamp)]);
    let message = "1||a\x02b||s\x031\x02m\x032||2026-03-08 02:30:00.25";
    let row = r#"{"id":1,"tags":["a","b"],"sizes":{"s":1,"m":2},"at":"2026-03-08T02:30:00.25"}"#;
    assert_eq!(
        read(&text, &schema, &[message, "\u{feff}2", "3||||||||extra", "", "x"]),
        [
            row,
            r#"{"id":2,"tags":null,"sizes":null,"at":null}"#,
            r#"{"id":3,"tags":null,"sizes":null,"at":null}"#,
            "4 id: \"x\" is not a valid int",
        ]
    );
    assert_eq!(text.skipped_fields(), [("#5".to_owned(), 1)].into());
    assert_eq!(write(&text, &schema, &[row]), [message.as_bytes().escape_ascii().to_string()]);
}

#[test]
fn text_refuses_to_write_what_a_reader_would_split() {
    let text = format(json!({"format": "text", "field_delimiter": "||"}));
    let written =
        write(&text, &schema(&[("a", Text), ("b", Text)]), &[r#"{"b":"x||y"}"#, r#"{"a":"x|"}"#, r#"{"a":"x|y"}"#]);
    let refusal = |start| format!("{start} holds the delimiter `||`, and cannot be quoted");
    assert_eq!(written, ["x|y||".to_owned(), refusal("0 b: \"x||y\""), refusal("1 a: \"x|\"")]);
}

#[test]
fn csv_tells_null_from_empty_and_reads_each_line() {
    let (csv, schema) = (format(json!({"format": "csv"})), schema(&[("a", Text), ("n", Int), ("list", array(Int))]));
    assert_eq!(
        read(
            &csv,
            &schema,
            &["\u{feff}\"x,\"\"y\"\"\n\",1,2;3\r\n\r\n\"\",\"\",\"\",\r\n,,", "\"open", "\"a\"b", "a,1,2,more"]
        ),
        [
            r#"{"a":"x,\"y\"\n","n":1,"list":[2,3]}"#,
            r#"{"a":"","n":null,"list":[]}"#,
            r#"{"a":null,"n":null,"list":null}"#,
            "1 a: a quote is not closed",
            "2 a: `b` follows a closing quote",
            "3: the line has more cells than the 3 columns: \"more\"",
        ]
    );
}

#[test]
fn csv_options_apply() {
    let options = json!({
        "format": "csv", "field_delimiter": "\\t", "quote_character": "'", "escape_character": "\\",
        "null_literal": "\\N", "array_element_delimiter": "|", "allow_comments": true, "trim_spaces": true,
    });
    let schema = schema(&[("a", Text), ("b", Text), ("c", array(Int))]);
    assert_eq!(
        read(&format(options), &schema, &["# note\n ' it\\'s ' \t\\N\t 1 | 2 \n\t a \t\\N"]),
        [r#"{"a":" it's ","b":null,"c":[1,2]}"#, r#"{"a":"","b":"a","c":null}"#]
    );
    let error = format(json!({"format": "csv"})).decoder(&super::schema(&[("m", map(Text, Int))])).err().unwrap();
    assert_eq!(error.to_string(), "the format csv cannot hold `m`, which is map<string, int>");
}

#[test]
fn csv_keeps_a_value_that_starts_like_a_comment_or_a_byte_order_mark() {
    let schema = schema(&[("a", Text)]);
    for quote in ["\"", ""] {
        let options =
            json!({"format": "csv", "quote_character": quote, "escape_character": "\\", "allow_comments": true});
        for value in ["#1", "\u{feff}", "\u{feff}x"] {
            let rows = decode(&Format::json(), &schema, &[json!({"a": value}).to_string()]).parts.remove(0).rows;
            assert_round_trip(&format(options.clone()), &schema, &rows);
        }
    }
}

#[test]
fn random_rows_survive_text_and_csv() {
    let plain = Limits { gaps: false, alphabet: "abc \"\n\té😀", ..ANYTHING };
    assert_holds_random_tables(&format(json!({"format": "text"})), plain);
    assert_holds_random_tables(&format(json!({"format": "csv"})), Limits { depth: 0, ..ANYTHING });
    let escaping = format(json!({"format": "csv", "escape_character": "\\", "null_literal": "\\N"}));
    assert_holds_random_tables(&escaping, Limits { depth: 0, ..ANYTHING });
    assert_holds_random_tables(&format(json!({"format": "csv"})), Limits { depth: 1, maps: false, ..plain });
}

#[test]
fn raw_holds_one_value() {
    let little = format(json!({"format": "raw", "endianness": "little-endian"}));
    let one = |kind| schema(&[("v", kind)]);
    assert_eq!(read(&Format::raw(), &one(Smallint), &[b"\xff\xfe"]), [r#"{"v":-2}"#]);
    assert_eq!(read(&little, &one(Smallint), &[b"\xff\xfe"]), [r#"{"v":-257}"#]);
    assert_eq!(read(&little, &one(Bigint), &[b"1"]), ["0 v: the message has 1 bytes, but a bigint has 8"]);
    let not_text = "0 v: b\"\\xff\" is not UTF-8 text; declare the column as bytes";
    assert_eq!(read(&Format::raw(), &one(Text), &[b"\xff"]), [not_text]);
    for (kind, value) in [(Boolean, "true"), (Int, "-7"), (Double, "0.1"), (Bytes, "\"AP8=\""), (Text, "\"\"")] {
        let schema = one(kind);
        let rows = decode(&Format::json(), &schema, &[format!("{{\"v\":{value}}}")]).parts.remove(0).rows;
        assert_round_trip(&Format::raw(), &schema, &rows);
        assert_round_trip(&little, &schema, &rows);
    }
    let null = batch(&Format::raw().decoder(&one(Int)).unwrap().decode(&[None]).unwrap().parts[0].rows);
    assert_eq!(
        Format::raw().encoder(null.table()).unwrap().encode(&null).unwrap().messages().collect::<Vec<_>>(),
        [None]
    );
}

#[test]
fn with_no_schema_a_message_is_one_string() {
    let nothing = DeclaredSchema::default();
    for name in ["json", "text", "raw", "canal_json"] {
        let format = format(json!({"format": name}));
        assert_eq!(described(&format.schema(&nothing).unwrap().columns), ["content string"]);
        assert_eq!(read(&format, &nothing, &["a,b"]), [r#"{"content":"a,b"}"#]);
    }
}

/// Each cell's value as JSON, or the reason why it is bad.
fn cells(mut options: serde_json::Value, kind: frazil_core::schema::ColumnType, cells: &[&str]) -> Vec<String> {
    (options["format"], options["field_delimiter"]) = ("csv".into(), ";".into());
    let (csv, schema) = (format(options), schema(&[("v", kind)]));
    let value = |cell| read(&csv, &schema, &[cell])[0].split_once(':').unwrap().1.trim_matches([' ', '}']).to_owned();
    cells.iter().map(value).collect()
}

#[test]
fn numbers_are_read_with_the_decimal_separator_that_is_named() {
    let numbers =
        |separator: &str, given: &[&str]| cells(json!({"decimal_separator": separator}), decimal(12, 3), given);
    assert_eq!(
        numbers("comma", &["12,5", "1.234", "−1\u{202f}234\u{202f}567,25", "+7", "1,5E3"]),
        ["12.5", "1234", "-1234567.25", "7", "1500"]
    );
    assert_eq!(numbers("point", &["1,234.5", "1.234", "1'000", ".5"]), ["1234.5", "1.234", "1000", "0.5"]);
    for (separator, other) in [(",", "12.5"), (",", "0.125"), (",", "1234.567"), (".", "12,5"), (".", "1,23,456")] {
        let refusal = format!("\"{other}\" is not a number whose decimal separator is `{separator}`");
        assert_eq!(numbers(if separator == "," { "comma" } else { "point" }, &[other]), [refusal]);
    }
    let unset = cells(json!({}), Int, &["1,234", "1 234", "1.5", "n/a"]);
    let advised: Vec<_> = unset.iter().map(|reason| reason.contains("set `decimal_separator`")).collect();
    assert_eq!(advised, [true, true, false, false], "{unset:?}");
}

#[test]
fn dates_that_end_in_their_year_are_read_in_the_order_that_is_named() {
    let given = ["03.01.2026 08:15", "3/1/2026", "2026-01-03"];
    let [january, march] = ["\"2026-01-03T", "\"2026-03-01T"];
    assert_eq!(
        cells(json!({"date_order": "dmy"}), Timestamp, &given),
        [format!("{january}08:15:00\""), format!("{january}00:00:00\""), format!("{january}00:00:00\"")]
    );
    assert_eq!(
        cells(json!({"date_order": "mdy"}), Timestamp, &given),
        [format!("{march}08:15:00\""), format!("{march}00:00:00\""), format!("{january}00:00:00\"")]
    );
    assert!(cells(json!({"date_order": "mdy"}), Timestamp, &["31/01/2026"])[0].ends_with("written \"31/01/2026\""));
    assert!(cells(json!({}), Timestamp, &given)[0].ends_with("set `date_order` to dmy or mdy to read it"));
}

#[test]
fn a_spreadsheets_count_of_days_does_not_pass_for_seconds() {
    for reason in cells(json!({}), Timestamp, &["46025", "46025.34375"]) {
        assert!(reason.contains("may be a spreadsheet's count of days"), "{reason}");
    }
    assert_eq!(cells(json!({"epoch_unit": "seconds"}), Timestamp, &["46025"]), ["\"1970-01-01T12:47:05\""]);
}
