//! A schema that grows as messages bring new fields. All the decoders of a topic share one, so their types agree.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use frazil_core::schema::{Column, ColumnType, MAX_DEPTH};
use frazil_core::{Error, Result};

/// How many columns, nested ones included, may come from writers' schemas.
const MAX_DERIVED: usize = 20_000;

#[derive(Debug)]
pub(crate) struct Growing {
    columns: Mutex<Arc<Vec<Column>>>,
    case_sensitive: bool,
}

/// How new columns join the known ones.
#[derive(Clone, Copy)]
pub(crate) enum Growth {
    /// They are guesses: a known column keeps its type, and there may be this many in all.
    Inferred { limit: usize },
    /// A writer's schema declares them: a known column is widened in the ways that Iceberg allows.
    Declared,
}

impl Growing {
    pub fn new(columns: Vec<Column>, case_sensitive: bool) -> Self {
        Self { columns: Mutex::new(Arc::new(columns)), case_sensitive }
    }

    /// The same `Arc` until the schema grows.
    pub fn columns(&self) -> Arc<Vec<Column>> {
        self.columns.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn add(&self, new: &[Column], growth: Growth) {
        let mut known = self.columns.lock().unwrap_or_else(PoisonError::into_inner);
        let room = match growth {
            Growth::Inferred { limit } => limit.saturating_sub(count(&known)),
            Growth::Declared => MAX_DERIVED.saturating_sub(count(&known)),
        };
        let mut grown = Vec::clone(&known);
        Merge { room, widen: matches!(growth, Growth::Declared), case_sensitive: self.case_sensitive }
            .columns(&mut grown, new);
        if grown != **known {
            *known = Arc::new(grown);
        }
    }
}

struct Merge {
    room: usize,
    widen: bool,
    case_sensitive: bool,
}

impl Merge {
    fn columns(&mut self, known: &mut Vec<Column>, new: &[Column]) {
        let exact: HashMap<_, _> = known.iter().map(|column| column.name.clone()).zip(0..).collect();
        let mut alike: HashMap<_, _> = HashMap::new();
        if !self.case_sensitive {
            // A column that the writer names exactly is not also the one that it spells in another case.
            let free = known.iter().zip(0..).filter(|(column, _)| new.iter().all(|other| other.name != column.name));
            alike.extend(free.map(|(column, index)| (column.name.to_lowercase(), index)));
        }
        for column in new {
            match exact.get(&column.name).copied().or_else(|| alike.remove(&column.name.to_lowercase())) {
                Some(index) => self.kind(&mut known[index as usize].kind, &column.kind),
                None => {
                    if let Some(room) = self.room.checked_sub(count(std::slice::from_ref(column))) {
                        self.room = room;
                        known.push(column.clone());
                    }
                }
            }
        }
    }

    fn kind(&mut self, known: &mut ColumnType, new: &ColumnType) {
        use ColumnType::{Array, Bigint, Decimal, Double, Float, Int, Map, Row, Smallint, Tinyint};
        match (&mut *known, new) {
            (Row(known), Row(new)) => self.columns(known, new),
            (Array(known), Array(new)) | (Map { value: known, .. }, Map { value: new, .. }) => self.kind(known, new),
            (Map { value, .. }, Row(members)) => members.iter().for_each(|member| self.kind(value, &member.kind)),
            _ if !self.widen => {}
            (Tinyint, Smallint) | (Tinyint | Smallint, Int) | (Tinyint | Smallint | Int, Bigint) | (Float, Double) => {
                *known = new.clone();
            }
            (Decimal { precision, scale }, Decimal { precision: wider, scale: same }) if scale == same => {
                *precision = (*precision).max(*wider);
            }
            _ => {}
        }
    }
}

fn count(columns: &[Column]) -> usize {
    fn within(kind: &ColumnType) -> usize {
        match kind {
            ColumnType::Row(columns) => count(columns),
            ColumnType::Array(inner) | ColumnType::Map { value: inner, .. } => within(inner),
            _ => 0,
        }
    }
    columns.iter().map(|column| 1 + within(&column.kind)).sum()
}

/// Keeps the columns that are derived from a writer's schema finite, though its types may contain themselves.
pub(crate) struct Derivable<T> {
    enclosing: Vec<T>,
    depth: usize,
    columns: usize,
}

impl<T: PartialEq> Derivable<T> {
    pub fn new() -> Self {
        Self { enclosing: Vec::new(), depth: 0, columns: 0 }
    }

    /// The type that `derive` gives for `nested`, or a string for JSON text if `nested` is within itself.
    pub fn nest(&mut self, nested: T, derive: impl FnOnce(&mut Self) -> Result<ColumnType>) -> Result<ColumnType> {
        if self.enclosing.contains(&nested) {
            return Ok(ColumnType::String);
        }
        self.enclosing.push(nested);
        let kind = self.deepen(derive);
        self.enclosing.pop();
        kind
    }

    /// The type that `derive` gives, or a string for JSON text if it is too deep or a row with no columns.
    pub fn deepen(&mut self, derive: impl FnOnce(&mut Self) -> Result<ColumnType>) -> Result<ColumnType> {
        if self.depth == MAX_DEPTH {
            return Ok(ColumnType::String);
        }
        self.depth += 1;
        let kind = derive(self)?;
        self.depth -= 1;
        self.columns += if let ColumnType::Row(columns) = &kind { columns.len().max(1) } else { 1 };
        if self.columns > MAX_DERIVED {
            let error = Error::config(format!("the writer's schema has more than {MAX_DERIVED} columns"));
            return Err(error.hint("declare the ones that you need in `schema`"));
        }
        Ok(if kind == ColumnType::Row(Vec::new()) { ColumnType::String } else { kind })
    }
}
