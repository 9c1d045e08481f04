//! A place in a table's history, and its stored form: `v1 STEP SNAPSHOT SEQUENCE LIST FILE ROW`, or `v1 empty`.

use std::fmt;
use std::str::FromStr;

use frazil_core::{Error, Result};
use iceberg::spec::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cursor {
    /// Before the table's first snapshot.
    Empty,
    At {
        step: Step,
        snapshot: i64,
        sequence: i64,
        place: Place,
    },
}

/// What is being read of a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Every row that it has.
    Scan,
    /// The rows of the files that it added.
    Added,
    /// How it differs from its parent.
    Changes,
    /// Nothing more.
    Done,
}

const STEPS: [(Step, &str); 4] =
    [(Step::Scan, "scan"), (Step::Added, "added"), (Step::Changes, "changes"), (Step::Done, "done")];

/// The next row of a step. It depends only on the snapshot, not on the job's columns or filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// A manifest or, among changes, the files that lose rows and then those that gain rows.
    pub list: usize,
    pub file: usize,
    pub row: u64,
}

impl Cursor {
    pub fn new(step: Step, snapshot: &Snapshot, place: Place) -> Self {
        Self::At { step, snapshot: snapshot.snapshot_id(), sequence: snapshot.sequence_number(), place }
    }

    pub fn before(step: Step, snapshot: Option<&Snapshot>) -> Self {
        snapshot.map_or(Self::Empty, |snapshot| Self::new(step, snapshot, Place::default()))
    }

    pub fn after(snapshot: Option<&Snapshot>) -> Self {
        Self::before(Step::Done, snapshot)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::At { step, snapshot, sequence, place } = self else { return out.write_str("v1 empty") };
        write!(out, "v1 {} {snapshot} {sequence} {} {} {}", STEPS[*step as usize].1, place.list, place.file, place.row)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || match text.split(' ').collect::<Vec<_>>()[..] {
            ["v1", "empty"] => Some(Self::Empty),
            ["v1", step, snapshot, sequence, list, file, row] => Some(Self::At {
                step: STEPS.iter().find(|(_, name)| *name == step)?.0,
                snapshot: snapshot.parse().ok()?,
                sequence: sequence.parse().ok()?,
                place: Place { list: list.parse().ok()?, file: file.parse().ok()?, row: row.parse().ok()? },
            }),
            _ => None,
        };
        parse().ok_or_else(|| {
            Error::data(format!("the stored position `{text}` is not one that this release can read"))
                .hint("run the release that wrote it, or a later one")
        })
    }
}
