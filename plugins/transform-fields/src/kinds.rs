//! FilterRowKind and RowKindExtractor, which work on what a row does.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringArray};
use frazil_core::{Batch, ConnectorSpec, OptionSpec, Options, Result, RowKind, Table};

use crate::columns::{Additions, check_absent, text_field};
use crate::per_table::{Plan, Rule, one_of, unknown_name};

const INCLUDE: &str = "include_kinds";
const EXCLUDE: &str = "exclude_kinds";
const COLUMN: &str = "custom_field_name";

pub struct FilterRowKind {
    kept: Vec<RowKind>,
}

impl Rule for FilterRowKind {
    fn spec() -> ConnectorSpec {
        ConnectorSpec::new("FilterRowKind", "Keeps or drops rows by their kind.").options([
            OptionSpec::list(INCLUDE, "The kinds to keep: INSERT, UPDATE_BEFORE, UPDATE_AFTER or DELETE."),
            OptionSpec::list(EXCLUDE, "The kinds to drop."),
        ])
    }

    fn new(options: &Options) -> Result<Self> {
        let option = one_of(options, [INCLUDE, EXCLUDE])?;
        let kind = |name: &String| {
            let unknown = || unknown_name("row kind", name, RowKind::ALL.map(RowKind::name).into_iter()).option(option);
            RowKind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name)).ok_or_else(unknown)
        };
        let listed: Vec<_> = options.get::<Vec<String>>(option)?.iter().map(kind).collect::<Result<_>>()?;
        Ok(Self {
            kept: RowKind::ALL.into_iter().filter(|kind| listed.contains(kind) == (option == INCLUDE)).collect(),
        })
    }

    fn plan(&self, input: &Table) -> Result<Option<Plan>> {
        let (mut output, kept) = (input.clone(), self.kept.clone());
        output.changelog &= kept.iter().any(|kind| *kind != RowKind::Insert);
        Ok(Some(Plan::new(output, move |batch, output| {
            let keep: BooleanArray = batch.kinds().map(|kind| Some(kept.contains(&kind))).collect();
            Ok(batch.with_columns(output, batch.rows().columns().to_vec())?.filter(&keep)?.into())
        })))
    }
}

pub fn kind_column(batch: &Batch, spell: fn(RowKind) -> &'static str) -> ArrayRef {
    Arc::new(batch.kinds().map(|kind| Some(spell(kind))).collect::<StringArray>())
}

pub struct RowKindExtractor {
    column: String,
    spell: fn(RowKind) -> &'static str,
}

impl Rule for RowKindExtractor {
    fn spec() -> ConnectorSpec {
        ConnectorSpec::new("RowKindExtractor", "Makes every row an insert, with its kind in a new column.").options([
            OptionSpec::text(COLUMN, "The new column.").default("row_kind"),
            OptionSpec::choice("transform_type", &["SHORT", "FULL"], "Whether it holds `+I` or `INSERT`.")
                .default("SHORT"),
        ])
    }

    fn new(options: &Options) -> Result<Self> {
        let spell = if options.get::<String>("transform_type")? == "FULL" { RowKind::name } else { RowKind::symbol };
        Ok(Self { column: options.get(COLUMN)?, spell })
    }

    fn plan(&self, input: &Table) -> Result<Option<Plan>> {
        check_absent(input, &self.column, COLUMN)?;
        let (additions, mut output) = Additions::new(input, vec![text_field(&self.column)])?;
        // A log of changes repeats keys, and a sink that trusted them would keep only the last change.
        (output.changelog, output.primary_key, output.unique_key) = (false, Vec::new(), Vec::new());
        let spell = self.spell;
        Ok(Some(Plan::new(output, move |batch, output| {
            let columns = additions.apply(batch, vec![kind_column(batch, spell)]);
            Ok(batch.with_columns(output, columns)?.with_kinds(repeat_n(RowKind::Insert, batch.len()))?.into())
        })))
    }
}
