//! A select list of plain columns, and fitting rows to the table that they are inserted into.

use std::sync::Arc;

use frazil_core::arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use frazil_core::arrow::compute::{CastOptions, cast_with_options, take};
use frazil_core::arrow::datatypes::{DataType, TimeUnit};
use frazil_core::names::position_of;
use frazil_core::schema::{Column, ColumnType, DeclaredSchema};
use frazil_core::{
    Batch, Context, Error, Options, Pushdown, Result, RowKind, Table, Transform, TransformPlan, Transformed,
};
use serde_json::Value;

use super::array_of;
use crate::flink::syntax::type_name;

pub struct Columns {
    schema: DeclaredSchema,
    picks: Vec<Value>,
}

/// Whether every value of one type is a value of the other. Rows must have the same names.
pub fn widens(from: &ColumnType, to: &ColumnType) -> bool {
    use ColumnType::{Array, Bigint, Decimal, Double, Float, Int, Map, Null, Row, Smallint, Tinyint};
    let whole_digits = |precision: &u8, scale: &i8| i16::from(*precision) - i16::from(*scale);
    match (from, to) {
        (Null, _) | (Tinyint, Smallint) | (Tinyint | Smallint, Int | Float) => true,
        (Tinyint | Smallint | Int, Bigint) | (Tinyint | Smallint | Int | Float, Double) => true,
        (Decimal { precision, scale }, Decimal { precision: to_precision, scale: to_scale }) => {
            scale <= to_scale && whole_digits(precision, scale) <= whole_digits(to_precision, to_scale)
        }
        (Array(from), Array(to)) => widens(from, to),
        (Map { key, value }, Map { key: to_key, value: to_value }) => widens(key, to_key) && widens(value, to_value),
        (Row(from), Row(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(a, b)| a.name == b.name && widens(&a.kind, &b.kind))
        }
        _ => from == to,
    }
}

impl Columns {
    pub fn new(options: &Options, _: &Context) -> Result<Self> {
        Ok(Self { schema: options.get("schema")?, picks: options.get("picks")? })
    }

    fn output(&self, input: &Table) -> Table {
        let mut table = self.schema.to_table(&input.name.table);
        table.changelog = input.changelog;
        table
    }

    fn needed(&self, input: &Table) -> Result<Vec<String>> {
        let picked = self.picks.iter().zip(&self.schema.columns);
        let indexes = picked.filter_map(|(pick, column)| Some(index_of(input, pick.as_str()?, column)));
        indexes.map(|index| Ok(input.schema.field(index?).name().clone())).collect()
    }
}

fn index_of(input: &Table, name: &str, column: &Column) -> Result<usize> {
    let index = position_of(name, input.schema.fields().iter().map(|field| field.name().as_str()), false);
    let index = index.ok_or_else(|| Error::config(format!("`{}` has no column `{name}`", input.name)))?;
    match ColumnType::from_arrow(input.schema.field(index).data_type()) {
        Some(kind) if !widens(&kind, &column.kind) => {
            let (from, to) = (type_name(&kind), type_name(&column.kind));
            Err(Error::config(format!("`{name}` is {from}, which does not fit `{}` {to}", column.name)))
        }
        _ => Ok(index),
    }
}

fn has_nanoseconds(kind: &DataType) -> bool {
    match kind {
        DataType::List(member) | DataType::Map(member, _) => has_nanoseconds(member.data_type()),
        DataType::Struct(members) => members.iter().any(|member| has_nanoseconds(member.data_type())),
        kind => matches!(kind, DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond)),
    }
}

impl Transform for Columns {
    fn plan(&mut self, inputs: &[Vec<Table>]) -> Result<TransformPlan> {
        let mut plan = TransformPlan::default();
        for input in inputs.iter().flatten().filter(|input| !input.schema.fields().is_empty()) {
            let mut needs = Pushdown::default();
            // A change is to the whole row, so a changelog is not narrowed.
            needs.columns = Some(self.needed(input)?).filter(|_| !input.changelog);
            plan.needs = Vec::from_iter((needs.columns.is_some() && plan.tables.is_empty()).then_some(needs));
            plan.tables.push(self.output(input));
        }
        Ok(plan)
    }

    fn apply(&mut self, _input: usize, batch: Batch) -> Result<Transformed> {
        let table = Arc::new(self.output(batch.table()));
        let column = |(pick, column): (&Value, &Column)| -> Result<ArrayRef> {
            let kind = column.kind.to_arrow();
            let Some(name) = pick.as_str() else {
                return Ok(take(&array_of(&kind, &[&pick[0]])?, &UInt32Array::from(vec![0; batch.len()]), None)?);
            };
            let values = batch.rows().column(index_of(batch.table(), name, column)?);
            let strictly = CastOptions { safe: false, ..CastOptions::default() };
            let cast = cast_with_options(values, &kind, &strictly)?;
            if has_nanoseconds(values.data_type())
                && &cast_with_options(&cast, values.data_type(), &strictly)? != values
            {
                return Err(Error::data(format!("`{name}` has times finer than a microsecond")).hint("CAST it"));
            }
            Ok(cast)
        };
        let columns: Vec<_> = self.picks.iter().zip(&self.schema.columns).map(column).collect::<Result<_>>()?;
        let required = self.schema.columns.iter().zip(&columns).filter(|(column, _)| !column.nullable);
        let broken: Vec<_> = required.filter(|(_, values)| values.null_count() > 0).collect();
        let mut output = Transformed::from(batch.with_columns(table, columns.clone())?);
        if !broken.is_empty() {
            let mut kept = Vec::new();
            for (row, kind) in batch.kinds().enumerate() {
                // A delete may carry only its key.
                let missing = broken.iter().find(|(_, values)| kind != RowKind::Delete && values.is_null(row));
                let reject =
                    |column: &Column| batch.reject(row, Some(&column.name), "NULL in a column that is NOT NULL");
                output.rejected.extend(missing.map(|(column, _)| reject(column)));
                kept.push(missing.is_none());
            }
            output.batches[0] = output.batches[0].filter(&BooleanArray::from(kept))?;
        }
        Ok(output)
    }
}
