//! The namespaces of a REST catalog.

use std::collections::HashSet;

use frazil_core::Result;
use http::{Method, StatusCode};
use serde::Deserialize;

use super::client::{parse, refusal};
use super::{Rest, Session};
use crate::catalog::namespaces::Namespaces;
use crate::storage::http::encoded;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    namespaces: Option<Vec<Vec<String>>>,
    next_page_token: Option<String>,
}

impl Namespaces for Rest {
    fn children(&self, parent: &[String]) -> Result<Vec<String>> {
        self.with("listing namespaces", async |Session { client, .. }| {
            let (all, own) = (client.namespaces(), client.namespace(parent));
            let within = if parent.is_empty() { String::new() } else { format!("&parent={}", &own[all.len() + 1..]) };
            let (mut names, mut token, mut used) = (Vec::new(), String::new(), HashSet::new());
            while used.insert(token.clone()) {
                let response = client.get(&format!("{all}?pageToken={}{within}", encoded(&token)), None).await?;
                if response.status() == StatusCode::NOT_FOUND {
                    break;
                }
                let page: Page = parse(&response)?;
                names.extend(page.namespaces.into_iter().flatten().filter_map(|mut levels| levels.pop()));
                token = page.next_page_token.unwrap_or_default();
            }
            Ok(names)
        })
    }

    fn add(&self, namespace: &[String]) -> Result<()> {
        self.with(&format!("creating {}", namespace.join(".")), async |session| {
            session.create_namespace(namespace).await
        })
    }

    fn remove(&self, namespace: &[String]) -> Result<()> {
        self.with(&format!("dropping {}", namespace.join(".")), async |Session { client, .. }| {
            let response = client.change(Method::DELETE, &client.namespace(namespace), None).await?;
            let is_gone = response.status().is_success() || response.status() == StatusCode::NOT_FOUND;
            if is_gone { Ok(()) } else { Err(refusal(&response)) }
        })
    }
}
