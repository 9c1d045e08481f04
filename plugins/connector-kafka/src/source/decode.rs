//! From a batch of messages to rows: the value's columns, the key's and the metadata's, side by side.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{CastOptions, cast_with_options, concat, is_not_null, take};
use arrow::datatypes::{DataType, Field, Schema};
use frazil_core::{Batch, Chunk, Error, Origin, Rejected, Result, RowKind};
use frazil_formats::{BadMessage, Decoder, Part};

use super::metadata::{self, Rows};
use super::partition::Partition;
use super::route;
use super::stream::Stream;
use super::work::Work;
use crate::direct::Inflated;
use crate::record::Record;

/// What a thread keeps between pieces of work.
#[derive(Default)]
pub struct Decoders {
    by_stream: HashMap<usize, StreamDecoder>,
    scratch: Inflated,
}

struct StreamDecoder {
    stream: Arc<Stream>,
    value: Option<Box<dyn Decoder>>,
    key: Option<Box<dyn Decoder>>,
}

/// The messages of one stream in a batch.
pub struct Records<'a> {
    pub messages: Vec<Record<'a>>,
    partition_of_message: Vec<u32>,
    partitions: &'a [Arc<Partition>],
}

/// The bad records among [`Records`], each with the first fault that was found in it.
#[derive(Default)]
pub struct Faults(BTreeMap<u32, (Option<String>, String)>);

/// The decoded keys of [`Records`].
#[derive(Default)]
struct Keys {
    fields: Vec<Field>,
    columns: Vec<ArrayRef>,
    row_of_message: Vec<Option<u32>>,
}

impl Decoders {
    pub fn decode(&mut self, work: &Work) -> Result<Chunk> {
        let (messages, partition_of_message) = work.open(&mut self.scratch)?;
        let mut chunk = Chunk::default();
        chunk.bytes = messages.iter().map(Record::size).sum::<usize>() as u64;
        (chunk.positions, chunk.lag) = (work.positions.clone(), Some(work.lag));
        for records in (Records { messages, partition_of_message, partitions: &work.partitions }).by_stream() {
            let stream = &records.partition(0).stream;
            let decoder = match self.by_stream.entry(stream.id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(room) => room.insert(StreamDecoder::new(stream.clone())?),
            };
            decoder.decode(&records, &mut chunk)?;
        }
        Ok(chunk)
    }
}

impl StreamDecoder {
    fn new(stream: Arc<Stream>) -> Result<Self> {
        let value =
            stream.layout.value_schema.as_ref().map(|schema| stream.value_format.decoder(schema)).transpose()?;
        let key = stream.key_schema.as_ref().map(|schema| stream.key_format.decoder(schema)).transpose()?;
        Ok(Self { stream, value, key })
    }

    fn decode(&mut self, records: &Records<'_>, chunk: &mut Chunk) -> Result<()> {
        let mut faults = Faults::default();
        let mut parts = self.decode_values(records, &mut faults)?;
        let keys = self.decode_keys(records, &mut faults)?;
        if self.stream.layout.mapping.upsert {
            parts = self.add_tombstones(parts, records)?;
        }
        for part in parts {
            let batch = self.assemble(&part, &keys, records, &mut faults)?;
            if let Some(column) = &self.stream.layout.route_column {
                chunk.batches.extend(route::split(&batch, column, &part.message_of_row, &mut faults)?);
            } else if faults.0.is_empty() {
                chunk.batches.push(batch);
            } else {
                let good: BooleanArray =
                    part.message_of_row.iter().map(|message| Some(!faults.has(*message))).collect();
                chunk.batches.extend(Some(batch.filter(&good)?).filter(|batch| !batch.is_empty()));
            }
        }
        chunk
            .rejected
            .extend(faults.0.into_iter().map(|(message, (field, reason))| records.reject(message, field, reason)));
        Ok(())
    }

    fn decode_values(&mut self, records: &Records<'_>, faults: &mut Faults) -> Result<Vec<Part>> {
        let Some(decoder) = &mut self.value else {
            return Ok(vec![blank_part(&Schema::empty(), (0..records.messages.len() as u32).collect())?]);
        };
        let values: Vec<_> = records.messages.iter().map(|message| message.value).collect();
        let decoded = decoder.decode(&values)?;
        let is_tombstone = |bad: &BadMessage| self.stream.layout.mapping.upsert && values[bad.index].is_none();
        for bad in decoded.rejected.into_iter().filter(|bad| !is_tombstone(bad)) {
            faults.add(bad.index as u32, bad.field.as_deref(), bad.reason);
        }
        Ok(decoded.parts)
    }

