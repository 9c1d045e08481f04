//! The table that a query's rows form.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use frazil_core::schema::{COMMENT_KEY, ColumnType, DeclaredSchema};
use frazil_core::{Error, Result, Table, TableName};

use crate::errors::Ours;
use crate::functions::casting;
use crate::values::column_type;
use crate::values::convert::Cast;

/// The name of a result that has no table to take one from.
const UNNAMED: &str = "result";

/// Matches the result to the target's columns by position.
pub fn fit(plan: LogicalPlan, target: &DeclaredSchema) -> Result<LogicalPlan> {
    let (given, wanted) = (plan.schema().fields().len(), target.columns.len());
    if given != wanted {
        let names: Vec<_> = target.columns.iter().map(|column| column.name.as_str()).collect();
        return Err(Error::config(format!(
            "the query gives {given} columns, but its target has {wanted}: {}",
            names.join(", ")
        )));
    }
    let columns = plan.schema().iter().zip(&target.columns).map(|(result, column)| {
        let mut expr = Expr::from(result);
        if *result.1.data_type() != column.kind.to_arrow() {
            let cast =
                column_type(result.1.data_type()).and_then(|from| casting::cast(&from, &column.kind, Cast::Exact));
            expr = casting::apply(cast.map_err(|error| error.context(format!("column `{}`", column.name)))?, expr);
        }
        if !column.nullable {
            expr = casting::apply(casting::required(&column.name, &column.kind), expr);
        }
        Ok(expr.alias(&column.name))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::from(plan).project(columns).and_then(LogicalPlanBuilder::build).ours()
}

/// `copies` names the column of `source` that each result column is, if each row of it gives at most one.
pub fn table(
    plan: &LogicalPlan,
    source: Option<&Table>,
    copies: Option<&[Option<String>]>,
    target: Option<&DeclaredSchema>,
) -> Table {
    let name = source.map_or_else(|| TableName::new(UNNAMED), |source| source.name.clone());
    if let Some(target) = target {
        let mut table = target.to_table(UNNAMED);
        table.name = target.table.clone().unwrap_or(name);
        return table;
    }
    let results = plan.schema().fields();
    let fields = results.iter().enumerate().map(|(index, result)| {
        // An interval becomes text.
        let data_type =
            ColumnType::from_arrow(result.data_type()).map_or(DataType::Utf8, |_| result.data_type().clone());
        let original =
            source.zip(copies).and_then(|(source, copies)| source.schema.field_with_name(copies[index].as_ref()?).ok());
        let comment = original.and_then(|original| original.metadata().get_key_value(COMMENT_KEY));
        Field::new(result.name(), data_type, true)
            .with_metadata(comment.into_iter().map(|(key, text)| (key.clone(), text.clone())).collect())
    });
    let mut table = Table::new(name, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    if let Some((source, copies)) = source.zip(copies) {
        let renamed =
            |name: &String| Some(results[copies.iter().position(|copy| copy.as_ref() == Some(name))?].name().clone());
        let surviving = |key: &[String]| key.iter().map(renamed).collect::<Option<_>>().unwrap_or_default();
        table.primary_key = surviving(&source.primary_key);
        table.unique_key = surviving(&source.unique_key);
        table.partition_keys = surviving(&source.partition_keys);
        table.properties.clone_from(&source.properties);
    }
    table
}

pub fn explanation() -> Table {
    Table::new(TableName::new(UNNAMED), Arc::new(Schema::new(vec![Field::new("plan", DataType::Utf8, true)])))
}
