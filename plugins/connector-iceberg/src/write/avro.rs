//! Avro data files, with the schema that Iceberg's specification prescribes.

use std::collections::HashMap;
use std::io::Write;

use apache_avro::types::Value;
use apache_avro::{Codec, DeflateSettings, ZstandardSettings, to_avro_datum};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType, TimestampNanosecondType,
};
use frazil_core::{Error, Result};
use iceberg::spec::{DataFileBuilder, DataFileFormat, NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use serde_json::json;

use super::Layout;
use crate::errors::OrInvalid;
use crate::storage::Upload;
use crate::table::avro_names::escape;
use crate::table::properties::Properties;

pub struct Settings(Codec);

impl Settings {
    pub fn new(properties: &Properties) -> Result<Self> {
        Ok(Self(match properties.text("write.avro.compression-codec").unwrap_or("gzip").to_lowercase().as_str() {
            "gzip" => Codec::Deflate(DeflateSettings::default()),
            "zstd" => Codec::Zstandard(ZstandardSettings::new(properties.or("write.avro.compression-level", 1)?)),
            "snappy" => Codec::Snappy,
            "uncompressed" | "none" => Codec::Null,
            other => {
                return Err(Error::config(format!("`write.avro.compression-codec` cannot be `{other}`"))
                    .hint("use gzip, zstd, snappy or uncompressed"));
            }
        }))
    }
}

/// Writes the container itself: the Avro library's writer drops the schema attributes that Iceberg needs, and wants
/// a tree of values for every row.
pub struct Encoder {
    upload: Box<dyn Upload>,
    columns: Vec<NestedFieldRef>,
    codec: Codec,
    sync_marker: [u8; 16],
    rows: u64,
    size: u64,
}

impl Encoder {
    pub fn new(upload: Box<dyn Upload>, settings: &Settings, columns: &Schema) -> Result<Self> {
        let (columns, codec) = (columns.as_struct().fields().to_vec(), settings.0);
        let header = [
            ("avro.schema", record_schema("table", &columns)?.to_string()),
            ("avro.codec", <&str>::from(codec).to_owned()),
        ];
        let header = HashMap::from(header.map(|(key, value)| (key.to_owned(), Value::Bytes(value.into()))));
        let header =
            to_avro_datum(&apache_avro::Schema::map(apache_avro::Schema::Bytes), Value::Map(header)).or_invalid()?;
        let mut encoder =
            Self { upload, columns, codec, sync_marker: uuid::Uuid::new_v4().into_bytes(), rows: 0, size: 0 };
        encoder.put_block(b"Obj\x01", &header)?;
        Ok(encoder)
    }

    fn put_block(&mut self, head: &[u8], body: &[u8]) -> Result<()> {
        for part in [head, body, &self.sync_marker] {
            self.upload.write_all(part).or_invalid()?;
            self.size += part.len() as u64;
        }
        Ok(())
    }
}

impl super::Encoder for Encoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let (mut head, mut body) = (Vec::new(), Vec::new());
        (0..rows.num_rows()).for_each(|row| put_members(&mut body, &self.columns, rows.columns(), row));
        self.codec.compress(&mut body).or_invalid()?;
        put_long(&mut head, rows.num_rows() as i64);
        put_long(&mut head, body.len() as i64);
        self.rows += rows.num_rows() as u64;
        self.put_block(&head, &body)
    }

    fn memory_bytes(&self) -> usize {
        0
    }

    fn release_memory(&mut self) -> Result<()> {
        Ok(())
    }

    fn is_full(&self, target_bytes: u64) -> bool {
        self.size >= target_bytes
    }

    fn finish(mut self: Box<Self>, _layout: &Layout) -> Result<DataFileBuilder> {
        self.upload.finish()?;
        let mut file = DataFileBuilder::default();
        file.file_format(DataFileFormat::Avro).file_size_in_bytes(self.size).record_count(self.rows);
        Ok(file)
    }
}

fn record_schema(name: &str, columns: &[NestedFieldRef]) -> Result<serde_json::Value> {
    let field = |column: &NestedFieldRef| {
        let mut field = json!({"name": escape(&column.name), "type": value_schema(column)?, "field-id": column.id});
        if !column.required {
            field["default"] = json!(null);
        }
        Ok(field)
    };
    Ok(json!({"type": "record", "name": name, "fields": columns.iter().map(field).collect::<Result<Vec<_>>>()?}))
}

