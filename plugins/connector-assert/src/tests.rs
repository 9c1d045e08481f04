use std::sync::Arc;

use frazil_core::schema::{ColumnType, DeclaredSchema};
use frazil_core::{Batch, Checkpoint, Context, Options, Result, Sink, SinkContext};
use frazil_formats::Format;
use serde_json::{Value, json};

use crate::sink::Assert;

const COLUMNS: &str = "{id = int, name = string, share = float, price = decimal(30, 2), tags = map<string, int>}";
const ROWS: [&str; 2] = [
    r#"{"id": 1, "name": "née", "share": 0.1, "price": 1234567890123456789012.50, "tags": {"a": 1, "b": 2}}"#,
    r#"{"id": 2}"#,
];

/// Runs the first `count` rows through a sink with these rules.
fn run(rules: &Value, count: usize) -> Result<()> {
    let mut schema = DeclaredSchema::default();
    let ColumnType::Row(columns) = COLUMNS.parse()? else { unreachable!() };
    (schema.columns, schema.primary_key) = (columns, vec!["id".to_owned()]);
    let table = schema.to_table("t");
    let options = Options::resolve(&crate::options(), json!({"rules": rules}).as_object().unwrap())?;
    let mut sink = Assert::new(&options, &SinkContext::new(Context::default(), "job", vec![table.clone()]))?;
    sink.open(true)?;
    for row in &ROWS[..count] {
        let rows = Format::json().decoder(&schema)?.decode(&[Some(row.as_bytes())])?.parts.remove(0).rows;
        sink.write(Batch::new(Arc::new(table.clone()), rows.columns().to_vec())?)?;
    }
    let mut end = Checkpoint::default();
    end.end_of_input = true;
    sink.prepare(end)?.attempt()
}

fn field(name: &str, rule: Value) -> Value {
    json!({"field_rules": [{"field_name": name, "field_value": [rule]}]})
}

fn bound(rule_type: &str, value: f64) -> Value {
    json!({"rule_type": rule_type, "rule_value": serde_json::from_str::<Value>(&value.to_string()).unwrap()})
}

#[test]
fn rules_that_hold_pass() {
    for (rules, count) in [
        (json!({"row_rules": [bound("MIN_ROW", 2.0), bound("MAX_ROW", 2.0)], "table-names": ["t"]}), 2),
        (field("id", bound("MIN", 1.0)), 2),
        (field("share", bound("MAX", 0.1)), 1),
        (field("name", bound("MAX_LENGTH", 3.0)), 2),
        (field("price", json!({"equals_to": "1234567890123456789012.5"})), 2),
        (field("tags", json!({"equals_to": {"b": 2, "a": 1}})), 2),
        (json!({"catalog_table_rule": {"primary_key_rule": {"primary_key_columns": ["id"]}}}), 0),
    ] {
        run(&rules, count).unwrap_or_else(|error| panic!("{rules}: {error}"));
    }
}

#[test]
fn a_breach_names_the_rule_and_the_value() {
    for (rules, count, expected) in [
        (json!({"row_rules": [bound("MIN_ROW", 1.0)]}), 0, "has 0 rows, but MIN_ROW is 1"),
        (json!({"tables_configs": [{"table_path": "t", "row_rules": [bound("MAX_ROW", 1.0)]}]}), 2, "MAX_ROW is 1"),
        (json!({"tables_configs": [{"table_path": "u", "row_rules": [bound("MAX_ROW", 1.0)]}]}), 2, "never came"),
        (json!({"table-names": ["t", "u"]}), 1, "`table-names`"),
        (field("id", bound("MAX", 1.0)), 2, "row 2 of the input: field `id` is `2`, which breaks the rule MAX 1"),
        (field("share", bound("MIN", 0.0)), 2, "is null"),
        (field("name", bound("MIN", 0.0)), 1, "needs a number"),
        (field("name", bound("MIN_LENGTH", 4.0)), 1, "MIN_LENGTH 4"),
        (field("name", json!({"rule_type": "NOT_NULL"})), 2, "NOT_NULL"),
        (field("name", json!({"rule_type": "NULL"})), 1, "`née`"),
        (field("price", json!({"equals_to": "1234567890123456789021.5"})), 1, "equals_to"),
        (field("tags", json!({"equals_to": {"b": 1, "a": 2}})), 1, "equals_to"),
        (field("nme", json!({"rule_type": "NULL"})), 0, "did you mean `name`?"),
        (json!({"field_rules": [{"field_name": "id", "field_type": "long"}]}), 0, "`id` is int, not bigint"),
        (json!({"catalog_table_rule": {"column_rule": [{"name": "id"}]}}), 0, "list of columns"),
        (json!({}), 0, "no rule"),
    ] {
        let message = run(&rules, count).unwrap_err().to_string();
        assert!(message.contains(expected), "{rules}: {message}");
    }
}
