//! Taking nested columns apart into Parquet's leaves, with their definition and repetition levels.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use frazil_core::{Error, Result};

/// One scalar column of some rows. Levels are shared with the neighbours that have the same.
pub struct Leaf {
    /// Those that are not null.
    pub values: ArrayRef,
    pub definitions: Arc<Vec<u8>>,
    /// Empty outside lists and maps.
    pub repetitions: Arc<Vec<u8>>,
}

/// The entries that the leaves under a node will have, as far as the path to the node decides them.
#[derive(Clone)]
struct Path {
    definitions: Arc<Vec<u8>>,
    repetitions: Arc<Vec<u8>>,
    /// The definition level of the entries that reach the node. The others met a null or an empty list.
    defined: u8,
    lists: u8,
    /// For each of those entries, its index in the node's array.
    reached: Indices,
}

#[derive(Clone)]
enum Indices {
    Run(Range<usize>),
    Scattered(UInt32Array),
}

/// In the order in which Parquet stores them. No leaf may have a level above 255.
pub fn leaves(rows: &RecordBatch) -> Result<Vec<Leaf>> {
    let (definitions, reached) = (Arc::new(vec![0; rows.num_rows()]), Indices::Run(0..rows.num_rows()));
    let root = Path { definitions, repetitions: Arc::default(), defined: 0, lists: 0, reached };
    let mut leaves = Vec::new();
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        root.visit(field, column, &mut leaves)?;
    }
    Ok(leaves)
}

impl Indices {
    fn iter(&self) -> impl Iterator<Item = usize> {
        let (run, scattered) = match self {
            Self::Run(run) => (run.clone(), &[][..]),
            Self::Scattered(indices) => (0..0, indices.values().as_ref()),
        };
        run.chain(scattered.iter().map(|index| *index as usize))
    }
}

impl Path {
    fn visit(&self, field: &Field, array: &ArrayRef, leaves: &mut Vec<Leaf>) -> Result<()> {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let path = match (field.is_nullable(), &nulls) {
            (true, _) => self.past_optional(nulls.as_ref()),
            (false, Some(nulls)) if self.reached.iter().any(|index| nulls.is_null(index)) => {
                return Err(Error::other(format!("the required column `{}` holds a null", field.name())));
            }
            (false, _) => self.clone(),
        };
        match array.data_type() {
            DataType::Struct(fields) => {
                let mut members = fields.iter().zip(array.as_struct().columns());
                members.try_for_each(|(field, member)| path.visit(field, member, leaves))
            }
            DataType::List(element) => {
                let lists = array.as_list::<i32>();
                path.past_list(lists.value_offsets()).visit(element, lists.values(), leaves)
            }
            DataType::Map(entry, _) => {
                let entries: ArrayRef = Arc::new(array.as_map().entries().clone());
                path.past_list(array.as_map().value_offsets()).visit(entry, &entries, leaves)
            }
            _ => {
                let values = match &path.reached {
                    Indices::Run(run) => array.slice(run.start, run.len()),
                    Indices::Scattered(indices) => take(array, indices, None)?,
                };
                leaves.push(Leaf { values, definitions: path.definitions, repetitions: path.repetitions });
                Ok(())
            }
        }
    }

    fn past_optional(&self, nulls: Option<&NullBuffer>) -> Self {
        let mut definitions: Vec<_> =
            self.definitions.iter().map(|level| level + u8::from(*level == self.defined)).collect();
        let reached = nulls.map_or_else(
            || self.reached.clone(),
            |nulls| {
                let levels = definitions.iter_mut().filter(|level| **level > self.defined);
                let valid = levels.zip(self.reached.iter()).filter_map(|(level, index)| {
                    *level -= u8::from(nulls.is_null(index));
                    nulls.is_valid(index).then_some(index as u32)
                });
                Indices::Scattered(valid.collect::<Vec<_>>().into())
            },
        );
        Self { definitions: Arc::new(definitions), defined: self.defined + 1, reached, ..self.clone() }
    }

    /// Gives each element an entry. A list with none keeps its own.
    fn past_list(&self, offsets: &[i32]) -> Self {
        let elements = |list: usize| offsets[list] as usize..offsets[list + 1] as usize;
        let (reached, count) = match &self.reached {
            Indices::Run(lists) => {
                let run = offsets[lists.start] as usize..offsets[lists.end] as usize;
                (Indices::Run(run.clone()), run.len())
            }
            scattered => {
                let indices: Vec<_> = scattered.iter().flat_map(elements).map(|index| index as u32).collect();
                let count = indices.len();
                (Indices::Scattered(indices.into()), count)
            }
        };
        // Only a list's first entry differs from these.
        let (defined, lists, most) = (self.defined + 1, self.lists + 1, self.definitions.len() + count);
        let (mut definitions, mut repetitions) = (vec![defined; most], vec![lists; most]);
        let (mut lengths, mut at) = (self.reached.iter().map(|list| elements(list).len()), 0);
        for (entry, level) in self.definitions.iter().enumerate() {
            let length = if *level == self.defined { lengths.next().unwrap_or(0) } else { 0 };
            repetitions[at] = self.repetitions.get(entry).copied().unwrap_or(0);
            if length == 0 {
                definitions[at] = *level;
            }
            at += length.max(1);
        }
        definitions.truncate(at);
        repetitions.truncate(at);
        Self { definitions: Arc::new(definitions), repetitions: Arc::new(repetitions), defined, lists, reached }
    }
}
