//! `frazil plugins verify`: makes the engine's calls on one connector, and compares its answers with what the traits
//! promise.

mod options;
mod reading;
mod report;
mod sample;
mod sink;
mod source;
mod subject;
mod transform;
mod writing;

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use frazil_core::engine::Registry;
use frazil_core::{Error, Result, Role};
use report::Report;

#[derive(Args)]
#[command(after_help = "A source is only read. A sink is written only with --write, and is never emptied.")]
pub struct Arguments {
    /// A connector (Kafka), or a plugin (connector-kafka) for all of its connectors
    name: String,

    /// An option of the connector; may be repeated. A list or object is JSON, and a schema is like '{id = bigint}'
    #[arg(short, long = "option", value_name = "NAME=VALUE")]
    options: Vec<String>,

    /// Take the options from this job's steps
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Fill ${NAME} in the job file; may be repeated
    #[arg(short = 'i', long = "variable", value_name = "NAME=VALUE", requires = "config")]
    variables: Vec<String>,

    /// Check only the connectors with this role
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["source", "transform", "sink"]).try_map(role_named))]
    role: Option<Role>,

    /// Write test rows to the sink's real target, where they stay. Give it an empty one
    #[arg(long)]
    write: bool,
}

fn role_named(name: String) -> serde_json::Result<Role> {
    serde_json::from_value(name.to_lowercase().into())
}

pub fn command(arguments: &Arguments, registry: Registry) -> Result<()> {
    let subjects = subject::find(arguments, &Arc::new(registry))?;
    let mut report = Report::default();
    for subject in subjects.iter().filter(|subject| arguments.role.is_none_or(|role| role == subject.role)) {
        report.begin(subject)?;
        report.check("declaration", subject, options::declaration)?;
        report.gate("options", subject, options::construction)?;
        report.check("odd options", subject, options::extremes)?;
        match subject.role {
            Role::Source => source::check(&mut report, subject)?,
            Role::Transform => transform::check(&mut report, subject)?,
            Role::Sink => {
                let reader = subjects.iter().find(|other| other.reads_target_of(subject));
                sink::check(&mut report, subject, reader.cloned(), arguments.write)?;
            }
        }
    }
    let summary = report.summary();
    if report.has_failures() { Err(Error::other(summary)) } else { crate::print(&format!("{summary}\n")) }
}
