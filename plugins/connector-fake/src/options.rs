//! The options.

use frazil_core::options::OptionKind;
use frazil_core::{OptionSpec, RowKind};

pub const TABLES: &str = "tables_configs";
pub const SCHEMA: &str = "schema";
pub const ROWS: &str = "rows";
pub const AUTO_INCREMENT: &str = "auto.increment.enabled";
pub const COLUMNS: &str = "columns";
pub const RATE: &str = "rows_per_second";
pub const SEQUENCE: &str = "sequence.start";
pub const MAX_PAST: &str = "timestamp.max-past";
pub const NULL_RATE: &str = "null.rate";

const LARGEST_SIZE: i64 = 1 << 20;
const INTEGER_TYPES: [(&str, i64); 4] =
    [("tinyint", i8::MAX as i64), ("smallint", i16::MAX as i64), ("int", i32::MAX as i64), ("bigint", i64::MAX)];
const FLOAT_TYPES: [(&str, f64); 2] = [("float", f32::MAX as f64), ("double", f64::MAX)];

pub fn all() -> Vec<OptionSpec> {
    let description = "Several tables in place of one. Each entry takes the other options, and inherits none.";
    let mut options = of_table();
    options.push(OptionSpec::new(TABLES, OptionKind::Blocks { options: of_table() }, description));
    options
}

pub fn of_table() -> Vec<OptionSpec> {
    let row = vec![
        OptionSpec::choice("kind", &RowKind::ALL.map(RowKind::name), "What the row does.").default("INSERT"),
        OptionSpec::new("fields", OptionKind::Json, "Its values: a list in column order, or an object.").required(),
    ];
    let mut column = vec![
        OptionSpec::text("name", "The column.").required(),
        OptionSpec::integer(SEQUENCE, i64::MIN..=i64::MAX, "Count up from this number."),
        OptionSpec::integer(MAX_PAST, 0..=1 << 46, "A timestamp is now, less up to so many milliseconds."),
        OptionSpec::new(NULL_RATE, OptionKind::Number, "The share of values that are null.").default(0),
    ];
    column.extend(of_values());
    let columns = "Rules for single columns, which inherit none. A decimal goes by `double.min` and `double.max`.";
    let mut options = vec![
        OptionSpec::new(SCHEMA, OptionKind::Schema, "The columns."),
        OptionSpec::new(ROWS, OptionKind::Blocks { options: row }, "The rows to emit in place of random ones."),
        OptionSpec::integer("row.num", 0..=i64::MAX, "How many random rows to make, times `parallelism`.").default(5),
        OptionSpec::integer("split.num", 1..=LARGEST_SIZE, "How many bursts the rows come in. Each repeats `rows`.")
            .default(1),
        OptionSpec::integer("split.read-interval", 0..=86_400_000, "Milliseconds between bursts.").default(1),
        OptionSpec::integer("seed", i64::MIN..=i64::MAX, "Makes every run give the same random values."),
        OptionSpec::boolean(AUTO_INCREMENT, false, "Whether the primary key's integer columns count up."),
        OptionSpec::integer("auto.increment.start", i64::MIN..=i64::MAX, "The first value of that count.").default(1),
        OptionSpec::integer(RATE, 1..=i64::MAX, "The most random rows in a second, in place of the `split` options."),
        OptionSpec::new(COLUMNS, OptionKind::Blocks { options: column }, columns),
    ];
    options.extend(of_values());
    options
}

fn of_values() -> Vec<OptionSpec> {
    let size = |name, description| OptionSpec::integer(name, 0..=LARGEST_SIZE, description).default(5);
    let mut options = vec![
        size("map.size", "The most entries in a map."),
        size("array.size", "The elements in an array."),
        size("bytes.length", "The length of a `bytes` value."),
        size("string.length", "The length of a string."),
    ];
    options.extend(template("string"));
    let bound = |name: &str, end: &str, kind| {
        let which = if end == "min" { "least" } else { "greatest" };
        OptionSpec::new(&format!("{name}.{end}"), kind, &format!("The {which} random `{name}`."))
    };
    for (name, max) in INTEGER_TYPES {
        let kind = OptionKind::Integer { min: -max - 1, max };
        options.extend([bound(name, "min", kind.clone()).default(0), bound(name, "max", kind).default(max)]);
        options.extend(template(name));
    }
    for (name, max) in FLOAT_TYPES {
        options.push(bound(name, "min", OptionKind::Number).default(0));
        options.push(bound(name, "max", OptionKind::Number).default(max));
        options.extend(template(name));
    }
    for (whole, parts) in [("date", ["year", "month", "day"]), ("time", ["hour", "minute", "second"])] {
        let list = |part| OptionSpec::list(&format!("{whole}.{part}.template"), &format!("The {part}s to pick from."));
        options.extend(parts.map(list));
    }
    options
}

fn template(name: &str) -> [OptionSpec; 2] {
    let mode = format!("Whether a `{name}` is random or picked from the template; by default the latter if it is set.");
    [
        OptionSpec::choice(&format!("{name}.fake.mode"), &["range", "template"], &mode),
        OptionSpec::list(&format!("{name}.template"), &format!("The `{name}` values to pick from.")),
    ]
}
