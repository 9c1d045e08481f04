//! Checks rows against the table in place of writing them.
//!
//! Both sides become fingerprints, which are spread over files on local disk and compared a file at a time. So memory
//! stays a small fraction of the table's size.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use frazil_core::{Batch, Cancel, Error, Result, Written};
use iceberg::spec::TableMetadata;
use serde::Serialize;

use super::intake::{self, Intake};
use super::options::Config;
use crate::catalog::Table;
use crate::read::{self, Reader};
use crate::table::head;
use crate::table::manifests::ManifestCache;
use crate::upsert::{Keys, hash_rows};

const SPOOLS: usize = 64;
const EXAMPLES: usize = 5;
/// In place of a split's number: the row is the table's.
const IN_TABLE: u64 = u64::MAX;
/// In place of a row's fingerprint: the record deletes its key.
const DELETED: u64 = 0;

pub struct Auditor {
    /// `None` if it does not exist.
    table: Option<Table>,
    config: Arc<Config>,
    keys: Option<Keys>,
    intake: Intake,
    splits: Vec<String>,
    findings: Vec<Findings>,
    spools: Vec<BufWriter<File>>,
}

/// A row of either side.
#[derive(Clone, Copy)]
struct Print {
    /// Of its key or, in a table that is only appended to, of the whole row.
    identity: [u64; 2],
    values: u64,
    rank: Option<i64>,
    split: u64,
    offset: i64,
}

#[derive(Clone, Default, Serialize)]
struct Findings {
    checked: u64,
    missing: u64,
    doubled: u64,
    different: u64,
    examples: Vec<i64>,
}

impl Auditor {
    /// `metadata` is the table's, or that of the table which the job would create.
    pub fn new(table: Option<Table>, metadata: &TableMetadata, config: Arc<Config>, changelog: bool) -> Result<Self> {
        let keys = intake::keys(metadata, &config, changelog)?;
        let intake = Intake::new(metadata, keys.as_ref(), config.case_sensitive)?;
        let spools =
            (0..SPOOLS).map(|_| tempfile::tempfile().map(BufWriter::new)).collect::<io::Result<_>>().map_err(failed)?;
        Ok(Self { table, config, keys, intake, splits: Vec::new(), findings: Vec::new(), spools })
    }

    pub fn expect(&mut self, mut batch: Batch) -> Result<Written> {
        let mut written = Written::default();
        let accepted = loop {
            match self.intake.accept(batch)? {
                Ok(accepted) => break accepted,
                Err((offered, misfits)) => batch = intake::reject(&offered, misfits, &mut written.rejected)?,
            }
        };
        let Some(origins) = accepted.batch.origins() else { return Ok(written) };
        let splits: Vec<_> = origins.splits.iter().map(|name| self.split_number(name.unwrap_or_default())).collect();
        let mut rows = fingerprints(&accepted.rows)?.into_iter();
        for (index, kind) in accepted.batch.kinds().enumerate() {
            let row = if kind.retracts() { None } else { rows.next() };
            let split = splits[origins.split_of_row[index] as usize];
            let rank = accepted.ranks.as_ref().and_then(|ranks| ranks.is_valid(index).then(|| ranks.value(index)));
            let identity = accepted.hashes.get(index).copied().or(row).unwrap_or_default();
            self.findings[split].checked += 1;
            self.spool(Print {
                identity,
                values: row.map_or(DELETED, values),
                rank,
                split: split as u64,
                offset: origins.offsets[index],
            })?;
        }
        Ok(written)
    }

    pub fn finish(mut self, cancel: &Cancel) -> Result<serde_json::Value> {
        self.table.take().map_or(Ok(()), |table| self.read_table(&table, cancel))?;
        let mut unexplained_rows = 0;
        for spool in std::mem::take(&mut self.spools) {
            cancel.check()?;
            let mut prints = unspool(spool).map_err(failed)?;
            // The sort is stable, so records stay in order and the table's rows follow them.
            prints.sort_by_key(|print| print.identity);
            for alike in prints.chunk_by(|one, other| one.identity == other.identity) {
                match alike.split_at(alike.partition_point(|print| print.split != IN_TABLE)) {
                    ([], rows) => unexplained_rows += rows.len(),
                    // The record that won is out of reach.
                    (records, [row])
                        if records.iter().all(|record| record.rank.is_some() && record.rank < row.rank) =>
                    {
                        unexplained_rows += 1
                    }
                    (records, rows) if self.keys.is_some() => self.compare_key(records, rows),
                    (records, rows) => self.compare_copies(records, rows.len()),
                }
            }
        }
        let splits: BTreeMap<_, _> = self.splits.into_iter().zip(self.findings).collect();
        Ok(serde_json::json!({"splits": splits, "unexplained_rows": unexplained_rows}))
    }

