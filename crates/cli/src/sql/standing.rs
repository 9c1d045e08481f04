//! The rows of a changelog as they stand.

use std::collections::{BTreeMap, HashMap};

use frazil_core::{Error, Result, Table};

use super::output::Row;

const MAX_ROWS: usize = 1_000_000;

pub struct Standing {
    /// The key's columns; none if equal rows may repeat.
    key: Vec<usize>,
    /// In the order of their last change.
    rows: BTreeMap<u64, Row>,
    numbers: HashMap<Vec<Option<String>>, Vec<u64>>,
    next_number: u64,
}

impl Standing {
    pub fn new(table: &Table) -> Self {
        let key: Option<_> = table.primary_key.iter().map(|name| table.schema.index_of(name).ok()).collect();
        Self { key: key.unwrap_or_default(), rows: BTreeMap::new(), numbers: HashMap::new(), next_number: 0 }
    }

    pub fn apply(&mut self, changes: Vec<Row>) -> Result<()> {
        for row in changes {
            let is_keyed = !self.key.is_empty();
            let key = if is_keyed {
                self.key.iter().map(|index| row.cells[*index].clone()).collect()
            } else {
                row.cells.clone()
            };
            let mut numbers = self.numbers.remove(&key).unwrap_or_default();
            if let Some(replaced) = numbers.pop_if(|_| is_keyed || row.kind.retracts()) {
                self.rows.remove(&replaced);
            }
            if !row.kind.retracts() {
                numbers.push(self.next_number);
                self.rows.insert(self.next_number, row);
                self.next_number += 1;
            }
            self.numbers.extend((!numbers.is_empty()).then_some((key, numbers)));
        }
        if self.len() > MAX_ROWS {
            return Err(Error::config(format!("the result has more than {MAX_ROWS} rows to keep up to date"))
                .hint("add a WHERE, or SET 'sql-client.execution.result-mode' = 'changelog'"));
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The rows that changed last, oldest first.
    pub fn newest(&self, count: usize) -> Vec<&Row> {
        let mut rows: Vec<_> = self.rows.values().rev().take(count).collect();
        rows.reverse();
        rows
    }

    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        self.rows.into_values()
    }
}
