//! A file's column counts and bounds, which let readers skip it.

use std::collections::HashMap;

use frazil_core::{Error, Result};
use iceberg::spec::{DataFileBuilder, Datum, PrimitiveLiteral, PrimitiveType};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

use super::Layout;

const BOUND_LENGTH: usize = 16;
/// Ids from here up are Iceberg's own columns, such as a position delete's path.
const RESERVED_IDS: i32 = i32::MAX - 200;

enum Mode {
    None,
    Counts,
    Bounds(usize),
}

pub fn of_parquet(footer: &ParquetMetaData, nans: &[u64], layout: &Layout) -> Result<DataFileBuilder> {
    let [mut sizes, mut values, mut nulls, mut nan_counts] = std::array::from_fn(|_| HashMap::new());
    let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
    for (index, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
        let id = column.self_type().get_basic_info().id();
        let Some(kind) = layout.columns.field_by_id(id).and_then(|field| field.field_type.as_primitive_type()) else {
            continue;
        };
        let mode = mode(layout, id, index)?;
        if matches!(mode, Mode::None) {
            continue;
        }
        let chunks = || footer.row_groups().iter().map(|group| group.column(index));
        sizes.insert(id, chunks().map(|chunk| chunk.compressed_size() as u64).sum());
        // Counts and bounds inside lists and maps say nothing about rows.
        if column.max_rep_level() > 0 {
            continue;
        }
        values.insert(id, chunks().map(|chunk| chunk.num_values() as u64).sum());
        nulls.extend(chunks().map(null_count).sum::<Option<u64>>().map(|count| (id, count)));
        if matches!(kind, PrimitiveType::Float | PrimitiveType::Double) {
            nan_counts.insert(id, nans[index]);
        }
        let Mode::Bounds(length) = mode else { continue };
        let filled = chunks().filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64));
        let ranges =
            filled.map(|chunk| range(chunk.statistics()?, kind)).collect::<Option<Vec<_>>>().unwrap_or_default();
        let (lows, highs): (Vec<_>, Vec<_>) = ranges.into_iter().unzip();
        let lowest = lows.into_iter().reduce(|one, other| if other < one { other } else { one });
        let highest = highs.into_iter().reduce(|one, other| if other > one { other } else { one });
        lower.extend(lowest.map(|bound| (id, shorten_down(bound, length))));
        upper.extend(highest.and_then(|bound| shorten_up(bound, length)).map(|bound| (id, bound)));
    }
    let mut file = DataFileBuilder::default();
    file.column_sizes(sizes).value_counts(values).null_value_counts(nulls).nan_value_counts(nan_counts);
    file.lower_bounds(lower).upper_bounds(upper);
    Ok(file)
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

fn mode(layout: &Layout, id: i32, index: usize) -> Result<Mode> {
    let properties = &layout.properties;
    let own = properties
        .text(&format!("write.metadata.metrics.column.{}", layout.columns.name_by_field_id(id).unwrap_or_default()));
    let inferred = index < properties.or("write.metadata.metrics.max-inferred-column-defaults", 100)?;
    match own.or(properties.text("write.metadata.metrics.default")).map(str::to_lowercase).as_deref() {
        _ if id >= RESERVED_IDS => Ok(Mode::Bounds(usize::MAX)),
        None if inferred => Ok(Mode::Bounds(BOUND_LENGTH)),
        None | Some("none") => Ok(Mode::None),
        Some("counts") => Ok(Mode::Counts),
        Some("full") => Ok(Mode::Bounds(usize::MAX)),
        Some(other) => (other.strip_prefix("truncate(").and_then(|rest| rest.strip_suffix(')')?.parse().ok()))
            .map(Mode::Bounds)
            .ok_or_else(|| {
                Error::config(format!("`{other}` is no metrics mode")).hint("use none, counts, truncate(N) or full")
            }),
    }
}

fn range(statistics: &Statistics, kind: &PrimitiveType) -> Option<(Datum, Datum)> {
    let datum = |bytes: Option<&[u8]>| {
        let mut bytes = bytes?.to_vec();
        // Parquet keeps a small decimal as a little-endian integer, and Iceberg as a big-endian one.
        if matches!(kind, PrimitiveType::Decimal { .. })
            && matches!(statistics, Statistics::Int32(_) | Statistics::Int64(_))
        {
            bytes.reverse();
        }
        Datum::try_from_bytes(&bytes, kind.clone()).ok().filter(|datum| !datum.is_nan())
    };
    datum(statistics.min_bytes_opt()).zip(datum(statistics.max_bytes_opt()))
}

pub fn shorten_down(bound: Datum, length: usize) -> Datum {
    match (bound.data_type(), bound.literal()) {
        (_, PrimitiveLiteral::String(text)) => Datum::string(text.chars().take(length).collect::<String>()),
        (PrimitiveType::Binary, PrimitiveLiteral::Binary(bytes)) => Datum::binary(bytes.iter().copied().take(length)),
        _ => bound,
    }
}

/// A short value that is not below `bound`, if there is one.
pub fn shorten_up(bound: Datum, length: usize) -> Option<Datum> {
    fn raise<T>(mut kept: Vec<T>, next: impl Fn(T) -> Option<T>) -> Option<Vec<T>> {
        let raised = std::iter::from_fn(|| kept.pop()).find_map(next)?;
        kept.push(raised);
        Some(kept)
    }
    match (bound.data_type(), bound.literal()) {
        (_, PrimitiveLiteral::String(text)) if text.chars().count() > length => {
            let raised = raise(text.chars().take(length).collect(), |letter| (letter..=char::MAX).nth(1))?;
            Some(Datum::string(String::from_iter(raised)))
        }
        (PrimitiveType::Binary, PrimitiveLiteral::Binary(bytes)) if bytes.len() > length => {
            raise(bytes[..length].to_vec(), |byte| byte.checked_add(1)).map(Datum::binary)
        }
        _ => Some(bound),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortened_bounds_still_enclose_the_value() {
        let mut random = fastrand::Rng::with_seed(7);
        let letters = ['a', 'z', 'é', '\u{d7ff}', char::MAX];
        for _ in 0..2000 {
            let text: String = (0..random.usize(0..8)).map(|_| letters[random.usize(..letters.len())]).collect();
            let bytes: Vec<u8> = (0..random.usize(0..8)).map(|_| [0, 7, 255][random.usize(..3)]).collect();
            for value in [Datum::string(text), Datum::binary(bytes)] {
                assert!(shorten_down(value.clone(), 3) <= value);
                assert!(shorten_up(value.clone(), 3).is_none_or(|upper| upper >= value));
            }
        }
        assert_eq!(shorten_up(Datum::string("abcdef"), 3), Some(Datum::string("abd")));
        assert_eq!(shorten_up(Datum::binary([255; 4]), 3), None);
    }
}
