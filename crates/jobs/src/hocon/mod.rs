//! SeaTunnel's dialect of HOCON, of which JSON is a subset: a dot in a key does not nest, and the blocks of a section
//! form a list. No message of this module quotes the text, since any line may hold a secret.

mod files;
mod node;
mod parser;
mod resolve;
mod scanner;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::Path;

pub(crate) use files::read;
use frazil_core::Result;
pub(crate) use node::{Content, Members, Node, Place};

use crate::{Access, Variables};

/// The top-level keys whose blocks are steps.
pub(crate) const STEP_SECTIONS: [&str; 3] = ["source", "transform", "sink"];
/// The key under which a block's name is filed.
pub(crate) const PLUGIN_NAME: &str = "plugin_name";
/// How deep objects, lists, includes and substitutions may nest.
const MAX_NESTING: usize = 64;

/// A file with its includes, merges and substitutions done.
pub(crate) struct Document {
    pub(crate) root: Members,
    /// The top-level keys that some substitution names.
    pub(crate) referenced: HashSet<String>,
}

pub(crate) fn parse(text: &str, path: &Path, variables: &Variables, access: Access) -> Result<Document> {
    resolve::resolve(&parser::parse(text, path, access)?, variables, access)
}
