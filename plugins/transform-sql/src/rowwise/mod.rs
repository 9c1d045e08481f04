//! Runs queries in which each output row comes from one input row. They are compiled once and keep no rows.

mod changes;
mod steps;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat, take_record_batch};
use arrow::datatypes::{Schema, UInt32Type};
use changes::Changes;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use frazil_core::{Batch, Error, Result, RowKind, Table, Transformed};
use steps::{Branch, Failure, Limit, Rows};

use crate::input::record_batch;
use crate::syntax::limits::with_deep_stack;
use crate::values::recast;

/// Deeper expressions might not fit the stack of the engine's thread.
const USUAL_DEPTH: usize = 32;

pub struct RowWise {
    branches: Vec<Branch>,
    pub limits: Vec<Limit>,
    is_deep: bool,
}

/// An output row's place in its piece, its source and its kind.
type Change = (u32, u32, RowKind);

impl RowWise {
    pub fn compile(plan: &LogicalPlan, session: &SessionState) -> Result<Self> {
        let mut limits = Vec::new();
        let branches = steps::compile(plan, session, &mut limits)?;
        Ok(Self { is_deep: branches.iter().any(|branch| branch.depth() > USUAL_DEPTH), branches, limits })
    }

    /// For each output column, the input column that it copies; none unless each row gives at most one row.
    pub fn copies(&self) -> Option<&[Option<String>]> {
        if let [only] = &self.branches[..]
            && !only.unnests()
        {
            Some(&only.copies)
        } else {
            None
        }
    }

    pub fn is_done(&self) -> bool {
        self.branches.iter().all(|branch| branch.is_done(&self.limits))
    }

    pub fn apply(&mut self, input: usize, batch: &Batch, output: &Arc<Table>) -> Result<Transformed> {
        if self.is_deep { with_deep_stack(|| self.run(input, batch, output)) } else { self.run(input, batch, output) }
    }

    /// A record that fails anywhere gives no row at all, so that it can be sent again whole.
    fn run(&mut self, input: usize, batch: &Batch, output: &Arc<Table>) -> Result<Transformed> {
        let mut bad = BTreeMap::new();
        let pieces = loop {
            let (known_bad, mut limits) = (bad.len(), self.limits.clone());
            let reading = self.branches.iter().filter(|branch| branch.input == input);
            let pieces = reading.map(|branch| self.run_branch(branch, batch, &mut limits, &mut bad));
            let pieces: Vec<_> = pieces.collect::<Result<Vec<_>>>()?;
            // Earlier branches have given rows of records that a later one found bad.
            if bad.len() == known_bad || pieces.len() == 1 {
                self.limits = limits;
                break pieces;
            }
        };
        let mut transformed = Transformed::default();
        transformed.batches.extend(merge(pieces, batch, output)?);
        let rejected = bad
            .into_iter()
            .map(|(row, Failure(error, column))| batch.reject(row as usize, column.as_deref(), error.to_string()));
        transformed.rejected = rejected.collect();
        Ok(transformed)
    }

