//! Rows on local disk, waiting for their file. With thousands of partitions, most cannot have one open.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use arrow::array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use frazil_core::{Error, Result};

/// A file with no name, made when the first rows come.
#[derive(Default)]
pub struct Parking {
    file: Option<File>,
    size: u64,
}

impl Parking {
    pub fn park(&mut self, rows: &RecordBatch) -> Result<Range<u64>> {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(rows)?;
        let bytes = writer.into_inner()?;
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(failed)?;
        self.file.insert(file).write_all(&bytes).map_err(failed)?;
        self.size += bytes.len() as u64;
        Ok(self.size - bytes.len() as u64..self.size)
    }

    pub fn fetch(&self, place: Range<u64>) -> Result<Vec<RecordBatch>> {
        let mut bytes = vec![0; (place.end - place.start) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, place.start)).map_err(failed)?;
        Ok(StreamReader::try_new(bytes.as_slice(), None)?.collect::<Result<_, _>>()?)
    }
}

fn failed(error: io::Error) -> Error {
    Error::unavailable(format!(
        "cannot keep rows in {} until their file is written: {error}",
        std::env::temp_dir().display()
    ))
    .hint("set TMPDIR to a disk with room for one checkpoint's rows")
}
