//! A row-wise plan, compiled: for each scan, the steps that its rows go through.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, filter, filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use frazil_core::{Error, Result};

use crate::errors::Ours;
use crate::input::{Input, record_batch};
use crate::values::recast;

/// One side of a `UNION ALL`, or the whole query.
pub struct Branch {
    pub input: usize,
    /// The input's columns that it reads.
    pub columns: SchemaRef,
    /// For each output column, the input column that it copies, if any.
    pub copies: Vec<Option<String>>,
    steps: Vec<Step>,
}

#[derive(Clone)]
enum Step {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Vec<Arc<dyn PhysicalExpr>>, SchemaRef),
    Unnest {
        lists: Vec<usize>,
        outer: bool,
        schema: SchemaRef,
    },
    /// The index of its [`Limit`], which branches may share.
    Limit(usize),
}

/// The rows still to skip, and then to pass.
#[derive(Clone, Copy)]
pub struct Limit {
    pub skip: usize,
    pub fetch: usize,
}

/// Rows, and for each the index of the input row that it came from.
pub struct Rows {
    pub values: RecordBatch,
    pub sources: UInt32Array,
}

/// A failed expression, and the column that it was to fill.
pub struct Failure(pub Error, pub Option<String>);

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into(), None)
    }
}

fn nullable(schema: &DFSchema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The plan has only the steps that are no [`crate::obstacle::Obstacle`].
pub fn compile(plan: &LogicalPlan, session: &SessionState, limits: &mut Vec<Limit>) -> Result<Vec<Branch>> {
    let inputs = plan.inputs().into_iter().map(|input| compile(input, session, limits));
    let mut branches: Vec<_> = inputs.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    let physical =
        |expr: &Expr, input: &LogicalPlan| create_physical_expr(expr, input.schema(), session.execution_props()).ours();
    let step = match plan {
        LogicalPlan::TableScan(scan) => {
            let (input, columns) = (Input::of(scan).map_or(0, |input| input.index), nullable(&scan.projected_schema));
            let copies = columns.fields().iter().map(|field| Some(field.name().clone())).collect();
            return Ok(vec![Branch { input, columns, copies, steps: Vec::new() }]);
        }
        LogicalPlan::Filter(step) => Step::Filter(physical(&step.predicate, &step.input)?),
        LogicalPlan::Projection(step) => {
            let copied = |expr: &Expr| {
                step.input.schema().maybe_index_of_column(expr.clone().unalias_nested().data.try_as_col()?)
            };
            for branch in &mut branches {
                branch.copies = step.expr.iter().map(|expr| branch.copies[copied(expr)?].clone()).collect();
            }
            let exprs = step.expr.iter().map(|expr| physical(expr, &step.input));
            Step::Project(exprs.collect::<Result<_>>()?, nullable(&step.schema))
        }
        LogicalPlan::Unnest(step) => {
            let lists = step.list_type_columns.iter().map(|(index, _)| *index).collect();
            Step::Unnest { lists, outer: step.options.preserve_nulls, schema: nullable(&step.schema) }
        }
        LogicalPlan::Limit(step) => {
            let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
                (step.get_skip_type().ours()?, step.get_fetch_type().ours()?)
            else {
                return Err(Error::config("LIMIT and OFFSET take constants"));
            };
            limits.push(Limit { skip, fetch: fetch.unwrap_or(usize::MAX) });
            Step::Limit(limits.len() - 1)
        }
        _ => return Ok(branches),
    };
    branches.iter_mut().for_each(|branch| branch.steps.push(step.clone()));
    Ok(branches)
}

impl Branch {
    pub fn unnests(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Unnest { .. }))
    }

    /// How deep its deepest expression nests.
    pub fn depth(&self) -> usize {
        fn depth<'a>(exprs: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>) -> usize {
            exprs.into_iter().map(|expr| 1 + depth(expr.children())).max().unwrap_or_default()
        }
        depth(self.steps.iter().flat_map(|step| match step {
            Step::Filter(condition) => std::slice::from_ref(condition),
            Step::Project(exprs, _) => exprs,
            _ => &[],
        }))
    }

    pub fn is_done(&self, limits: &[Limit]) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Limit(index) if limits[*index].fetch == 0))
    }

    /// A limit does not count the input rows for which `retracts` holds.
    pub fn run(&self, mut rows: Rows, limits: &mut [Limit], retracts: &dyn Fn(u32) -> bool) -> Result<Rows, Failure> {
        for step in &self.steps {
            rows = match step {
                Step::Filter(condition) => {
                    let keep = recast(&evaluate(condition, &rows.values)?, &DataType::Boolean)?;
                    let sources = filter(&rows.sources, keep.as_boolean())?.as_primitive::<UInt32Type>().clone();
                    Rows { values: filter_record_batch(&rows.values, keep.as_boolean())?, sources }
                }
                Step::Project(exprs, schema) => {
                    let columns = exprs.iter().zip(schema.fields()).map(|(expr, field)| {
                        let column = evaluate(expr, &rows.values).and_then(|column| recast(&column, field.data_type()));
                        column.map_err(|error| {
                            Failure(error, Some(field.name().clone()).filter(|name| !name.starts_with('$')))
                        })
                    });
                    Rows {
                        values: record_batch(schema, columns.collect::<Result<_, _>>()?, rows.sources.len())?,
                        ..rows
                    }
                }
                Step::Unnest { lists, outer, schema } => unnest(&rows, lists, *outer, schema)?,
                Step::Limit(index) => {
                    let limit = &mut limits[*index];
                    let skipped = limit.skip.min(rows.sources.len());
                    limit.skip -= skipped;
                    let passes = |source: &&u32| {
                        let open = limit.fetch > 0;
                        limit.fetch -= usize::from(open && !retracts(**source));
                        open
                    };
                    let passed = rows.sources.values()[skipped..].iter().take_while(passes).count();
                    rows.slice(skipped, passed)
                }
            };
        }
        Ok(rows)
    }

    /// For deletes whose other columns may be missing: no row is filtered, and what cannot be computed is null.
    pub fn run_for_keys(&self, mut rows: Rows) -> Result<Rows> {
        for step in &self.steps {
            if let Step::Project(exprs, schema) = step {
                let columns = exprs
                    .iter()
                    .zip(schema.fields())
                    .map(|(expr, field)| or_null(expr, &rows.values, field.data_type()));
                rows.values = record_batch(schema, columns.collect::<Result<_>>()?, rows.sources.len())?;
            }
        }
        Ok(rows)
    }
}

