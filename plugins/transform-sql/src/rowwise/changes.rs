//! Keeps a changelog true when a query drops or multiplies its rows.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::FieldRef;
use frazil_core::{Batch, Error, Result, RowKind};

use super::steps::Branch;

pub struct Changes {
    pub kinds: Vec<RowKind>,
    /// The retractions that may carry only their key, and so cannot be judged by a filter.
    pub key_only: Vec<bool>,
}

impl Changes {
    pub fn of(batch: &Batch, branch: &Branch) -> Self {
        let (kinds, key): (Vec<_>, _) = (batch.kinds().collect(), &batch.table().primary_key);
        let columns = |wanted: &dyn Fn(&FieldRef) -> bool| -> Vec<&ArrayRef> {
            let all = batch.table().schema.fields().iter().zip(batch.rows().columns());
            all.filter(|(field, _)| wanted(field)).map(|(_, column)| column).collect()
        };
        let (others, read) = (
            columns(&|field| !key.contains(field.name())),
            columns(&|field| branch.columns.index_of(field.name()).is_ok()),
        );
        let only_key = |row| !key.is_empty() && !others.is_empty() && others.iter().all(|column| column.is_null(row));
        // The key may be unknown, and a source may fill the metadata columns of a delete: then any null counts.
        let reads_null = |row| !branch.unnests() && read.iter().any(|column| column.is_null(row));
        let key_only = kinds.iter().enumerate().map(|(row, kind)| match kind {
            RowKind::Delete if !branch.unnests() => reads_null(row),
            RowKind::UpdateBefore if key.is_empty() => reads_null(row),
            _ => kind.retracts() && only_key(row) && (branch.unnests() || reads_null(row)),
        });
        let key_only = key_only.collect();
        Self { kinds, key_only }
    }

    fn is_pair(&self, first: usize) -> bool {
        self.kinds.get(first..first + 2) == Some(&[RowKind::UpdateBefore, RowKind::UpdateAfter])
    }

    fn is_lone_update(&self, row: usize) -> bool {
        self.kinds[row] == RowKind::UpdateAfter && !(row > 0 && self.is_pair(row - 1))
    }

    /// The rows that an earlier value made cannot be taken back without that value.
    pub fn require_old_rows(&self) -> Result<()> {
        if (0..self.kinds.len()).any(|row| self.key_only[row] || self.is_lone_update(row)) {
            return Err(Error::config(
                "UNNEST of a changelog needs the old row of each update and delete, and this one lacks it",
            )
            .hint("run the query in batch mode, or unnest the table after it has landed"));
        }
        Ok(())
    }

    /// The input rows before `end` that gave nothing, but whose key may have to leave the table downstream.
    pub fn deletions(&self, sources: &[u32], bad: &HashSet<u32>, end: usize) -> Vec<u32> {
        let answered: HashSet<_> = sources.iter().collect();
        let deletes = |row: &u32| self.key_only[*row as usize] || self.is_lone_update(*row as usize);
        (0..end as u32).filter(|row| deletes(row) && !answered.contains(row) && !bad.contains(row)).collect()
    }

    /// The kind of each row made from `sources`, then from `deletions`; none for the first half of an update whose
    /// second half is a bad record.
    ///
    /// Sinks that upsert skip `-U`, so it becomes `-D` unless exactly one `+U` takes its place.
    pub fn output_kinds(
        &self,
        sources: &[u32],
        deletions: &[u32],
        bad: &HashSet<u32>,
        one_to_one: bool,
    ) -> Vec<Option<RowKind>> {
        let answered: HashSet<_> = sources.iter().collect();
        let kind = |source: &u32| match (self.kinds[*source as usize], self.is_pair(*source as usize)) {
            (_, true) if bad.contains(&(source + 1)) => None,
            (kind, true) if one_to_one && answered.contains(&(source + 1)) => Some(kind),
            (kind, _) if kind.retracts() || !answered.contains(source) => Some(RowKind::Delete),
            (kind, _) => Some(kind),
        };
        sources.iter().chain(deletions).map(kind).collect()
    }
}
