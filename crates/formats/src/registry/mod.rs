//! A schema registry with Confluent's API, and the framing of messages that name its schemas.

mod framing;
mod http;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub(crate) use framing::{FramedReader, FramedWriter, Subject};
use frazil_core::{Error, Result};
pub(crate) use http::Connection;
use serde::Deserialize;
use serde_json::json;

const MAX_CACHED: usize = 10_000;
const MAX_REFERENCES: usize = 500;

/// Every registry in use, so that many topics share one cache and one connection.
static IN_USE: Mutex<Vec<Weak<Registry>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Language {
    #[default]
    Avro,
    Protobuf,
    Json,
}

/// A schema and all that it refers to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    pub language: Language,
    pub text: String,
    /// The name and text of each, after those that it refers to itself.
    pub references: Vec<(String, String)>,
}

impl Source {
    pub fn new(language: Language, text: impl Into<String>) -> Self {
        Self { language, text: text.into(), references: Vec::new() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    id: Option<u32>,
    schema: String,
    schema_type: Option<Language>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Id {
    id: u32,
}

#[derive(Debug)]
pub(crate) struct Registry {
    http: http::Http,
    by_id: Mutex<HashMap<u32, Arc<Source>>>,
}

impl Registry {
    /// Does no I/O.
    pub fn shared(connection: Connection) -> Arc<Self> {
        let mut in_use = lock(&IN_USE);
        in_use.retain(|registry| registry.strong_count() > 0);
        let same = in_use.iter().filter_map(Weak::upgrade).find(|registry| registry.http.connection == connection);
        same.unwrap_or_else(|| {
            let registry = Arc::new(Self { http: http::Http::new(connection), by_id: Mutex::default() });
            in_use.push(Arc::downgrade(&registry));
            registry
        })
    }

    /// `None` if the registry answers that it has no such schema.
    fn schema(&self, id: u32) -> Result<Option<Arc<Source>>> {
        if let Some(source) = lock(&self.by_id).get(&id) {
            return Ok(Some(source.clone()));
        }
        // Ids are Java integers, and the registry answers a larger one as it does a wrong path.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        let Some(reply) = self.http.call(&["schemas", "ids", &id.to_string()], "", None)? else { return Ok(None) };
        let source = Arc::new(self.resolve(reply)?);
        let mut by_id = lock(&self.by_id);
        if by_id.len() >= MAX_CACHED {
            by_id.clear();
        }
        by_id.insert(id, source.clone());
        Ok(Some(source))
    }

    /// The id and schema of a subject's newest version.
    fn latest(&self, subject: &str) -> Result<Option<(u32, Source)>> {
        let Some(reply) = self.http.call::<Reply>(&["subjects", subject, "versions", "latest"], "", None)? else {
            return Ok(None);
        };
        let id = reply.id.ok_or_else(|| Error::other(format!("the schema registry gave no id for `{subject}`")))?;
        Ok(Some((id, self.resolve(reply)?)))
    }

    /// The id of a schema under a subject. With `register`, the schema is added if it is new.
    fn id_of(&self, subject: &str, source: &Source, register: bool) -> Result<Option<u32>> {
        let mut body = json!({"schema": source.text});
        if source.language != Language::Avro {
            body["schemaType"] = json!(source.language);
        }
        let path = ["subjects", subject, "versions"];
        Ok(self.http.call::<Id>(&path[..if register { 3 } else { 2 }], "", Some(&body))?.map(|reply| reply.id))
    }

    fn resolve(&self, reply: Reply) -> Result<Source> {
        let mut source = Source::new(reply.schema_type.unwrap_or_default(), reply.schema);
        self.follow(reply.references.unwrap_or_default(), &mut HashSet::new(), &mut source.references)?;
        Ok(source)
    }

    fn follow(
        &self,
        references: Vec<Reference>,
        seen: &mut HashSet<String>,
        out: &mut Vec<(String, String)>,
    ) -> Result<()> {
        for Reference { name, subject, version } in references {
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                return Err(Error::data(format!("a schema refers to more than {MAX_REFERENCES} others")));
            }
            let version = if version < 0 { "latest".to_owned() } else { version.to_string() };
            // Old messages outlive the soft deletion of what their schema refers to.
            let reply = self.http.call::<Reply>(&["subjects", &subject, "versions", &version], "deleted=true", None)?;
            let reply = reply.ok_or_else(|| {
                Error::data(format!("a schema refers to version {version} of `{subject}`, which the registry lacks"))
            })?;
            self.follow(reply.references.unwrap_or_default(), seen, out)?;
            out.push((name, reply.schema));
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