impl Rows {
    pub fn slice(&self, start: usize, length: usize) -> Self {
        Self { values: self.values.slice(start, length), sources: self.sources.slice(start, length) }
    }
}

fn evaluate(expr: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(rows).and_then(|result| result.into_array(rows.num_rows())).ours()
}

fn or_null(expr: &Arc<dyn PhysicalExpr>, rows: &RecordBatch, data_type: &DataType) -> Result<ArrayRef> {
    match (evaluate(expr, rows), rows.num_rows()) {
        (Ok(column), _) => recast(&column, data_type),
        (Err(_), count @ ..2) => Ok(new_null_array(data_type, count)),
        (Err(_), count) => {
            let halves = [rows.slice(0, count / 2), rows.slice(count / 2, count - count / 2)];
            Ok(concat(&[&or_null(expr, &halves[0], data_type)?, &or_null(expr, &halves[1], data_type)?])?)
        }
    }
}

/// Lists side by side are filled up with nulls to the length of the longest.
fn unnest(rows: &Rows, lists: &[usize], outer: bool, schema: &SchemaRef) -> Result<Rows> {
    let list = |index: usize| rows.values.column(index).as_list::<i32>();
    let length = |index, row| if list(index).is_valid(row) { list(index).value_length(row) as u32 } else { 0 };
    let longest = |row| lists.iter().map(|index| length(*index, row)).fold(u32::from(outer), u32::max);
    let places: Vec<_> =
        (0..rows.sources.len()).flat_map(|row| (0..longest(row)).map(move |place| (row, place))).collect();
    let repeated = UInt32Array::from_iter_values(places.iter().map(|(row, _)| *row as u32));
    let columns = rows.values.columns().iter().enumerate().map(|(index, column)| {
        if !lists.contains(&index) {
            return take(column, &repeated, None);
        }
        let element = |&(row, place): &(usize, u32)| {
            (place < length(index, row)).then(|| list(index).offsets()[row] as u32 + place)
        };
        take(list(index).values(), &places.iter().map(element).collect::<UInt32Array>(), None)
    });
    let values = record_batch(schema, columns.collect::<Result<_, _>>()?, places.len())?;
    Ok(Rows { values, sources: take(&rows.sources, &repeated, None)?.as_primitive::<UInt32Type>().clone() })
}
