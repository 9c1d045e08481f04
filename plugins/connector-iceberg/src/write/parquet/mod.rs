//! Parquet files. Columns are encoded side by side, so that one file can use every core.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, SortField};
use frazil_core::{Error, Result};
use iceberg::spec::{DataFileBuilder, DataFileFormat};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::leaves::leaves;
use super::{Layout, metrics};
use crate::errors::OrInvalid;
use crate::storage::Upload;
use crate::table::properties::Properties;
use crate::workers;

/// Iceberg's default is 128 MiB, but a row group is held in memory until it is whole.
const ROW_GROUP_BYTES: usize = 24 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;
const FEWEST_ROWS_PER_WRITE: usize = 1000;
/// Parquet numbers a file's row groups with 15 bits.
const MOST_ROW_GROUPS: usize = 30_000;
/// Level 3, Java's default, costs a third more time for files about 3% smaller.
const ZSTD_LEVEL: u32 = 1;
const SAMPLED_VALUES: usize = 4096;
/// A column gets a dictionary if at most this share of its sample is distinct, which means about 10,000 values in all.
const MOST_DISTINCT: f64 = 0.82;

pub struct Settings {
    writer: WriterPropertiesBuilder,
    row_group_bytes: usize,
    properties: Properties,
}

impl Settings {
    pub fn new(properties: &Properties) -> Result<Self> {
        let level: Option<u32> = properties.parse("write.parquet.compression-level")?;
        let compression =
            match properties.text("write.parquet.compression-codec").unwrap_or("zstd").to_lowercase().as_str() {
                "zstd" => ZstdLevel::try_new(level.unwrap_or(ZSTD_LEVEL) as i32).map(Compression::ZSTD),
                "gzip" => level.map_or(Ok(GzipLevel::default()), GzipLevel::try_new).map(Compression::GZIP),
                "brotli" => level.map_or(Ok(BrotliLevel::default()), BrotliLevel::try_new).map(Compression::BROTLI),
                "snappy" => Ok(Compression::SNAPPY),
                "lz4" => Ok(Compression::LZ4),
                "lz4_raw" => Ok(Compression::LZ4_RAW),
                "uncompressed" | "none" => Ok(Compression::UNCOMPRESSED),
                other => {
                    return Err(Error::config(format!("`write.parquet.compression-codec` cannot be `{other}`"))
                        .hint("use zstd, snappy, gzip, lz4, brotli or uncompressed"));
                }
            };
        let compression =
            compression.map_err(|error| Error::config(format!("`write.parquet.compression-level`: {error}")))?;
        let writer = WriterProperties::builder()
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_data_page_size_limit(properties.or("write.parquet.page-size-bytes", 1_usize << 20)?.max(1))
            .set_data_page_row_count_limit(properties.or("write.parquet.page-row-limit", 20_000_usize)?.max(1))
            .set_dictionary_page_size_limit(properties.or("write.parquet.dict-size-bytes", 2 << 20)?);
        let row_group_bytes = properties.or("write.parquet.row-group-size-bytes", ROW_GROUP_BYTES)?;
        Ok(Self { writer, row_group_bytes, properties: properties.clone() })
    }

    /// Readers match a position delete file to its data files by the whole bounds of their paths.
    pub fn with_whole_bounds(mut self) -> Self {
        self.writer = self.writer.set_statistics_truncate_length(None);
        self
    }

    fn for_file(&self, columns: &SchemaDescriptor, sample: &RecordBatch) -> Result<WriterProperties> {
        let mut writer = self.writer.clone();
        for (column, values) in columns.columns().iter().zip(leaves(sample.columns())) {
            let (path, name) = (column.path(), column.path().string());
            writer = writer.set_column_dictionary_enabled(path.clone(), repeats(&values)?);
            if self.properties.or(&format!("write.parquet.bloom-filter-enabled.column.{name}"), false)? {
                let rate: f64 = self.properties.or(&format!("write.parquet.bloom-filter-fpp.column.{name}"), 0.01)?;
                writer = writer.set_column_bloom_filter_fpp(path.clone(), rate.clamp(1e-6, 0.5));
            }
        }
        Ok(writer.build())
    }
}

/// Whether a dictionary would pay. Building one for unique values costs more than all the rest of their encoding.
fn repeats(values: &ArrayRef) -> Result<bool> {
    let sample = values.slice(0, values.len().min(SAMPLED_VALUES));
    let rows = RowConverter::new(vec![SortField::new(sample.data_type().clone())])?
        .convert_columns(std::slice::from_ref(&sample))?;
    let distinct = rows.iter().collect::<HashSet<_>>().len();
    Ok(distinct as f64 <= MOST_DISTINCT * (sample.len() - sample.null_count()) as f64)
}

