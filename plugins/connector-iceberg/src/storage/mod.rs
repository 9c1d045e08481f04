//! Files, wherever a table keeps them. A path is a URL, or a local path with no scheme.

mod local;

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use frazil_core::{Error, Result};

use crate::options::Settings;

/// One kind of file system. A write is durable once it has returned.
pub trait Store: Send + Sync {
    /// The whole file, or `None` if there is none.
    fn read(&self, path: &str) -> Result<Option<Bytes>>;
    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes>;
    /// Starts a large file under a name that nobody else uses.
    fn upload(&self, path: &str) -> Result<Box<dyn Upload>>;
    /// Writes a small file, replacing any that is there. Readers see the old one or the new one.
    fn write(&self, path: &str, content: Bytes) -> Result<()>;
    /// Atomically writes a file unless one is there, and says whether it did.
    fn write_new(&self, path: &str, content: Bytes) -> Result<bool>;
    /// What lies directly in a folder and has a name that starts with `prefix`. A missing folder is empty.
    fn list(&self, folder: &str, prefix: &str) -> Result<Vec<Listed>>;
    /// A missing file is no error.
    fn delete(&self, path: &str) -> Result<()>;
    fn delete_folder(&self, folder: &str) -> Result<()>;
    /// Fails unless files can be written in `folder`, which need not exist yet. Leaves nothing behind.
    fn check_writable(&self, folder: &str) -> Result<()>;
}

/// A file being written. Its I/O errors carry a [`frazil_core::Error`]. Dropping it unfinished discards it.
pub trait Upload: Write + Send {
    fn finish(&mut self) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub is_folder: bool,
    pub size: u64,
    pub modified_ms: i64,
}

/// Finds the store for each path. Clones share their connections.
#[derive(Clone)]
pub struct Storage {
    local: Arc<dyn Store>,
}

impl Storage {
    /// Does no I/O.
    pub fn new(_settings: &Settings) -> Result<Self> {
        Ok(Self { local: Arc::new(local::Local) })
    }

    pub fn at(&self, path: &str) -> Result<Arc<dyn Store>> {
        match scheme(path) {
            None | Some("file") => Ok(self.local.clone()),
            Some(other) => Err(Error::config(format!("{path}: the scheme `{other}` is not supported"))),
        }
    }

    /// A file that the table's metadata names, so that it is an error if it is missing.
    pub fn read(&self, path: &str) -> Result<Bytes> {
        self.at(path)?.read(path)?.ok_or_else(|| missing(path))
    }

    pub fn write(&self, path: &str, content: Bytes) -> Result<()> {
        self.at(path)?.write(path, content)
    }
}

pub fn missing(path: &str) -> Error {
    Error::data(format!("{path} is missing")).hint("another program may have expired its snapshot or dropped the table")
}

fn scheme(path: &str) -> Option<&str> {
    path.split_once(":/").map(|(scheme, _)| scheme).filter(|scheme| !scheme.contains('/'))
}

/// A location as tables record it: absolute, and with no trailing slash.
pub fn normalize(location: &str) -> Result<String> {
    let location = location.trim().trim_end_matches('/');
    if matches!(scheme(location), None | Some("file")) {
        let path = std::path::absolute(local::path(location)?)
            .map_err(|error| Error::config(format!("{location}: {error}")))?;
        return Ok(format!("file://{}", path.display()));
    }
    Ok(location.to_owned())
}
