//! The positions that a sink stores with its data, and the check that fences a stale writer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Position, Positions, Result};

const FORMAT_VERSION: u32 = 1;

/// Whose positions these are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    /// The job's identity: its consumer group if it has one, else its name.
    pub identity: String,
    /// Which of the job's sources.
    pub source: String,
}

/// One owner's part of a [`Ledger`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LedgerEntry {
    /// How often the owner was reset. With several targets, positions of an earlier epoch no longer count.
    pub epoch: u64,
    /// A digest of the transforms that the rows passed through.
    pub transforms: Option<String>,
    /// The target holds what every record below these positions made.
    pub positions: Positions,
    /// The offsets at which the job first started, where they are not 0. An audit begins there.
    pub starts: BTreeMap<String, i64>,
    /// The target had rows before the job first started. An audit expects rows that no record explains.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inherited_rows: bool,
}

/// A change to one owner's positions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LedgerUpdate {
    /// Whose positions change.
    pub owner: Owner,
    /// What the writer last read or wrote. `None` replaces the owner's entry whatever it holds.
    pub expected: Option<LedgerEntry>,
    /// The new epoch and digest, and the positions of the splits that moved.
    pub new: LedgerEntry,
    /// Splits that the owner gives up, because another adopts them.
    #[serde(default)]
    pub released: Vec<String>,
}

impl LedgerUpdate {
    /// An update that releases nothing.
    pub fn new(owner: Owner, expected: Option<LedgerEntry>, new: LedgerEntry) -> Self {
        Self { owner, expected, new, released: Vec::new() }
    }
}

/// Every position that one target holds, for every job that writes to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredLedger", into = "StoredLedger")]
pub struct Ledger(BTreeMap<Owner, LedgerEntry>);

impl Ledger {
    /// Reads what [`Self::to_json`] wrote, in this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error| Error::data(format!("the stored positions cannot be read: {error}"));
        match serde_json::from_str::<Versioned>(text).map_err(damaged)?.version {
            FORMAT_VERSION => serde_json::from_str(text).map_err(damaged),
            later => Err(Error::data(format!("the stored positions have format version {later}"))
                .hint(format!("this Frazil reads version {FORMAT_VERSION}; upgrade it"))),
        }
    }

    /// The stored form.
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::other)
    }

    /// Whether no job has positions here.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One owner's entry.
    pub fn get(&self, owner: &Owner) -> Option<&LedgerEntry> {
        self.0.get(owner)
    }

    /// Every entry.
    pub fn entries(&self) -> impl Iterator<Item = (&Owner, &LedgerEntry)> {
        self.0.iter()
    }

    /// The ledger after a commit. A sink calls this on freshly read positions in every attempt, and stores the result
    /// atomically with the rows. Fails with [`ErrorKind::Fenced`] if a split that moves is not where it is expected.
    pub fn advanced(&self, updates: &[LedgerUpdate]) -> Result<Self> {
        let mut ledger = self.clone();
        for update in updates {
            let entry = ledger.0.entry(update.owner.clone()).or_default();
            if let Some(expected) = &update.expected {
                check(update, expected, entry)?;
            }
            if update.expected.is_none() || entry.epoch != update.new.epoch {
                *entry = LedgerEntry::default();
            }
            entry.epoch = update.new.epoch;
            entry.transforms.clone_from(&update.new.transforms);
            entry.positions.extend(update.new.positions.clone());
            entry.inherited_rows |= update.new.inherited_rows;
            entry.starts.extend(update.new.starts.clone());
            entry.starts.retain(|split, _| !update.released.contains(split));
            entry.positions.retain(|split, _| !update.released.contains(split));
            if entry.positions.is_empty() && !update.released.is_empty() {
                ledger.0.remove(&update.owner);
            }
        }
        Ok(ledger)
    }
}

fn check(update: &LedgerUpdate, expected: &LedgerEntry, stored: &LedgerEntry) -> Result<()> {
    let fenced = |what: String| Err(Error::new(ErrorKind::Fenced, format!("job `{}` {what}", update.owner.identity)));
    let offset = |position: Option<&Position>| position.map_or("none".to_owned(), |found| found.offset.to_string());
    for split in update.new.positions.keys().chain(&update.released) {
        let (stored, expected) = (stored.positions.get(split), expected.positions.get(split));
        if stored != expected {
            return fenced(format!("has position {} stored for {split}, not {}", offset(stored), offset(expected)));
        }
    }
    if stored.epoch == expected.epoch { Ok(()) } else { fenced("was reset by another process".to_owned()) }
}

/// Splits are grouped by log id, so that each id is stored once.
#[derive(Serialize, Deserialize)]
struct StoredLedger {
    version: u32,
    jobs: Vec<StoredEntry>,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    #[serde(flatten)]
    owner: Owner,
    epoch: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    transforms: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    starts: BTreeMap<String, i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    inherited_rows: bool,
    logs: Vec<StoredLog>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredLog {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    offsets: BTreeMap<String, i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    cursors: BTreeMap<String, String>,
}

impl From<Ledger> for StoredLedger {
    fn from(ledger: Ledger) -> Self {
        let jobs = ledger.0.into_iter().map(|(owner, entry)| {
            let mut logs = BTreeMap::<_, StoredLog>::new();
            for (split, position) in entry.positions {
                let log = logs.entry(position.log_id).or_default();
                log.cursors.extend(position.cursor.map(|cursor| (split.clone(), cursor)));
                log.offsets.insert(split, position.offset);
            }
            let logs = logs.into_iter().map(|(id, log)| StoredLog { id, ..log }).collect();
            let LedgerEntry { epoch, transforms, starts, inherited_rows, .. } = entry;
            StoredEntry { owner, epoch, transforms, starts, inherited_rows, logs }
        });
        Self { version: FORMAT_VERSION, jobs: jobs.collect() }
    }
}

impl From<StoredLedger> for Ledger {
    fn from(stored: StoredLedger) -> Self {
        let entries = stored.jobs.into_iter().map(|job| {
            let mut positions = Positions::new();
            for mut log in job.logs {
                for (split, offset) in log.offsets {
                    let cursor = log.cursors.remove(&split);
                    positions.insert(split, Position { offset, log_id: log.id.clone(), cursor });
                }
            }
            let StoredEntry { owner, epoch, transforms, starts, inherited_rows, .. } = job;
            (owner, LedgerEntry { epoch, transforms, positions, starts, inherited_rows })
        });
        Self(entries.collect())
    }
}
