//! Job files to [`Job`]s.
//!
//! The crate knows no connector. It gives each step its options as written, with their lines; the engine checks them
//! against the connector's declaration and fills in the table placeholders.

#![warn(missing_docs)]

mod hocon;
mod seatunnel;
mod variables;

use std::path::Path;

use frazil_core::job::Job;
use frazil_core::{Error, Result};
pub use seatunnel::{env_options, step_options};
pub use variables::Variables;

/// What a job's text may reach beyond itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It may include files and read environment variables.
    Local,
    /// It may do neither, as befits text that came over the network.
    TextOnly,
}

/// Reads a job file.
pub fn load(path: &Path, variables: &Variables) -> Result<Job> {
    parse(&hocon::read(path)?, path, variables, Access::Local)
}

/// Reads a job from text. `path` names it in messages, gives its language, and is where its includes are looked for.
pub fn parse(text: &str, path: &Path, variables: &Variables, access: Access) -> Result<Job> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")) {
        let unsupported = Error::config("SQL jobs are not supported").context(path.display());
        return Err(unsupported.hint("write the job as a .conf or .json file"));
    }
    seatunnel::job(hocon::parse(text, path, variables, access)?, &path.display().to_string())
}
