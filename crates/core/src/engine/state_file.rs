//! Positions in a local file, for sources none of whose sinks can store them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Batch, Checkpoint, Commit, Error, Ledger, LedgerUpdate, Result, Sink, SinkInfo, Stored, Written};

/// A sink of positions alone. It commits after the real sinks, which makes them at least once.
pub struct StateFile {
    path: PathBuf,
}

/// Where local state is kept: `FRAZIL_STATE_DIR`, else `frazil` in `XDG_STATE_HOME`, else `~/.local/state/frazil`.
pub fn state_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("FRAZIL_STATE_DIR")
        .or_else(|| Some(variable("XDG_STATE_HOME")?.join("frazil")))
        .or_else(|| Some(std::env::home_dir()?.join(".local/state/frazil")))
}

impl StateFile {
    /// `targets` tells apart the jobs of one identity.
    pub fn new(folder: Option<&Path>, identity: &str, targets: &str) -> Result<Self> {
        let folder = (folder.map(Path::to_owned).or_else(state_folder))
            .ok_or_else(|| Error::config("there is no folder for the job's positions").hint("set FRAZIL_STATE_DIR"))?;
        let readable = identity.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' });
        let digest = crc32fast::hash(format!("{identity}\n{targets}").as_bytes());
        Ok(Self { path: folder.join(format!("{}-{digest:08x}.json", readable.take(64).collect::<String>())) })
    }
}

impl Sink for StateFile {
    fn describe(&self) -> SinkInfo {
        SinkInfo { stores_positions: true, ..SinkInfo::new(format!("file {}", self.path.display())) }
    }

    fn stored(&mut self) -> Result<Stored> {
        Ok(Stored { ledger: read(&self.path)?, ..Stored::default() })
    }

    fn write(&mut self, _batch: Batch) -> Result<Written> {
        Err(Error::other("a file of positions takes no rows"))
    }

    fn prepare(&mut self, checkpoint: Checkpoint) -> Result<Box<dyn Commit>> {
        let path = self.path.clone();
        Ok(Box::new(move || {
            let ledger = read(&path)?;
            // The rows are out already, so fencing a second process would only make it repeat them.
            let unfenced = |update: &LedgerUpdate| LedgerUpdate {
                expected: update.expected.as_ref().and(ledger.get(&update.owner).cloned()),
                ..update.clone()
            };
            let json = ledger.advanced(&checkpoint.updates.iter().map(unfenced).collect::<Vec<_>>())?.to_json()?;
            replace(&path, &json).map_err(|error| failed(&path, error))
        }))
    }
}

fn read(path: &Path) -> Result<Ledger> {
    match std::fs::read_to_string(path) {
        Ok(json) => Ledger::from_json(&json).map_err(|error| error.context(path.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Ledger::default()),
        Err(error) => Err(failed(path, error)),
    }
}

fn replace(path: &Path, json: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(json.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn failed(path: &Path, error: io::Error) -> Error {
    Error::config(format!("cannot keep the job's positions in {}: {error}", path.display()))
        .hint("set FRAZIL_STATE_DIR to a folder that can be written")
}