fn value_schema(column: &NestedField) -> Result<serde_json::Value> {
    let name = format!("r{}", column.id);
    let time = |unit: &str, utc: bool| json!({"type": "long", "logicalType": format!("timestamp-{unit}"), "adjust-to-utc": utc});
    let schema = match &*column.field_type {
        Type::Struct(row) => record_schema(&name, row.fields())?,
        Type::List(list) => {
            json!({"type": "array", "items": value_schema(&list.element_field)?, "element-id": list.element_field.id})
        }
        Type::Map(map) => {
            let entry = record_schema(
                &format!("k{}_v{}", map.key_field.id, map.value_field.id),
                &[map.key_field.clone(), map.value_field.clone()],
            )?;
            json!({"type": "array", "logicalType": "map", "items": entry})
        }
        Type::Variant(_) => {
            return Err(Error::config(format!("the variant column `{}` cannot be written", column.name)));
        }
        Type::Primitive(primitive) => match primitive {
            PrimitiveType::Decimal { precision, scale } => {
                json!({"type": "fixed", "name": name, "size": decimal_bytes(*precision), "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            PrimitiveType::Date => json!({"type": "int", "logicalType": "date"}),
            PrimitiveType::Time => json!({"type": "long", "logicalType": "time-micros"}),
            PrimitiveType::Timestamp => time("micros", false),
            PrimitiveType::Timestamptz => time("micros", true),
            PrimitiveType::TimestampNs => time("nanos", false),
            PrimitiveType::TimestamptzNs => time("nanos", true),
            PrimitiveType::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
            PrimitiveType::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
            PrimitiveType::Binary => json!("bytes"),
            // Iceberg and Avro spell the other types alike.
            same => json!(same.to_string()),
        },
    };
    Ok(if column.required { schema } else { json!(["null", schema]) })
}

fn decimal_bytes(precision: u32) -> usize {
    Type::decimal_required_bytes(precision).map_or(16, |bytes| bytes as usize)
}

fn put_members(out: &mut Vec<u8>, columns: &[NestedFieldRef], members: &[ArrayRef], row: usize) {
    columns.iter().zip(members).for_each(|(column, values)| put_value(out, column, values, row));
}

fn put_value(out: &mut Vec<u8>, column: &NestedField, values: &ArrayRef, row: usize) {
    if !column.required {
        put_long(out, values.is_valid(row).into());
        if values.is_null(row) {
            return;
        }
    }
    match &*column.field_type {
        Type::Struct(members) => put_members(out, members.fields(), values.as_struct().columns(), row),
        Type::List(list) => {
            let lists = values.as_list::<i32>();
            put_items(out, &lists.value_offsets()[row..], |out, index| {
                put_value(out, &list.element_field, lists.values(), index)
            });
        }
        Type::Map(map) => put_items(out, &values.as_map().value_offsets()[row..], |out, index| {
            put_value(out, &map.key_field, values.as_map().keys(), index);
            put_value(out, &map.value_field, values.as_map().values(), index);
        }),
        Type::Primitive(primitive) => put_scalar(out, primitive, values, row),
        // `value_schema` has refused it.
        Type::Variant(_) => {}
    }
}

fn put_items(out: &mut Vec<u8>, offsets: &[i32], put: impl Fn(&mut Vec<u8>, usize)) {
    if offsets[1] > offsets[0] {
        put_long(out, (offsets[1] - offsets[0]).into());
        (offsets[0]..offsets[1]).for_each(|index| put(out, index as usize));
    }
    out.push(0);
}

fn put_scalar(out: &mut Vec<u8>, kind: &PrimitiveType, values: &ArrayRef, row: usize) {
    let put_bytes = |out: &mut Vec<u8>, bytes: &[u8]| {
        put_long(out, bytes.len() as i64);
        out.extend_from_slice(bytes);
    };
    match kind {
        PrimitiveType::Boolean => out.push(values.as_boolean().value(row).into()),
        PrimitiveType::Int => put_long(out, values.as_primitive::<Int32Type>().value(row).into()),
        PrimitiveType::Date => put_long(out, values.as_primitive::<Date32Type>().value(row).into()),
        PrimitiveType::Long => put_long(out, values.as_primitive::<Int64Type>().value(row)),
        PrimitiveType::Time => put_long(out, values.as_primitive::<Time64MicrosecondType>().value(row)),
        PrimitiveType::Timestamp | PrimitiveType::Timestamptz => {
            put_long(out, values.as_primitive::<TimestampMicrosecondType>().value(row))
        }
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => {
            put_long(out, values.as_primitive::<TimestampNanosecondType>().value(row))
        }
        PrimitiveType::Float => out.extend(values.as_primitive::<Float32Type>().value(row).to_le_bytes()),
        PrimitiveType::Double => out.extend(values.as_primitive::<Float64Type>().value(row).to_le_bytes()),
        PrimitiveType::Decimal { precision, .. } => {
            out.extend(
                &values.as_primitive::<Decimal128Type>().value(row).to_be_bytes()[16 - decimal_bytes(*precision)..],
            );
        }
        PrimitiveType::String => put_bytes(out, values.as_string::<i32>().value(row).as_bytes()),
        PrimitiveType::Binary => put_bytes(out, values.as_binary::<i32>().value(row)),
        PrimitiveType::Uuid | PrimitiveType::Fixed(_) => out.extend(values.as_fixed_size_binary().value(row)),
    }
}

fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