pub struct Encoder {
    file: SerializedFileWriter<Box<dyn Upload>>,
    factory: ArrowRowGroupWriterFactory,
    /// The open row group's columns; none between row groups.
    columns: Vec<ArrowColumnWriter>,
    rows_in_group: usize,
    row_group_bytes: usize,
    /// By leaf column. Parquet does not count them.
    nans: Vec<u64>,
}

impl Encoder {
    pub fn new(upload: Box<dyn Upload>, settings: &Settings, sample: &RecordBatch) -> Result<Self> {
        let columns = ArrowSchemaConverter::new().schema_root("table").convert(sample.schema_ref()).or_invalid()?;
        let properties = Arc::new(settings.for_file(&columns, sample)?);
        let file = SerializedFileWriter::new(upload, columns.root_schema_ptr(), properties).or_invalid()?;
        let factory = ArrowRowGroupWriterFactory::new(&file, sample.schema());
        let (row_group_bytes, nans) = (settings.row_group_bytes, vec![0; columns.num_columns()]);
        Ok(Self { file, factory, columns: Vec::new(), rows_in_group: 0, row_group_bytes, nans })
    }

    fn group_bytes(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }

    fn encode(&mut self, rows: &RecordBatch) -> Result<()> {
        if self.columns.is_empty() {
            self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len()).or_invalid()?;
        }
        let mut values = Vec::new();
        for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            values.extend(compute_leaves(field, column).or_invalid()?);
        }
        workers::map(self.columns.iter_mut().zip(values).collect(), |(column, values)| {
            column.write(&values).or_invalid()
        })?;
        self.nans.iter_mut().zip(leaves(rows.columns())).for_each(|(count, values)| *count += count_nans(&values));
        self.rows_in_group += rows.num_rows();
        if self.rows_in_group >= ROW_GROUP_ROWS || self.group_bytes() >= self.row_group_bytes {
            super::Encoder::release_memory(self)?;
        }
        Ok(())
    }
}

impl super::Encoder for Encoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let pieces = rows.get_array_memory_size().div_ceil(self.row_group_bytes.max(1));
        let (count, step) = (rows.num_rows(), rows.num_rows().div_ceil(pieces.max(1)).max(FEWEST_ROWS_PER_WRITE));
        (0..count).step_by(step).try_for_each(|start| self.encode(&rows.slice(start, step.min(count - start))))
    }

    fn memory_bytes(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    fn release_memory(&mut self) -> Result<()> {
        if self.columns.is_empty() {
            return Ok(());
        }
        self.rows_in_group = 0;
        let mut chunks = workers::map(std::mem::take(&mut self.columns), |column| column.close().or_invalid())?;
        // Arrow's readers take a chunk's bounds to mean that it has no NaN, and would skip it.
        for (chunk, _) in chunks.iter_mut().zip(&self.nans).filter(|(_, nans)| **nans > 0) {
            let facts = &mut chunk.close_mut().metadata;
            *facts = facts.clone().into_builder().clear_statistics().build().or_invalid()?;
        }
        let mut group = self.file.next_row_group().or_invalid()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)).or_invalid()?;
        group.close().or_invalid().map(drop)
    }

    fn is_full(&self, target_bytes: u64) -> bool {
        (self.file.bytes_written() + self.group_bytes()) as u64 >= target_bytes
            || self.file.flushed_row_groups().len() >= MOST_ROW_GROUPS
    }

    fn finish(mut self: Box<Self>, layout: &Layout) -> Result<DataFileBuilder> {
        self.release_memory()?;
        let footer = self.file.finish().or_invalid()?;
        self.file.inner_mut().finish()?;
        let starts =
            footer.row_groups().iter().filter_map(|group| Some(group.columns().first()?.byte_range().0 as i64));
        let mut file = metrics::of_parquet(&footer, &self.nans, layout)?;
        file.file_format(DataFileFormat::Parquet)
            .file_size_in_bytes(self.file.bytes_written() as u64)
            .record_count(footer.file_metadata().num_rows() as u64)
            .split_offsets(Some(starts.collect()));
        Ok(file)
    }
}

fn count_nans(values: &ArrayRef) -> u64 {
    let count = match values.data_type() {
        DataType::Float32 => {
            values.as_primitive::<Float32Type>().iter().flatten().filter(|value| value.is_nan()).count()
        }
        DataType::Float64 => {
            values.as_primitive::<Float64Type>().iter().flatten().filter(|value| value.is_nan()).count()
        }
        _ => 0,
    };
    count as u64
}
