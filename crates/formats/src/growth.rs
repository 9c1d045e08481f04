//! A schema that grows as messages bring new fields. All the decoders of a topic share one, so their types agree.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use frazil_core::schema::{Column, ColumnType};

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
            Growth::Declared => usize::MAX,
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