    fn decode_keys(&mut self, records: &Records<'_>, faults: &mut Faults) -> Result<Keys> {
        let (Some(decoder), layout) = (&mut self.key, &self.stream.layout) else { return Ok(Keys::default()) };
        let decoded = decoder.decode(&records.messages.iter().map(|message| message.key).collect::<Vec<_>>())?;
        for bad in decoded.rejected {
            let field = bad.field.map(|field| format!("{}{field}", layout.mapping.key_prefix));
            faults.add(bad.index as u32, field.as_deref(), format!("in the key: {}", bad.reason));
        }
        let mut keys = Keys { row_of_message: vec![None; records.messages.len()], ..Keys::default() };
        for (row, &message) in decoded.parts.iter().flat_map(|part| &part.message_of_row).enumerate() {
            if keys.row_of_message[message as usize].replace(row as u32).is_some() {
                faults.add(message, None, "the key holds several rows");
            }
        }
        let Some(newest) = decoded.parts.last() else {
            keys.fields.clone_from(&self.stream.key_fields);
            keys.columns = keys.fields.iter().map(|field| new_null_array(field.data_type(), 0)).collect();
            return Ok(keys);
        };
        for (outer, inner) in &layout.key_columns {
            let field = newest.rows.schema_ref().field_with_name(inner).map_err(|_| {
                Error::config(format!("the keys have no field `{inner}`"))
                    .option("key_fields")
                    .hint("declare it in `schema`")
            })?;
            let piece = |part: &Part| match part.rows.column_by_name(inner) {
                Some(column) => convert(column, field.data_type()),
                None => Ok(new_null_array(field.data_type(), part.rows.num_rows())),
            };
            let pieces = decoded.parts.iter().map(piece).collect::<Result<Vec<_>>>()?;
            keys.columns.push(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
            keys.fields.push(field.clone().with_name(outer));
        }
        Ok(keys)
    }

    /// Makes each value an update, and puts a delete with no values where each tombstone was.
    fn add_tombstones(&self, mut parts: Vec<Part>, records: &Records<'_>) -> Result<Vec<Part>> {
        let is_tombstone = |message: &u32| records.messages[*message as usize].value.is_none();
        let mut tombstones = (0..records.messages.len() as u32).filter(is_tombstone).peekable();
        if parts.is_empty() && tombstones.peek().is_some() {
            parts.push(blank_part(&self.stream.value_fields, Vec::new())?);
        }
        let count = parts.len();
        for (index, part) in parts.iter_mut().enumerate() {
            let mut merged = Vec::with_capacity(part.message_of_row.len());
            for (row, &message) in part.message_of_row.iter().enumerate().filter(|(_, message)| !is_tombstone(message))
            {
                merged
                    .extend(std::iter::from_fn(|| tombstones.next_if(|next| *next < message)).map(|next| (next, None)));
                merged.push((message, Some(row as u32)));
            }
            if index + 1 == count {
                merged.extend(tombstones.by_ref().map(|next| (next, None)));
            }
            let rows: UInt32Array = merged.iter().map(|(_, row)| *row).collect();
            if rows.null_count() > 0 || rows.len() != part.rows.num_rows() {
                let columns = part.rows.columns().iter().map(|column| take(column, &rows, None));
                part.rows = rows_of(part.rows.schema_ref(), columns.collect::<Result<_, _>>()?, rows.len())?;
            }
            let kind = |row: Option<u32>| if row.is_some() { RowKind::UpdateAfter } else { RowKind::Delete };
            part.kinds = Some(rows.iter().map(kind).collect());
            part.message_of_row = merged.into_iter().map(|(message, _)| message).collect();
        }
        parts.retain(|part| !part.message_of_row.is_empty());
        Ok(parts)
    }

    fn assemble(&self, part: &Part, keys: &Keys, records: &Records<'_>, faults: &mut Faults) -> Result<Batch> {
        let (layout, messages) = (&self.stream.layout, &part.message_of_row);
        let table = Arc::new(layout.table(self.stream.name.clone(), &keys.fields, part.rows.schema_ref()));
        let rows = Rows { records, messages, event_times_ms: part.event_times_ms.as_deref() };
        let names = part.rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let mut columns: HashMap<_, _> = names.zip(part.rows.columns().iter().cloned()).collect();
        for (field, column) in keys.fields.iter().zip(&keys.columns) {
            let key_rows: UInt32Array = messages.iter().map(|message| keys.row_of_message[*message as usize]).collect();
            let of_key = take(column, &key_rows, None)?;
            let column = match columns.get(field.name().as_str()) {
                Some(of_value) if layout.mapping.upsert => convert(&of_key, of_value.data_type())?,
                Some(of_value) => zip(&is_not_null(of_value)?, of_value, &convert(&of_key, of_value.data_type())?)?,
                None => of_key,
            };
            columns.insert(field.name(), column);
        }
        for (name, _) in layout.key_columns.iter().filter(|_| layout.mapping.upsert) {
            let column = columns.get(name.as_str()).filter(|_| !keys.fields.is_empty());
            for (_, message) in
                messages.iter().enumerate().filter(|(row, _)| column.is_none_or(|column| column.is_null(*row)))
            {
                faults.add(*message, Some(name), "a changelog's record needs a key, but it is null");
            }
        }
        for (column, part) in &layout.metadata {
            columns.insert(&column.name, metadata::column(column, part, &rows, faults)?);
        }
        let column = |field: &Arc<Field>| {
            columns.remove(field.name().as_str()).unwrap_or_else(|| new_null_array(field.data_type(), messages.len()))
        };
        let columns = table.schema.fields().iter().map(column).collect();
        let splits: Vec<_> = records.partitions.iter().map(|partition| &partition.split.name).collect();
        let split_of_row = messages.iter().map(|message| records.partition_of_message[*message as usize]).collect();
        let batch = Batch::new(table, columns)?
            .with_origins(&splits, split_of_row, rows.each().map(|message| message.offset).collect())?
            .with_metadata(Batch::EVENT_TIME, metadata::event_times(&rows))?;
        match &part.kinds {
            Some(kinds) => batch.with_kinds(kinds.iter().copied()),
            None => Ok(batch),
        }
    }
}

fn convert(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn rows_of(schema: &Schema, columns: Vec<ArrayRef>, count: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(Arc::new(schema.clone()), columns, &options)?)
}

/// A row of nulls for each of these messages.
fn blank_part(schema: &Schema, message_of_row: Vec<u32>) -> Result<Part> {
    let columns = schema.fields().iter().map(|field| new_null_array(field.data_type(), message_of_row.len()));
    let rows = rows_of(schema, columns.collect(), message_of_row.len())?;
    Ok(Part { rows, message_of_row, kinds: None, event_times_ms: None })
}

impl Records<'_> {
    /// Leaves out streams that have no records.
    fn by_stream(self) -> Vec<Self> {
        let Self { partitions, .. } = self;
        if partitions.windows(2).all(|pair| pair[0].stream.id == pair[1].stream.id) {
            return Vec::from_iter((!self.messages.is_empty()).then_some(self));
        }
        let mut by_stream = BTreeMap::new();
        for (message, slot) in self.messages.into_iter().zip(self.partition_of_message) {
            let new = || Self { messages: Vec::new(), partition_of_message: Vec::new(), partitions };
            let records = by_stream.entry(partitions[slot as usize].stream.id).or_insert_with(new);
            records.messages.push(message);
            records.partition_of_message.push(slot);
        }
        by_stream.into_values().collect()
    }

    pub fn partition(&self, message: u32) -> &Partition {
        &self.partitions[self.partition_of_message[message as usize] as usize]
    }

    fn reject(&self, index: u32, field: Option<String>, reason: String) -> Rejected {
        let (message, partition) = (&self.messages[index as usize], self.partition(index));
        let origin = Origin { split: partition.split.name.clone(), offset: message.offset };
        let mut rejected = Rejected::new(Some(origin), field.as_deref(), reason);
        let original = &mut rejected.message;
        (original.topic, original.partition) = (Some(partition.topic.clone()), Some(partition.number));
        (original.key, original.value) = (message.key.map(Vec::from), message.value.map(Vec::from));
        original.timestamp_ms = message.timestamp_ms();
        let headers =
            message.headers().map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), value.map(Vec::from)));
        original.headers = headers.collect();
        rejected
    }
}

impl Faults {
    pub fn add(&mut self, message: u32, field: Option<&str>, reason: impl Into<String>) {
        self.0.entry(message).or_insert_with(|| (field.map(str::to_owned), reason.into()));
    }

    pub fn has(&self, message: u32) -> bool {
        self.0.contains_key(&message)
    }
}
