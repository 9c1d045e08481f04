//! Datums into column builders, by a plan that is made once for each writer's schema.

use frazil_core::Result;
use frazil_core::schema::Column;

use super::cursor::{Cursor, utf8};
use super::schema::{Field, Id, Schema, Shape};
use crate::columns::{Builder, Row, Values};
use crate::decode::{Reader, Rows, Stop};
use crate::fault::{Fault, Outcome};
use crate::json;
use crate::registry::Source;
use crate::simd::WIDTH;
use crate::value::{Logical, Scalar, number};

pub(crate) struct AvroReader {
    schema: Schema,
    plan: Option<Plan>,
}

impl AvroReader {
    pub fn new(source: &Source) -> Result<Self> {
        Ok(Self { schema: Schema::parse(source)?, plan: None })
    }
}

impl Reader for AvroReader {
    fn read(&mut self, message: &[u8], rows: &mut Rows) -> Result<(), Stop> {
        let plan = match &mut self.plan {
            Some(plan) => plan,
            unset => unset.insert(Plan::new(&self.schema, self.schema.root, &mut rows.row)?),
        };
        let mut cursor = Cursor::new(message);
        plan.read(&mut cursor, &self.schema, &mut rows.row)?;
        Ok(cursor.expect_end()?)
    }

    fn columns(&self) -> Result<Vec<Column>> {
        self.schema.columns(self.schema.root)
    }

    fn reset(&mut self) {
        self.plan = None;
    }
}

/// How a datum becomes a row.
pub(super) enum Plan {
    NoRow,
    Record(Vec<FieldStep>),
    Union(Vec<Plan>),
}

pub(super) enum FieldStep {
    Read { column: usize, step: Step },
    Skip { key: usize, id: Id },
}

/// How a value goes into a column.
pub(super) struct Step {
    /// In a union of null and one other type, the byte that picks the other.
    optional: Option<u8>,
    action: Action,
}

#[repr(u8)]
enum Action {
    Null,
    Integer(Id),
    Double,
    String,
    /// Bytes at the column's own scale.
    Decimal(Logical),
    Scalar(Id),
    Array(Box<Step>),
    Map(Box<Step>),
    Record(Vec<FieldStep>),
    Union(Vec<Step>),
    /// A nested value that has a column of another shape.
    ThroughJson(Id),
}

impl Plan {
    pub fn new(schema: &Schema, id: Id, row: &mut Row) -> Outcome<Self> {
        Ok(match schema.shape(id) {
            Shape::Null => Self::NoRow,
            Shape::Record(fields) => Self::Record(plan_fields(schema, fields, row)?),
            Shape::Union(branches) => {
                Self::Union(branches.iter().map(|branch| Self::new(schema, *branch, row)).collect::<Outcome<_>>()?)
            }
            // A key is often a bare string or number.
            _ => {
                let named = row.members.iter().position(|member| member.name == "value");
                let column = if row.members.len() == 1 { Some(0) } else { named };
                let column =
                    column.ok_or_else(|| Fault::new("the datum is no record, but there are several columns"))?;
                let step = Step::new(schema, id, &mut row.members[column].builder)?;
                Self::Record(vec![FieldStep::Read { column, step }])
            }
        })
    }

    #[inline]
    pub fn read(&self, cursor: &mut Cursor<'_>, schema: &Schema, row: &mut Row) -> Outcome {
        match self {
            Self::NoRow => Ok(()),
            Self::Record(fields) => read_record(cursor, schema, fields, row),
            Self::Union(branches) => cursor.choice(branches)?.read(cursor, schema, row),
        }
    }
}

fn plan_fields(schema: &Schema, fields: &[Field], row: &mut Row) -> Outcome<Vec<FieldStep>> {
    // Claiming each column now finds two fields for one column once, instead of in every record.
    row.begin();
    let plan = |field: &Field| {
        let key = row.names.find(Row::FIRST_KEY, field.name.as_bytes());
        let Some(column) = row.column_of(key)? else { return Ok(FieldStep::Skip { key, id: field.id }) };
        let step = Step::new(schema, field.id, row.claim(column, key)?).map_err(|fault| row.blame(column, fault))?;
        Ok(FieldStep::Read { column, step })
    };
    fields.iter().map(plan).collect()
}

fn read_record(cursor: &mut Cursor<'_>, schema: &Schema, fields: &[FieldStep], row: &mut Row) -> Outcome {
    row.begin();
    for field in fields {
        match field {
            FieldStep::Read { column, step } => {
                step.read(cursor, schema, row.claim_once(*column)).map_err(|fault| row.blame(*column, fault))?;
            }
            FieldStep::Skip { key, id } => {
                cursor.skip(schema, *id).map_err(|fault| fault.within(&row.names.key(*key).name))?;
                row.count_skipped(*key);
            }
        }
    }
    row.end()
}

