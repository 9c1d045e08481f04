//! Grows a table's columns to hold incoming ones. A new table is an empty one grown in this way.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use frazil_core::schema::{COMMENT_KEY, ColumnType};
use frazil_core::{Error, Result};
use iceberg::spec::{FormatVersion, ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type};

use super::find_name;

pub struct Evolution<'a> {
    last_id: i32,
    case_sensitive: bool,
    /// Whether the table's format has nanosecond timestamps.
    nanoseconds: bool,
    /// Required columns in which a null has come.
    relax: &'a HashSet<i32>,
    /// Columns that must stay required: the key.
    keep_required: &'a HashSet<i32>,
    /// The paths of the columns that were added.
    pub added: Vec<String>,
}

impl<'a> Evolution<'a> {
    pub fn new(
        last_id: i32,
        format: FormatVersion,
        case_sensitive: bool,
        relax: &'a HashSet<i32>,
        keep_required: &'a HashSet<i32>,
    ) -> Self {
        Self {
            last_id,
            case_sensitive,
            nanoseconds: format >= FormatVersion::V3,
            relax,
            keep_required,
            added: Vec::new(),
        }
    }

    /// `columns` with what `incoming` needs: columns added as optional, numbers widened, absent ones made optional.
    pub fn grow(&mut self, columns: &[NestedFieldRef], incoming: &Fields, prefix: &str) -> Result<Vec<NestedFieldRef>> {
        let mut grown: Vec<NestedField> = columns.iter().map(|column| NestedField::clone(column)).collect();
        let mut absent: HashSet<usize> = (0..columns.len()).collect();
        for field in incoming {
            let path = format!("{prefix}{}", field.name());
            match find_name(grown.iter().map(|column| column.name.as_str()), field.name(), self.case_sensitive)? {
                Some(index) if absent.remove(&index) => grown[index] = self.widen(&columns[index], field, &path)?,
                Some(index) => {
                    return Err(Error::config(format!("`{path}` and `{}` name one column", grown[index].name))
                        .hint("rename one, or set `case_sensitive = true`"));
                }
                None => {
                    let mut column = self.create(field.name(), field, &path)?;
                    column.doc = field.metadata().get(COMMENT_KEY).cloned();
                    grown.push(column);
                    self.added.push(path);
                }
            }
        }
        for column in absent {
            let column = &mut grown[column];
            column.required &= column.write_default.is_some() || self.keep_required.contains(&column.id);
        }
        Ok(grown.into_iter().map(Into::into).collect())
    }

    fn widen(&mut self, column: &NestedField, incoming: &Field, path: &str) -> Result<NestedField> {
        use PrimitiveType::{Decimal, Double, Float, Int, Long};
        let widened = match (&*column.field_type, incoming.data_type()) {
            (Type::Struct(row), DataType::Struct(fields)) => {
                Type::Struct(StructType::new(self.grow(row.fields(), fields, &format!("{path}."))?))
            }
            (Type::List(list), DataType::List(element) | DataType::LargeList(element)) => {
                Type::List(ListType::new(self.widen(&list.element_field, element, path)?.into()))
            }
            (Type::Map(map), DataType::Map(entry, _)) if let DataType::Struct(pair) = entry.data_type() => {
                Type::Map(MapType::new(map.key_field.clone(), self.widen(&map.value_field, &pair[1], path)?.into()))
            }
            (Type::Primitive(Int), DataType::Int64 | DataType::UInt32) => Long.into(),
            (Type::Primitive(Float), DataType::Float64) => Double.into(),
            (Type::Primitive(Decimal { precision, scale }), DataType::Decimal128(digits, same))
                if i64::from(*scale) == i64::from(*same) =>
            {
                Decimal { precision: u32::from(*digits).max(*precision), scale: *scale }.into()
            }
            (other, _) => other.clone(),
        };
        let required = column.required && (!self.relax.contains(&column.id) || self.keep_required.contains(&column.id));
        Ok(NestedField { field_type: Box::new(widened), required, ..column.clone() })
    }

    fn create(&mut self, name: &str, incoming: &Field, path: &str) -> Result<NestedField> {
        self.last_id += 1;
        let id = self.last_id;
        let kind = match incoming.data_type() {
            DataType::Struct(fields) if !fields.is_empty() => {
                let added = self.added.len();
                let members = self.grow(&[], fields, &format!("{path}."))?;
                self.added.truncate(added);
                Type::Struct(StructType::new(members))
            }
            DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                Type::List(ListType::new(self.create("element", element, path)?.into()))
            }
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                let key = NestedField { required: true, ..self.create("key", &pair[0], path)? };
                Type::Map(MapType::new(key.into(), self.create("value", &pair[1], path)?.into()))
            }
            other => self
                .primitive(other)
                .ok_or_else(|| Error::config(format!("Iceberg has no type for `{path}`, which is {other}")))?
                .into(),
        };
        Ok(NestedField::optional(id, name, kind))
    }

    fn primitive(&self, data_type: &DataType) -> Option<PrimitiveType> {
        let nanoseconds = self.nanoseconds && matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _));
        Some(match ColumnType::from_arrow(data_type)? {
            ColumnType::Boolean => PrimitiveType::Boolean,
            ColumnType::Tinyint | ColumnType::Smallint | ColumnType::Int => PrimitiveType::Int,
            ColumnType::Bigint => PrimitiveType::Long,
            ColumnType::Float => PrimitiveType::Float,
            ColumnType::Double => PrimitiveType::Double,
            ColumnType::Decimal { precision, scale } => {
                PrimitiveType::Decimal { precision: precision.into(), scale: scale.try_into().ok()? }
            }
            ColumnType::String | ColumnType::Null => PrimitiveType::String,
            ColumnType::Bytes => PrimitiveType::Binary,
            ColumnType::Date => PrimitiveType::Date,
            ColumnType::Time => PrimitiveType::Time,
            ColumnType::Timestamp if nanoseconds => PrimitiveType::TimestampNs,
            ColumnType::TimestampTz if nanoseconds => PrimitiveType::TimestamptzNs,
            ColumnType::Timestamp => PrimitiveType::Timestamp,
            ColumnType::TimestampTz => PrimitiveType::Timestamptz,
            _ => return None,
        })
    }
}
