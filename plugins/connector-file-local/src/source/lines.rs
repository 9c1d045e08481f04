//! Files of JSON lines, CSV or text. This module finds the records; the formats crate reads their values.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use csv_core::{ReadRecordResult, ReaderBuilder};
use frazil_core::schema::{Column, ColumnType, DeclaredSchema};
use frazil_core::{Error, Options, Result};
use frazil_formats::{Decoder, Format};

use super::rows::{BATCH_ROWS, Piece, Rows, position, schema_of};
use super::{HAS_HEADER, SKIPPED_LINES};
use crate::file_type::{DELIMITER, FileType};

const BATCH_BYTES: usize = 4 << 20;
const MAX_RECORD_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const MAX_HEADER_COLUMNS: usize = 10_000;

#[derive(Clone)]
pub struct LineLayout {
    /// The delimiter of a CSV file, in which a quoted value may span lines.
    csv_delimiter: Option<u8>,
    skipped_lines: i64,
    has_header: bool,
    case_sensitive: bool,
}

impl LineLayout {
    /// None for a file type that has no lines.
    pub fn from_options(kind: FileType, options: &Options) -> Result<Option<Self>> {
        let (skipped_lines, has_header) = (options.get(SKIPPED_LINES)?, options.get(HAS_HEADER)?);
        let csv_delimiter = match kind.delimiter(options)?.as_bytes() {
            _ if kind != FileType::Csv => None,
            [delimiter] => Some(*delimiter),
            _ => {
                let long = Error::config("a CSV delimiter is one ASCII character").option(DELIMITER);
                return Err(long.hint("`file_format_type = text` takes any delimiter, but has no quotes"));
            }
        };
        if has_header && kind != FileType::Csv {
            return Err(Error::config(format!("`{HAS_HEADER}` is only for CSV files")).option(HAS_HEADER));
        }
        let case_sensitive = options.get("case_sensitive")?;
        Ok((kind != FileType::Parquet).then_some(Self { csv_delimiter, skipped_lines, has_header, case_sensitive }))
    }

    /// A string column for each name in the file's header, if it has one.
    pub fn header_columns(&self, path: &Path) -> Result<Option<Vec<Column>>> {
        if !self.has_header {
            return Ok(None);
        }
        let names = Records::open(path, self)?.header(self)?.unwrap_or_default();
        Ok(Some(names.into_iter().map(|name| Column::new(name, ColumnType::String)).collect()))
    }

    fn splitter(&self) -> csv_core::Reader {
        ReaderBuilder::new().delimiter(self.csv_delimiter.unwrap_or(b',')).quoting(self.csv_delimiter.is_some()).build()
    }
}

/// The records of a file as they are written, without their line ends. Empty lines are passed over.
struct Records {
    file: BufReader<File>,
    splitter: csv_core::Reader,
    /// The line that reading has reached, and whether the last byte was a `\r`.
    line: i64,
    after_return: bool,
}

fn unreadable(error: std::io::Error) -> Error {
    Error::other(format!("cannot read the file: {error}"))
}

impl Records {
    fn open(path: &Path, layout: &LineLayout) -> Result<Self> {
        let mut file = BufReader::with_capacity(1 << 16, File::open(path).map_err(unreadable)?);
        match file.fill_buf().map_err(unreadable)? {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                return Err(Error::data("the file is UTF-16").hint("save it as UTF-8"));
            }
            [0x1f, 0x8b, ..] => return Err(Error::data("the file is compressed with gzip").hint("unpack it first")),
            start if start.starts_with(BYTE_ORDER_MARK) => file.consume(BYTE_ORDER_MARK.len()),
            _ => {}
        }
        let mut records = Self { file, splitter: layout.splitter(), line: 1, after_return: false };
        while records.line <= layout.skipped_lines {
            let Some(&byte) = records.file.fill_buf().map_err(unreadable)?.first() else { break };
            records.file.consume(1);
            records.count_lines(&[byte]);
        }
        Ok(records)
    }

    fn count_lines(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.line += i64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
            self.after_return = byte == b'\r';
        }
    }

    /// Appends the next record to `out`, and gives its first line.
    fn next(&mut self, out: &mut Vec<u8>) -> Result<Option<i64>> {
        while let Some(&byte @ (b'\r' | b'\n')) = self.file.fill_buf().map_err(unreadable)?.first() {
            self.file.consume(1);
            self.count_lines(&[byte]);
        }
        let (start, line) = (out.len(), self.line);
        // Only the end of the record is wanted, not its values.
        let (mut values, mut ends) = ([0; 512], [0; 32]);
        loop {
            let input = self.file.fill_buf().map_err(unreadable)?;
            let (outcome, taken, ..) = self.splitter.read_record(input, &mut values, &mut ends);
            out.extend_from_slice(&input[..taken]);
            self.file.consume(taken);
            match outcome {
                ReadRecordResult::End => return Ok(None),
                ReadRecordResult::Record => {
                    self.count_lines(&out[start..]);
                    out.truncate(out.len() - usize::from(taken > 0));
                    return Ok(Some(line));
                }
                _ if out.len() - start > MAX_RECORD_BYTES => {
                    let long =
                        Error::data(format!("line {line} begins a record of over {} MiB", MAX_RECORD_BYTES >> 20));
                    return Err(long.hint("look for a quote that is never closed, and check `file_format_type`"));
                }
                _ => {}
            }
        }
    }

    /// The names in the next record; none if the file is empty.
    fn header(&mut self, layout: &LineLayout) -> Result<Option<Vec<String>>> {
        let mut record = Vec::new();
        let Some(line) = self.next(&mut record)? else { return Ok(None) };
        record.push(b'\n');
        let (mut text, mut ends) = (vec![0; record.len()], vec![0; MAX_HEADER_COLUMNS]);
        let (outcome, _, _, count) = layout.splitter().read_record(&record, &mut text, &mut ends);
        let invalid = |problem: String| Error::data(format!("the header on line {line} {problem}"));
        if outcome != ReadRecordResult::Record {
            return Err(invalid(format!("has an unclosed quote, or over {MAX_HEADER_COLUMNS} columns")));
        }
        let (mut names, mut seen, mut start) = (Vec::new(), HashSet::new(), 0);
        for &end in &ends[..count] {
            let name = str::from_utf8(&text[start..end]).map_err(|_| invalid("is not UTF-8".to_owned()))?.trim();
            let name = if name.is_empty() { format!("column_{}", names.len() + 1) } else { name.to_owned() };
            if !seen.insert(name.clone()) {
                return Err(invalid(format!("has `{name}` twice")));
            }
            names.push(name);
            start = end;
        }
        Ok(Some(names))
    }
}

