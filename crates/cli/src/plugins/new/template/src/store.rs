//! The system behind the connector: a folder of files called 0.json, 1.json and so on, each of which is one commit.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;

use frazil_core::{Error, Ledger, Options, Result, serde_json};

/// Values by column name. A null is left out.
pub type Row = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Store {
    pub folder: PathBuf,
}

/// The rows of one commit, and the positions after it.
pub struct Segment {
    pub ledger: Ledger,
    pub rows: Vec<Row>,
}

impl Store {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self { folder: options.get("path")? })
    }

    pub fn has(&self, number: u64) -> Result<bool> {
        self.path(number).try_exists().map_err(|error| self.failed(error))
    }

    pub fn read(&self, number: u64) -> Result<Segment> {
        let path = self.path(number);
        let json = fs::read(&path).map_err(|error| self.failed(error))?;
        let damaged = |error| Error::data(error).context(path.display());
        let (ledger, rows): (String, _) = serde_json::from_slice(&json).map_err(damaged)?;
        Ok(Segment { ledger: Ledger::from_json(&ledger)?, rows })
    }

    /// The number of the next segment, which is at least `known`, and the positions so far.
    pub fn end(&self, known: u64) -> Result<(u64, Ledger)> {
        let mut next = known;
        while self.has(next)? {
            next += 1;
        }
        Ok((next, if next == 0 { Ledger::default() } else { self.read(next - 1)?.ledger }))
    }

    /// Adds a whole segment or nothing. Returns false if another writer has taken the number.
    pub fn add(&self, number: u64, ledger: &Ledger, rows: &[Row]) -> Result<bool> {
        let json = serde_json::to_vec(&(ledger.to_json()?, rows)).map_err(Error::other)?;
        let draft = self.folder.join(format!(".draft-{:x}", RandomState::new().hash_one(number)));
        let publish = || {
            fs::create_dir_all(&self.folder)?;
            let mut file = File::create_new(&draft)?;
            file.write_all(&json)?;
            file.sync_all()?;
            // Unlike a rename, a link never replaces a file.
            fs::hard_link(&draft, self.path(number))?;
            File::open(&self.folder)?.sync_all()
        };
        let published = publish();
        // A draft that stays behind is never read.
        let _ = fs::remove_file(&draft);
        match published {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && self.has(number)? => Ok(false),
            Err(error) => Err(self.failed(error)),
        }
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number}.json"))
    }

    /// For a fault that may pass, such as a server that is down, return `Error::unavailable`: the engine retries.
    fn failed(&self, error: io::Error) -> Error {
        Error::config(format!("cannot use the folder {}: {error}", self.folder.display())).option("path")
    }
}
