//! Seeded schemas, rows and damage. The rows are built with Arrow alone.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int8Array,
    Int16Array, Int32Array, Int64Array, ListArray, MapArray, NullArray, RecordBatch, StringArray, StructArray,
    Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use fastrand::Rng;
use frazil_core::schema::{Column, ColumnType, DeclaredSchema};

/// What a format can hold.
#[derive(Clone, Copy)]
pub struct Limits {
    pub depth: usize,
    pub maps: bool,
    /// Nulls and empty values inside arrays, maps and rows, and empty strings and containers anywhere.
    pub gaps: bool,
    pub alphabet: &'static str,
}

pub const ANYTHING: Limits = Limits { depth: 3, maps: true, gaps: true, alphabet: "abcdefgh \"\\/\n\t\0,;é年😀" };

pub fn table(seed: u64, limits: Limits) -> (DeclaredSchema, RecordBatch) {
    let random = &mut Rng::with_seed(seed);
    let schema = super::declared(columns(random, limits, limits.depth));
    let arrays = schema.columns.iter().map(|column| values(random, limits, &column.kind, 12, true)).collect();
    let rows = RecordBatch::try_new(schema.to_table("orders").schema, arrays).unwrap();
    (schema, rows)
}

fn columns(random: &mut Rng, limits: Limits, depth: usize) -> Vec<Column> {
    let column =
        |index| Column::new(format!("c{index}{}", "x".repeat(random.usize(..36))), kind(random, limits, depth));
    (0..2 + depth).map(column).collect()
}

fn kind(random: &mut Rng, limits: Limits, depth: usize) -> ColumnType {
    use ColumnType::*;
    let precision = random.u8(1..=38);
    let decimal = Decimal { precision, scale: random.u8(..=precision) as i8 };
    let scalars = [
        Boolean,
        Tinyint,
        Smallint,
        Int,
        Bigint,
        Float,
        Double,
        decimal,
        String,
        Bytes,
        Date,
        Time,
        Timestamp,
        TimestampTz,
    ];
    match random.u8(..8) {
        0 if depth > 0 => super::array(kind(random, limits, depth - 1)),
        1 if depth > 0 && limits.maps => {
            super::map(random.choice([String, Int]).unwrap(), kind(random, limits, depth - 1))
        }
        2 if depth > 0 => Row(columns(random, limits, depth - 1)),
        _ => random.choice(scalars).unwrap(),
    }
}

fn values(random: &mut Rng, limits: Limits, kind: &ColumnType, length: usize, top: bool) -> ArrayRef {
    let nulls: NullBuffer = (0..length).map(|_| !(top || limits.gaps) || random.u8(..5) > 0).collect();
    let shortest = usize::from(!limits.gaps);
    let alphabet: Vec<_> = limits.alphabet.chars().collect();
    let offsets =
        OffsetBuffer::<i32>::from_lengths(nulls.iter().map(|valid| usize::from(valid) * random.usize(shortest..4)));
    let entries = offsets[length] as usize;
    macro_rules! each {
        ($array:ty, $value:expr) => {
            nulls.iter().map(|valid| valid.then(|| $value)).collect::<$array>()
        };
    }
    let mut bits = random.fork();
    let mut integer = move || bits.i64(..) >> bits.u8(..64);
    let text = |random: &mut Rng| -> String {
        (0..random.usize(shortest..40)).map(|_| *random.choice(&alphabet).unwrap()).collect()
    };
    match (kind, kind.to_arrow()) {
        (ColumnType::Boolean, _) => Arc::new(each!(BooleanArray, random.bool())),
        (ColumnType::Tinyint, _) => Arc::new(each!(Int8Array, random.i8(..))),
        (ColumnType::Smallint, _) => Arc::new(each!(Int16Array, random.i16(..))),
        (ColumnType::Int, _) => Arc::new(each!(Int32Array, integer() as i32)),
        (ColumnType::Bigint, _) => Arc::new(each!(Int64Array, integer())),
        (ColumnType::Float, _) => Arc::new(each!(Float32Array, integer() as f32 / 1000.0)),
        (ColumnType::Double, _) => Arc::new(each!(Float64Array, integer() as f64 / 10_f64.powi(random.i32(-5..25)))),
        (ColumnType::Decimal { precision, .. }, data_type) => {
            let limit = 10_i128.pow(random.u32(1..=u32::from(*precision)));
            Arc::new(each!(Decimal128Array, random.i128(1 - limit..limit)).with_data_type(data_type))
        }
        (ColumnType::String, _) => Arc::new(each!(StringArray, text(random))),
        (ColumnType::Bytes, _) => Arc::new(each!(BinaryArray, text(random))),
        (ColumnType::Date, _) => Arc::new(each!(Date32Array, random.i32(-800_000..3_000_000))),
        (ColumnType::Time, _) => Arc::new(each!(Time64MicrosecondArray, random.i64(0..86_400_000_000))),
        (ColumnType::Timestamp | ColumnType::TimestampTz, data_type) => {
            Arc::new(each!(TimestampMicrosecondArray, integer() / 32).with_data_type(data_type))
        }
        (ColumnType::Array(element), DataType::List(field)) => {
            Arc::new(ListArray::new(field, offsets, values(random, limits, element, entries, false), Some(nulls)))
        }
        (ColumnType::Map { key, value }, DataType::Map(field, _)) => {
            let DataType::Struct(pair) = field.data_type().clone() else { unreachable!() };
            let keys = arrow::compute::cast(&Int32Array::from_iter_values(0..entries as i32), &key.to_arrow()).unwrap();
            let entries = StructArray::new(pair, vec![keys, values(random, limits, value, entries, false)], None);
            Arc::new(MapArray::new(field, offsets, entries, Some(nulls), false))
        }
        (ColumnType::Row(columns), DataType::Struct(fields)) => {
            let members = columns.iter().map(|column| values(random, limits, &column.kind, length, false)).collect();
            Arc::new(StructArray::new(fields, members, Some(nulls)))
        }
        _ => Arc::new(NullArray::new(length)),
    }
}

/// The message cut short, with a few bytes changed, or replaced by noise.
pub fn damaged(random: &mut Rng, message: &[u8]) -> Vec<u8> {
    let mut bytes = message.to_vec();
    match random.u8(..6) {
        0 => bytes = (0..random.usize(..64)).map(|_| random.u8(..)).collect(),
        1 => bytes.truncate(random.usize(..=bytes.len())),
        _ => {
            for _ in 0..random.usize(1..3) {
                let start = random.usize(..=bytes.len());
                let end = bytes.len().min(start + random.usize(..2));
                let patch = match random.u8(..4) {
                    0 => vec![random.u8(..)],
                    1 => vec![0xff; random.usize(..11)],
                    _ => vec![*random.choice(b"{}[]\",:\\-+.eE0159ntu ").unwrap()],
                };
                bytes.splice(start..end, patch);
            }
        }
    }
    bytes
}