impl Step {
    fn new(schema: &Schema, id: Id, builder: &mut Builder) -> Outcome<Self> {
        let is_null = |id: &Id| matches!(schema.shape(*id), Shape::Null);
        let (optional, id) = match schema.shape(id) {
            Shape::Union(pair) if pair.len() == 2 && is_null(&pair[0]) => (Some(2), pair[1]),
            Shape::Union(pair) if pair.len() == 2 && is_null(&pair[1]) => (Some(0), pair[0]),
            _ => (None, id),
        };
        let action = match (schema.shape(id), schema.types[id].logical, &mut builder.values) {
            (Shape::Null, ..) => Action::Null,
            (Shape::Union(branches), ..) => Action::Union(
                branches.iter().map(|branch| Self::new(schema, *branch, builder)).collect::<Outcome<_>>()?,
            ),
            (Shape::Int | Shape::Long, ..) => Action::Integer(id),
            (Shape::Double, _, Values::Double(_)) => Action::Double,
            (Shape::String, _, Values::String(_)) => Action::String,
            (Shape::Bytes, Some(logical @ Logical::Decimal { scale, .. }), Values::Decimal { scale: own, .. })
                if scale == *own =>
            {
                Action::Decimal(logical)
            }
            (Shape::Array(item), _, Values::Array(array)) => {
                Action::Array(Self::new(schema, *item, &mut array.elements)?.into())
            }
            (Shape::Map(value), _, Values::Map(map)) => Action::Map(Self::new(schema, *value, &mut map.values)?.into()),
            (Shape::Record(fields), _, Values::Row(row)) => Action::Record(plan_fields(schema, fields, row)?),
            (Shape::Array(_) | Shape::Map(_) | Shape::Record(_), None, _) => Action::ThroughJson(id),
            _ => Action::Scalar(id),
        };
        Ok(Self { optional, action })
    }

    #[inline(always)]
    fn read(&self, cursor: &mut Cursor<'_>, schema: &Schema, builder: &mut Builder) -> Outcome {
        match (self.optional, cursor.rest) {
            (None, _) => {}
            (Some(present), [tag, rest @ ..]) if *tag == present => cursor.rest = rest,
            (Some(present), _) => {
                if *cursor.choice(&[0, 2])? != present {
                    builder.push_null();
                    return Ok(());
                }
            }
        }
        match (&self.action, &mut builder.values) {
            (Action::String, Values::String(strings)) => {
                copy_text(cursor, &mut strings.data)?;
                strings.end();
            }
            (Action::Integer(_), Values::Bigint(values)) => values.push(cursor.long()?),
            (Action::Integer(id), values) => match (cursor.long()?, values) {
                (number, Values::Int(values)) if let Ok(number) = number.try_into() => values.push(number),
                (number, _) => builder.push_as(Scalar::Integer(number), schema.types[*id].logical)?,
            },
            (Action::Double, Values::Double(values)) => values.push(f64::from_le_bytes(cursor.array()?)),
            (Action::Decimal(logical), Values::Decimal { digits, precision, .. }) => match cursor.bytes()? {
                bytes if let Some(value) = short_decimal(bytes, *precision) => digits.push(value),
                bytes => builder.push_as(Scalar::Bytes(bytes), Some(*logical))?,
            },
            (Action::Record(fields), Values::Row(row)) => read_record(cursor, schema, fields, row)?,
            _ => self.read_other(cursor, schema, builder)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn read_other(&self, cursor: &mut Cursor<'_>, schema: &Schema, builder: &mut Builder) -> Outcome {
        match (&self.action, &mut builder.values) {
            (Action::Null, _) => builder.push_null(),
            (Action::Scalar(id), _) => {
                cursor.scalar(schema, *id, |stored, logical| builder.push_as(stored, logical))?
            }
            (Action::Union(branches), _) => cursor.choice(branches)?.read_branch(cursor, schema, builder)?,
            (Action::Array(item), Values::Array(array)) => {
                cursor
                    .items(|cursor, index| item.read(cursor, schema, &mut array.elements).map_err(|e| e.at(index)))?;
                array.end();
            }
            (Action::Map(value), Values::Map(map)) => {
                cursor.items(|cursor, _| {
                    let key = cursor.text()?;
                    let entry =
                        map.keys.push_printable(key).and_then(|()| value.read_branch(cursor, schema, &mut map.values));
                    entry.map_err(|fault| fault.at(Scalar::Text(key).shown()))
                })?;
                map.end()?;
            }
            (Action::ThroughJson(id), _) => {
                json::read_value(&mut json::Cursor::new(&cursor.json(schema, *id)?), builder)?
            }
            _ => return Err(Fault::new(format!("the Avro plan is not for a column of {}", builder.kind))),
        }
        Ok(())
    }

    /// [`Self::read`], out of line.
    #[inline(never)]
    fn read_branch(&self, cursor: &mut Cursor<'_>, schema: &Schema, builder: &mut Builder) -> Outcome {
        self.read(cursor, schema, builder)
    }
}

#[inline(always)]
fn short_decimal(bytes: &[u8], precision: u32) -> Option<i128> {
    let (first, rest) = bytes.split_first().filter(|(_, rest)| rest.len() < 8)?;
    let value = i128::from(rest.iter().fold(i64::from(*first as i8), |sum, byte| sum << 8 | i64::from(*byte)));
    (value.abs() < number::power(precision)?).then_some(value)
}

/// Copies whole chunks and cuts back, which for short strings is quicker than `memcpy`, and spots ASCII on the way.
#[inline(always)]
fn copy_text(cursor: &mut Cursor<'_>, out: &mut Vec<u8>) -> Outcome {
    let length = cursor.length()?;
    let (text, rest) = cursor.rest.split_at(length);
    let is_ascii = match cursor.rest.get(..length.next_multiple_of(WIDTH)) {
        Some(padded) => {
            let (end, mut earlier, mut last) = (out.len() + length, 0, 0);
            for chunk in padded.as_chunks::<WIDTH>().0 {
                out.extend_from_slice(chunk);
                (earlier, last) = (earlier | last, u128::from_le_bytes(*chunk));
            }
            out.truncate(end);
            (earlier | last << (8 * (padded.len() - length))) & u128::from_ne_bytes([0x80; WIDTH]) == 0
        }
        None => {
            out.extend_from_slice(text);
            text.is_ascii()
        }
    };
    cursor.rest = rest;
    if is_ascii { Ok(()) } else { utf8(text).map(drop) }
}