    fn run_branch(
        &self,
        branch: &Branch,
        batch: &Batch,
        limits: &mut Vec<Limit>,
        bad: &mut BTreeMap<u32, Failure>,
    ) -> Result<Piece> {
        let column = |name: &String| {
            batch
                .rows()
                .column_by_name(name)
                .cloned()
                .ok_or_else(|| Error::data(format!("the column `{name}` is gone")))
        };
        let columns = branch.columns.fields().iter().map(|field| column(field.name())).collect::<Result<_>>()?;
        let all = record_batch(&branch.columns, columns, batch.len())?;
        let pick = |sources: Vec<u32>| {
            let sources = UInt32Array::from(sources);
            let is_all = sources.len() == batch.len();
            let values = if is_all || all.num_columns() == 0 {
                all.slice(0, sources.len())
            } else {
                take_record_batch(&all, &sources)?
            };
            Ok::<_, Error>(Rows { values, sources })
        };
        let changes = (!batch.is_insert_only()).then(|| Changes::of(batch, branch));
        changes.as_ref().filter(|_| branch.unnests()).map_or(Ok(()), Changes::require_old_rows)?;
        let is_whole = |row: &u32| {
            !bad.contains_key(row) && changes.as_ref().is_none_or(|changes| !changes.key_only[*row as usize])
        };
        let retracts = |row: u32| changes.as_ref().is_some_and(|changes| changes.kinds[row as usize].retracts());

        // Halves the rows until the bad ones stand alone.
        let (mut waiting, mut parts) = (vec![pick((0..batch.len() as u32).filter(is_whole).collect())?], Vec::new());
        let was_done = branch.is_done(limits);
        while let Some(rows) = waiting.pop().filter(|rows| !rows.sources.is_empty() && !branch.is_done(limits)) {
            let (count, mut after) = (rows.sources.len(), limits.clone());
            match branch.run(rows.slice(0, count), &mut after, &retracts) {
                Ok(part) => {
                    parts.push(part);
                    *limits = after;
                }
                Err(failure) if count == 1 => _ = bad.insert(rows.sources.value(0), failure),
                Err(_) => waiting.extend([rows.slice(count / 2, count - count / 2), rows.slice(0, count / 2)]),
            }
        }
        let Some(changes) = changes.filter(|_| !was_done) else { return Ok(Piece { parts, kinds: None }) };

        let sources: Vec<_> = parts.iter().flat_map(|part| part.sources.values()).copied().collect();
        let end = if branch.is_done(limits) { sources.last().map_or(0, |last| *last as usize) } else { batch.len() };
        let bad: HashSet<_> = bad.keys().copied().collect();
        let deletions = changes.deletions(&sources, &bad, end);
        let kinds = changes.output_kinds(&sources, &deletions, &bad, self.copies().is_some());
        if !deletions.is_empty() {
            parts.push(branch.run_for_keys(pick(deletions)?)?);
        }
        Ok(Piece { parts, kinds: Some(kinds) })
    }
}

/// What one branch made of a batch. Without `kinds`, the rows are inserts.
struct Piece {
    parts: Vec<Rows>,
    kinds: Option<Vec<Option<RowKind>>>,
}

/// Puts the rows in the order of their sources and, for one source, retractions first.
fn merge(pieces: Vec<Piece>, batch: &Batch, output: &Arc<Table>) -> Result<Option<Batch>> {
    let parts: Vec<_> = pieces.iter().flat_map(|piece| &piece.parts).collect();
    let joined = |column: &dyn Fn(&Rows) -> Result<ArrayRef>| match &parts
        .iter()
        .map(|part| column(part))
        .collect::<Result<Vec<_>>>()?[..]
    {
        [only] => Ok::<_, Error>(only.clone()),
        several => Ok(concat(&several.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
    };
    if parts.is_empty() {
        return Ok(None);
    }
    let mut sources = joined(&|part| Ok(Arc::new(part.sources.clone())))?.as_primitive::<UInt32Type>().clone();
    let fields = output.schema.fields().iter().enumerate();
    let columns = fields.map(|(index, field)| joined(&|part| recast(part.values.column(index), field.data_type())));
    let mut values = RecordBatch::try_new(output.schema.clone(), columns.collect::<Result<_>>()?)?;
    let mut kinds = None;
    if pieces.len() > 1 || !batch.is_insert_only() {
        let given = pieces
            .iter()
            .flat_map(|piece| piece.kinds.iter().flatten().copied())
            .chain(std::iter::repeat(Some(RowKind::Insert)));
        let rows =
            (0..).zip(sources.values()).zip(given).filter_map(|((place, source), kind)| Some((place, *source, kind?)));
        let mut rows: Vec<Change> = rows.collect();
        rows.sort_by_key(|(_, source, kind)| (*source, !kind.retracts()));
        values = take_record_batch(&values, &rows.iter().map(|row| row.0).collect::<UInt32Array>())?;
        sources = rows.iter().map(|row| row.1).collect();
        kinds = Some(rows.into_iter().map(|row| row.2));
    }
    // Only the rows' metadata is taken from the input.
    let bare = batch.with_columns(Arc::new(Table::new(output.name.clone(), Arc::new(Schema::empty()))), Vec::new())?;
    let is_every_row = sources.values().iter().copied().eq(0..batch.len() as u32);
    let result = if is_every_row { bare } else { bare.take(&sources)? }
        .with_columns(output.clone(), values.columns().to_vec())?;
    kinds.into_iter().try_fold(result, Batch::with_kinds).map(Some)
}
