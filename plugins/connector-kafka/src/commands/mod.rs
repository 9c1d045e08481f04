//! What the runner can ask of the plugin outside a job.

mod embedded_broker;

pub use embedded_broker::embedded_broker;
use frazil_core::{Options, Result};
use serde_json::{Value, json};

use crate::properties::{Access, Properties};

/// The properties for the options of [`Access`], as a job would write them.
fn properties(written: &Value) -> Result<Properties> {
    let options = Options::resolve(&Access::options(), written.as_object().unwrap_or(&Default::default()))?;
    Access::from_options(&options)?.load()
}

pub fn plain_properties(servers: &str) -> Result<Properties> {
    properties(&json!({ "bootstrap.servers": servers }))
}