    fn read_table(&mut self, table: &Table, cancel: &Cancel) -> Result<()> {
        let schema = table.metadata.current_schema();
        let reader = Reader::new(table, schema.as_struct().fields())?;
        let keys = self.keys.clone();
        let key_columns = keys.as_ref().map(|keys| keys.columns(schema)).transpose()?;
        for task in
            read::plan(table, &ManifestCache::default().files(table, head(&table.metadata, &self.config.branch))?)?
        {
            for rows in reader.rows(&task)? {
                cancel.check()?;
                let rows = rows?.batch;
                let prints = fingerprints(&rows)?;
                let (identities, ranks) = match keys.as_ref().zip(key_columns.as_ref()) {
                    None => (prints.clone(), None),
                    Some((keys, columns)) => {
                        let columns = columns.iter().map(|column| rows.schema_ref().index_of(&column.name));
                        let keyed = rows.project(&columns.collect::<Result<Vec<_>, _>>()?)?;
                        (keys.hashes(&keyed)?, keys.ranks(&keyed)?)
                    }
                };
                for (index, (identity, row)) in identities.into_iter().zip(prints).enumerate() {
                    let rank = ranks.as_ref().and_then(|ranks| ranks.is_valid(index).then(|| ranks.value(index)));
                    self.spool(Print { identity, values: values(row), rank, split: IN_TABLE, offset: 0 })?;
                }
            }
        }
        Ok(())
    }

    /// Records that make equal rows, and how many such rows the table has.
    fn compare_copies(&mut self, records: &[Print], rows: usize) {
        records.iter().skip(rows).for_each(|record| self.blame(record).missing += 1);
        if rows > records.len() {
            self.blame(&records[0]).doubled += (rows - records.len()) as u64;
        }
    }

    /// The records of one key, and its rows. Where splits race, the last word of any of them may have won.
    fn compare_key(&mut self, records: &[Print], rows: &[Print]) {
        let mut last_words = BTreeMap::<u64, &Print>::new();
        for record in records {
            let word = last_words.entry(record.split).or_insert(record);
            if record.rank.is_none() || word.values == DELETED || record.rank >= word.rank {
                *word = record;
            }
        }
        let best = last_words.values().filter(|word| word.values != DELETED).map(|word| word.rank).max().flatten();
        let winners: Vec<_> =
            last_words.into_values().filter(|word| word.rank >= best || word.values == DELETED).collect();
        let held = rows.first().map_or(DELETED, |row| row.values);
        let stays_deleted =
            rows.is_empty() && records.iter().any(|record| record.values == DELETED && record.rank > best);
        if rows.len() > 1 {
            self.blame(winners[0]).doubled += rows.len() as u64 - 1;
        } else if !stays_deleted && winners.iter().all(|word| word.values != held) {
            let findings = self.blame(winners[0]);
            *if rows.is_empty() { &mut findings.missing } else { &mut findings.different } += 1;
        }
    }

    fn blame(&mut self, record: &Print) -> &mut Findings {
        let findings = &mut self.findings[record.split as usize];
        findings.examples.push(record.offset);
        findings.examples.sort_unstable();
        findings.examples.truncate(EXAMPLES);
        findings
    }

    fn split_number(&mut self, name: &str) -> usize {
        self.splits.iter().position(|known| known == name).unwrap_or_else(|| {
            self.splits.push(name.to_owned());
            self.findings.push(Findings::default());
            self.splits.len() - 1
        })
    }

    fn spool(&mut self, print: Print) -> Result<()> {
        let words = [
            print.identity[0],
            print.identity[1],
            print.values,
            print.rank.unwrap_or(i64::MIN) as u64,
            print.split,
            print.offset as u64,
        ];
        self.spools[print.identity[0] as usize % SPOOLS]
            .write_all(words.map(u64::to_ne_bytes).as_flattened())
            .map_err(failed)
    }
}

fn unspool(spool: BufWriter<File>) -> io::Result<Vec<Print>> {
    let (mut file, mut bytes) = (spool.into_inner()?, Vec::new());
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    let print = |[high, low, values, rank, split, offset]: [u64; 6]| Print {
        identity: [high, low],
        values,
        rank: Some(rank as i64).filter(|rank| *rank != i64::MIN),
        split,
        offset: offset as i64,
    };
    Ok(bytes.as_chunks::<8>().0.as_chunks::<6>().0.iter().map(|words| print(words.map(u64::from_ne_bytes))).collect())
}

fn values(fingerprint: [u64; 2]) -> u64 {
    fingerprint[1].max(DELETED + 1)
}

fn fingerprints(rows: &RecordBatch) -> Result<Vec<[u64; 2]>> {
    hash_rows(&rows.columns().iter().map(read::without_maps).collect::<Result<Vec<_>>>()?)
}

fn failed(error: io::Error) -> Error {
    Error::other(format!("cannot keep the audit's fingerprints in {}: {error}", std::env::temp_dir().display()))
        .hint("set TMPDIR to a disk with 100 bytes free for each record")
}
