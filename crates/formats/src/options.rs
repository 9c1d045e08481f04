//! The formats' options.

use frazil_core::{OptionSpec, Options, Result};

use crate::Format;
use crate::columns::Rules;
use crate::json::Style;
use crate::value::Unit;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub name: &'static str,
    pub rules: Rules,
    pub style: Style,
    pub little_endian: bool,
}

pub(crate) fn specs() -> Vec<OptionSpec> {
    vec![
        OptionSpec::choice("format", Format::NAMES, "How messages are encoded.").default("json"),
        OptionSpec::boolean("case_sensitive", false, "Whether field names must match columns in case too."),
        OptionSpec::boolean("infer_schema", false, "Whether JSON fields that the schema lacks become columns."),
        OptionSpec::choice(
            "epoch_unit",
            &["seconds", "milliseconds", "microseconds", "nanoseconds"],
            "What a bare number in a time or timestamp column counts.",
        ),
    ]
}

impl Settings {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            rules: Rules::default(),
            style: Style { separator: b'T', omit_nulls: false },
            little_endian: false,
        }
    }

    pub fn read(options: &Options, format: &str) -> Result<Self> {
        let mut settings = Self::new(if format == "raw" { "raw" } else { "json" });
        settings.rules.case_sensitive = options.optional("case_sensitive")?.unwrap_or_default();
        settings.rules.infer = options.optional("infer_schema")?.unwrap_or_default();
        settings.rules.epoch_unit = options.optional::<Unit>("epoch_unit")?;
        Ok(settings)
    }
}
