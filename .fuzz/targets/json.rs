//! JSON messages, with serde_json as the judge of their syntax and values.

#![no_main]

use std::sync::LazyLock;

use frazil_core::schema::DeclaredSchema;
use frazil_formats::Format;
use frazil_fuzz::{assert_round_trip, decode, encode, format, rows_of, schema};
use serde_json::value::RawValue;
use serde_json::{Value, json};

static SCHEMA: LazyLock<DeclaredSchema> = LazyLock::new(|| {
    schema(
        "{ s = string, i = int, l = bigint, d = double, b = boolean, a = array<bigint>, m = map<string, double>,
           r = { s = string, a = array<{ l = bigint }> }, n = decimal(18, 4), t = timestamp, y = bytes }",
    )
});
/// The columns that do not write a value as they read it.
const RESPELLED: [&str; 3] = ["n", "t", "y"];
const SOUND: &[u8] = br#"{"s":"x","l":1,"a":[1,2],"m":{"k":1.5},"r":{"s":"y","a":[{"l":2}]}}"#;

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    decode(&Format::json(), &DeclaredSchema::default(), &[message]);
    frazil_formats::infer(&[message]).unwrap();

    let format = format(json!({ "case_sensitive": true }));
    let theirs = serde_json::from_slice::<Value>(message);
    let rows = match rows_of(&format, &SCHEMA, message, SOUND) {
        Ok(rows) => rows,
        Err(reason) => return assert!(theirs.is_err() || !reason.starts_with("invalid JSON"), "{reason}"),
    };
    assert_is_json(message);
    let Some(rows) = rows else { return };
    assert_round_trip(&format, &SCHEMA, &rows);
    if let Ok(Value::Object(mut theirs)) = theirs {
        theirs.retain(|name, _| !RESPELLED.contains(&name.as_str()));
        let ours = serde_json::from_slice(&encode(&format, &rows).unwrap()[0]).unwrap();
        assert_same(&ours, &Value::Object(theirs));
    }
});

/// Beyond JSON, we take a byte order mark, an empty message, and control characters in strings.
fn assert_is_json(message: &[u8]) {
    let text = str::from_utf8(message).unwrap();
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace(|letter| letter < ' ', " ");
    assert!(text.trim().is_empty() || serde_json::from_str::<&RawValue>(&text).is_ok());
}

/// Compares wherever the message had the column's own type.
fn assert_same(ours: &Value, theirs: &Value) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            ours.iter().for_each(|(name, ours)| theirs.get(name).into_iter().for_each(|it| assert_same(ours, it)));
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            assert_eq!(ours.len(), theirs.len());
            ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_same(ours, theirs));
        }
        (Value::Number(ours), Value::Number(theirs)) if ours.is_f64() || theirs.is_f64() => {
            assert_eq!(ours.as_f64(), theirs.as_f64());
        }
        (Value::Number(_), Value::Number(_))
        | (Value::String(_), Value::String(_))
        | (Value::Bool(_), Value::Bool(_))
        | (_, Value::Null) => assert_eq!(ours, theirs),
        _ => {}
    }
}
