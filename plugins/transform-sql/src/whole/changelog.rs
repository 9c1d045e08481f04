//! Reads a changelog as the table that it leaves behind: the last change of each key, unless that is a retraction.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::Transformed;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ident, lit};
use frazil_core::{Batch, Error, Result, Table};

use crate::errors::{Ours, into_datafusion};
use crate::input::Input;

const ORDER: &str = "$order";
const ADDS: &str = "$adds";
const AGE: &str = "$age";

/// The columns that the query's scans of a changelog have beside the table's. `before` rows came before this batch.
pub fn extra_column(name: &str, batch: &Batch, before: i64) -> Option<ArrayRef> {
    match name {
        ORDER => Some(Arc::new(Int64Array::from_iter_values(before..before + batch.len() as i64))),
        ADDS => Some(Arc::new(batch.kinds().map(|kind| Some(!kind.retracts())).collect::<BooleanArray>())),
        _ => None,
    }
}

pub fn materialise(plan: LogicalPlan, tables: &[Table]) -> Result<LogicalPlan> {
    let extra = [Field::new(ORDER, DataType::Int64, true), Field::new(ADDS, DataType::Boolean, true)].map(Arc::new);
    let with_extra = |table: &Table| Schema::new([&table.schema.fields()[..], &extra].concat());
    let inputs: Vec<_> =
        tables.iter().enumerate().map(|(index, table)| Input::new(index, &with_extra(table))).collect();
    let replaced = plan.transform_up_with_subqueries(|node| {
        let input = if let LogicalPlan::TableScan(scan) = &node { Input::of(scan) } else { None };
        let Some(index) = input.map(|input| input.index).filter(|index| tables[*index].changelog) else {
            return Ok(Transformed::no(node));
        };
        if tables[index].primary_key.is_empty() {
            let error = Error::config(format!(
                "`{}` holds updates and deletes, but has no primary key to apply them by",
                tables[index].name
            ));
            return Err(into_datafusion(error.hint("declare its primary key")));
        }
        let key = tables[index].primary_key.iter().map(ident).collect();
        let age = row_number().partition_by(key).order_by(vec![ident(ORDER).sort(false, false)]).build()?.alias(AGE);
        let latest = LogicalPlanBuilder::from(inputs[index].clone().plan().map_err(into_datafusion)?)
            .window([age])?
            .filter(ident(AGE).eq(lit(1_u64)).and(ident(ADDS)))?
            .project(node.schema().columns())?;
        latest.build().map(Transformed::yes)
    });
    replaced.map(|replaced| replaced.data).ours()
}

pub fn is_read_by(scan: &Schema) -> bool {
    scan.index_of(ADDS).is_ok()
}
