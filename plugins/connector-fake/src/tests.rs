use std::time::Duration;

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int32Type;
use arrow::util::display::array_value_to_string;
use frazil_core::schema::{Column, ColumnType};
use frazil_core::{Batch, Context, Flow, Mode, Options, Result, RowKind, Source};
use serde_json::{Value, json};

use crate::source::FakeSource;

/// `columns` is a row type whose first column is the key.
fn open(columns: &str, mut options: Value, mode: Mode) -> Result<FakeSource> {
    let ColumnType::Row(columns): ColumnType = columns.parse()? else { unreachable!() };
    let key: Vec<_> = columns.iter().take(1).map(|Column { name, .. }| name).collect();
    options["schema"] = json!({"columns": columns, "primary_key": key});
    let mut context = Context::default();
    context.mode = mode;
    FakeSource::new(&Options::resolve(&crate::options::all(), options.as_object().unwrap())?, &context)
}

fn read(columns: &str, options: Value) -> Vec<Batch> {
    let mut source = open(columns, options, Mode::Batch).unwrap();
    let chunks = std::iter::repeat_with(|| source.poll(Duration::from_secs(1)).unwrap());
    chunks.take_while(|chunk| chunk.flow == Flow::Open).flat_map(|chunk| chunk.batches).collect()
}

fn row(batch: &Batch, row: usize) -> Vec<String> {
    batch.rows().columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect()
}

#[test]
fn every_type_is_made_up_and_a_seed_repeats_it() {
    let columns =
        "{a = tinyint, b = smallint, c = int, d = bigint, e = float, f = double, g = decimal(38, 10), h = bytes,
        i = date, j = time, k = timestamp, l = timestamp_tz, m = null, n = [{o = string}], p = map<boolean, [int]>}";
    let batches = read(columns, json!({"seed": 7, "row.num": 50}));
    assert_eq!(batches[0].rows(), read(columns, json!({"seed": 7, "row.num": 50}))[0].rows());
    assert!(batches[0].rows().columns().iter().all(|column| column.null_count() == 0 && column.len() == 50));
    assert!(batches[0].rows()["p"].as_map().offsets().lengths().all(|entries| (1..=2).contains(&entries)));
}

#[test]
fn ranges_and_templates_bound_the_values() {
    let options = json!({"int.min": -3, "int.max": -3, "double.template": [1.5], "string.template": ["x"],
        "date.year.template": [2023], "date.month.template": [2], "date.day.template": [31], "time.hour.template": [4],
        "time.minute.template": [5], "time.second.template": [6], "array.size": 2});
    let batches = read("{a = int, b = double, c = [string], d = timestamp}", options);
    assert_eq!(row(&batches[0], 4), ["-3", "1.5", "[x, x]", "2023-02-28T04:05:06"]);
}

#[test]
fn keys_count_up_across_bursts() {
    let batches = read("{id = int}", json!({"row.num": 7, "split.num": 3, "auto.increment.enabled": true}));
    let ids = batches.iter().map(|batch| batch.rows()["id"].as_primitive::<Int32Type>().values().to_vec());
    assert_eq!(ids.collect::<Vec<_>>(), [vec![1, 2, 3], vec![4, 5, 6], vec![7]]);
}

#[test]
fn listed_rows_keep_their_kinds_and_digits() {
    let rows = json!([{"fields": ["1.10", [2], "CURRENT_DATE"]}, {"kind": "DELETE", "fields": {"a": 3}}]);
    let batches = read("{a = decimal(4, 2), r = {x = int}, d = date}", json!({"rows": rows, "split.num": 2}));
    assert_eq!(row(&batches[1], 0)[..2], ["1.10", "{x: 2}"]);
    assert!(batches[0].table().changelog && batches[0].rows()["d"].is_valid(0));
    assert_eq!(batches[0].kinds().collect::<Vec<_>>(), [RowKind::Insert, RowKind::Delete]);
}

#[test]
fn the_job_gives_the_tables_name_and_multiplies_its_rows() {
    let mut context = Context::default();
    (context.output, context.parallelism) = (Some("orders".to_owned()), 3);
    for (mut options, rows) in [(json!({"row.num": 2}), 6), (json!({"rows": [{"fields": [1]}]}), 3)] {
        options["schema"] = json!({"columns": [Column::new("a", ColumnType::Int)]});
        let options = Options::resolve(&crate::options::all(), options.as_object().unwrap()).unwrap();
        let mut source = FakeSource::new(&options, &context).unwrap();
        let chunk = source.poll(Duration::ZERO).unwrap();
        assert_eq!(chunk.batches[0].table().name.table, "orders");
        assert_eq!(chunk.batches[0].len() as u64 + chunk.lag.unwrap(), rows);
    }
}

#[test]
fn a_stream_idles_after_its_rows() {
    let mut source = open("{a = int}", json!({}), Mode::Streaming).unwrap();
    let chunks = [(); 2].map(|()| source.poll(Duration::ZERO).unwrap());
    assert_eq!(chunks.map(|chunk| (chunk.batches.len(), chunk.flow)), [(1, Flow::Open), (0, Flow::Open)]);
}

#[test]
fn what_cannot_be_made_is_refused() {
    for (columns, options, expected) in [
        ("{a = int}", json!({"int.min": 2, "int.max": 1}), "is above"),
        ("{a = tinyint}", json!({"tinyint.template": [300]}), "cannot hold `300`"),
        ("{a = string}", json!({"string.fake.mode": "template"}), "needs `string.template`"),
        ("{a = [[[string]]]}", json!({"array.size": 1000}), "larger than 16 MiB"),
        ("{a = int}", json!({"auto.increment.enabled": true, "auto.increment.start": i32::MAX}), "cannot count"),
        ("{a = int}", json!({"rows": [{"fields": [1]}, {"fields": [1.5]}]}), "entry 2 of `rows`: field `a`"),
        ("{a = int}", json!({"rows": [{"fields": [1, 2]}]}), "2 values for 1 columns"),
    ] {
        let message = open(columns, options, Mode::Batch).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
