//! `frazil query` and `frazil apply`.

use clap::Args;
use frazil_core::{Error, Result};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, Form, read_input};
use super::output::documents;
use crate::screen::say;

#[derive(Args)]
pub struct Query {
    /// Only those with this name
    #[arg(long)]
    name: Option<String>,
    /// Only those of this kind
    #[arg(long, value_parser = ["connection", "stream", "pipeline", "secret", "chart"])]
    kind: Option<String>,
    /// Include metadata.id
    #[arg(long)]
    keep_ids: bool,
    /// Leave out spec
    #[arg(long)]
    no_spec: bool,
    #[command(flatten)]
    client: Client,
}

impl Query {
    pub fn execute(&self) -> Result<()> {
        // One `yq` prints strings as JSON, and no name has a quote.
        let filter =
            [("name", self.name.as_deref().map(|name| name.trim_matches('"'))), ("kind", self.kind.as_deref())];
        let mut found = self.client.list(self.client.api(Method::GET, &["resources"])?.query(&filter))?;
        for document in found.iter_mut().filter_map(Value::as_object_mut) {
            document.retain(|key, _| key != "spec" || !self.no_spec);
            if let Some(Value::Object(metadata)) = document.get_mut("metadata") {
                metadata.retain(|key, _| key != "id" || self.keep_ids);
            }
        }
        if found.is_empty() {
            say("No resource matches");
        }
        documents(&found, self.client.output.unwrap_or(Form::Yaml))
    }
}

#[derive(Args)]
pub struct Apply {
    /// YAML files, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: Client,
}

impl Apply {
    pub fn execute(&self) -> Result<()> {
        let mut wanted = Vec::new();
        for file in &self.files {
            for document in serde_norway::Deserializer::from_str(&read_input(file)?) {
                let document = Value::deserialize(document).map_err(|error| Error::config(error).context(file))?;
                wanted.extend((!document.is_null()).then_some(document));
            }
        }
        let request = self.client.api(Method::POST, &["apply"])?.query(&[("dry_run", self.dry_run)]).json(&wanted);
        documents(&self.client.list(request)?, self.client.output.unwrap_or(Form::Yaml))?;
        if self.dry_run {
            say("This was a dry run: nothing has changed");
        }
        Ok(())
    }
}
