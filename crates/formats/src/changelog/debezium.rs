//! What Debezium's events mean, in JSON and in Avro.

use std::sync::LazyLock;

use frazil_core::{Error, Options, Result, RowKind};
use memchr::memmem::Finder;

use crate::fault::{Fault, Outcome, excerpt};
use crate::json;

const FILTER: &str = "debezium_record_table_filter";
/// The filter's keys, and the fields of an event's `source` that they are compared with.
const FILTER_KEYS: [&str; 3] = ["database_name", "schema_name", "table_name"];
const SOURCE_FIELDS: [&str; 3] = ["db", "schema", "table"];

/// What stands in for a large value that an update did not change.
static PLACEHOLDERS: LazyLock<[Finder<'static>; 5]> = LazyLock::new(|| {
    let text = b"__debezium_unavailable_value";
    // An array of integers has an element for each byte, and one of UUIDs has the text's hash.
    let in_json = text.map(|byte| byte.to_string()).join(",");
    let in_avro = text.map(|byte| [2, 2 * byte, 1]).concat();
    let (base64, uuid) = (b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", b"b68a35a7-17ad-35b3-af2a-ae46edb4545a");
    let all: [&[u8]; 5] = [text, base64, uuid, in_json.as_bytes(), &in_avro];
    all.map(|placeholder| Finder::new(placeholder).into_owned())
});

/// The rows of an event, whose `op` is given as JSON.
pub(crate) fn changes<T>(op: Option<&[u8]>, before: Option<T>, after: Option<T>) -> Outcome<[Option<(RowKind, T)>; 2]> {
    let needed = |row: Option<T>, name| row.ok_or_else(|| lacks(name));
    Ok(match op.ok_or_else(|| lacks("op"))? {
        b"\"c\"" | b"\"r\"" => [None, Some((RowKind::Insert, needed(after, "after")?))],
        // PostgreSQL sends no old row unless the table's replica identity is FULL.
        b"\"u\"" => {
            [before.map(|row| (RowKind::UpdateBefore, row)), Some((RowKind::UpdateAfter, needed(after, "after")?))]
        }
        b"\"d\"" => [Some((RowKind::Delete, needed(before, "before")?)), None],
        b"\"m\"" => [None, None],
        b"\"t\"" => return Err(truncation()),
        other => return Err(unknown_operation("op", other)),
    })
}

/// Writing the placeholder would overwrite the real value. A change of key comes as an insert, which may have one too.
pub(crate) fn check_available(kind: RowKind, row: &[u8]) -> Outcome {
    if !kind.retracts() && PLACEHOLDERS.iter().any(|placeholder| placeholder.find(row).is_some()) {
        let reason = "the row has `__debezium_unavailable_value` in place of a value; set the source table's \
                      REPLICA IDENTITY to FULL, or use Debezium's post processor that selects such columns again";
        return Err(Fault::new(reason));
    }
    Ok(())
}

pub(super) fn lacks(name: &str) -> Fault {
    Fault::new(format!("the event has no `{name}`"))
}

pub(super) fn truncation() -> Fault {
    Fault::new("the event truncates its table, which no row can express")
}

pub(super) fn unknown_operation(field: &str, json: &[u8]) -> Fault {
    Fault::new(format!("the event's `{field}` is {}, which is not an operation", excerpt(json)))
}

/// Which table's events are read.
#[derive(Clone, Debug, Default)]
pub(crate) struct TableFilter([Option<String>; 3]);

impl TableFilter {
    pub fn from_options(options: &Options) -> Result<Self> {
        let mut entries = options.map(FILTER)?;
        let filter = Self(FILTER_KEYS.map(|key| entries.remove(key)));
        let unknown =
            |key| Error::config(format!("`{FILTER}` takes {}, not `{key}`", FILTER_KEYS.join(", "))).option(FILTER);
        entries.into_keys().next().map_or(Ok(filter), |key| Err(unknown(key)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// `source` is the event's, as JSON.
    pub fn admits(&self, source: Option<&[u8]>) -> Outcome<bool> {
        if self.is_empty() {
            return Ok(true);
        }
        let found = json::pick(&mut json::Cursor::new(source.ok_or_else(|| lacks("source"))?), SOURCE_FIELDS)?;
        let matches = |(wanted, found): (&Option<String>, _)| {
            wanted.as_ref().is_none_or(|wanted| json::text_of(found).is_some_and(|found| *found == *wanted.as_bytes()))
        };
        Ok(self.0.iter().zip(found).all(matches))
    }
}