pub struct LineRows {
    records: Records,
    decoder: Box<dyn Decoder>,
    csv_delimiter: Option<u8>,
    /// The file's name, until a line of delimiters alone has been reported.
    unwarned: Option<String>,
}

impl LineRows {
    /// `undeclared` says that `columns` are the file's or the format's own.
    pub fn open(
        path: &Path,
        layout: &LineLayout,
        format: &Format,
        columns: &[Column],
        undeclared: bool,
    ) -> Result<Self> {
        let mut records = Records::open(path, layout)?;
        let header = if layout.has_header { records.header(layout)? } else { None };
        let schema = match header {
            Some(names) => schema_of(&in_header_order(&names, columns, layout.case_sensitive)?),
            None if undeclared => DeclaredSchema::default(),
            None => schema_of(columns),
        };
        let (csv_delimiter, unwarned) = (layout.csv_delimiter, Some(path.display().to_string()));
        Ok(Self { records, decoder: format.decoder(&schema)?, csv_delimiter, unwarned })
    }

    /// Whether a CSV line holds only spaces. One of delimiters alone may be a row of nulls, or a spreadsheet's empty row.
    fn is_blank(&mut self, record: &[u8], line: i64) -> bool {
        let Some(delimiter) = self.csv_delimiter else { return false };
        if record.iter().any(|byte| *byte != delimiter) {
            return record.iter().all(|byte| *byte == b' ');
        }
        if let Some(file) = self.unwarned.take() {
            log::warn!("{file}: line {line} holds only delimiters; such lines are read as rows of nulls");
        }
        false
    }
}

/// The columns where the header has them, with strings in place of those that are not wanted.
fn in_header_order(names: &[String], columns: &[Column], case_sensitive: bool) -> Result<Vec<Column>> {
    let mut ordered: Vec<_> = names.iter().map(|name| Column::new(name, ColumnType::String)).collect();
    let mut taken = HashSet::new();
    for column in columns {
        let index = position(names.iter(), &column.name, case_sensitive)
            .filter(|index| taken.insert(*index))
            .ok_or_else(|| {
                let shown: Vec<_> = names.iter().take(20).map(|name| format!("`{name:.60}`")).collect();
                Error::data(format!("the header lacks the column `{}`; it has {}", column.name, shown.join(", "))).hint(
                    format!("check `{DELIMITER}`, and pass over any title above the header with `{SKIPPED_LINES}`"),
                )
            })?;
        ordered[index] = column.clone();
    }
    Ok(ordered)
}

impl Rows for LineRows {
    fn next(&mut self) -> Result<Option<Piece>> {
        let (mut bytes, mut bounds, mut lines) = (Vec::new(), vec![0], Vec::new());
        while lines.len() < BATCH_ROWS
            && bytes.len() < BATCH_BYTES
            && let Some(line) = self.records.next(&mut bytes)?
        {
            let start = bounds[lines.len()];
            if self.is_blank(&bytes[start..], line) {
                bytes.truncate(start);
            } else {
                lines.push(line);
                bounds.push(bytes.len());
            }
        }
        let records: Vec<_> = bounds.windows(2).map(|bounds| Some(&bytes[bounds[0]..bounds[1]])).collect();
        (!records.is_empty()).then(|| Piece::decode(self.decoder.as_mut(), &records, &lines)).transpose()
    }
}
