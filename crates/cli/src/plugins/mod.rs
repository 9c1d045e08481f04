//! `frazil plugins`.

mod build;
mod describe;
mod folder;
mod install;
mod installation;
mod new;
mod prebuilt;
mod source;
mod verify;

use std::ffi::OsString;
use std::path::Path;

use clap::Subcommand;
use describe::Section;
use folder::Staging;
use frazil_core::engine::Registry;
use frazil_core::{ConnectorSpec, Error, Manifest, Result, Role, suggest};
pub use installation::Installation;

use crate::screen;

const ROLES: [Role; 3] = [Role::Source, Role::Transform, Role::Sink];
/// The name under which the options that belong to no connector are described.
const ENV: &str = "env";

#[derive(Subcommand)]
pub enum Command {
    /// List the installed plugins and their connectors
    List,
    /// Show the options of a plugin or connector
    Describe {
        /// A plugin (connector-kafka), a connector (Kafka), or `env` for the options of every job and step
        name: String,
        /// Print a page of the reference
        #[arg(long)]
        markdown: bool,
    },
    /// Build or fetch plugins, and install all or none. A running job keeps the ones that it opened
    Install(install::Arguments),
    /// Delete plugins from the plugin folder
    Remove {
        #[arg(required = true, value_name = "PLUGIN")]
        names: Vec<String>,
    },
    /// Write a crate with a working source and sink, to start a plugin from
    New(new::Arguments),
    /// Check that a connector keeps the promises of the plugin interface
    Verify(verify::Arguments),
}

impl Command {
    pub fn execute(self, folder: &Path) -> Result<()> {
        match self {
            Self::List => list(&Registry::open(folder)?, folder),
            Self::Describe { name, markdown } => describe(&Registry::open(folder)?, &name, markdown),
            Self::Install(arguments) => install::command(&arguments, folder),
            Self::New(arguments) => new::command(&arguments, &Registry::open(folder)?),
            Self::Verify(arguments) => verify::command(&arguments, open(folder)?),
            Self::Remove { names } => remove(&Staging::open(folder)?, &names),
        }
    }
}

/// The installed plugins, with the advice that suits this installation for one that is missing.
pub fn open(folder: &Path) -> Result<Registry> {
    Ok(Registry::open(folder)?.with_advice(|plugin| Installation::find().advice(plugin)))
}

/// An environment variable, unless it is empty.
fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn connectors(manifest: &Manifest) -> impl Iterator<Item = (Role, &ConnectorSpec)> {
    ROLES.into_iter().flat_map(|role| manifest.connectors(role).iter().map(move |connector| (role, connector)))
}

fn list(registry: &Registry, folder: &Path) -> Result<()> {
    if registry.plugins().next().is_none() {
        let installer = Installation::find().installer();
        screen::say(format!("No plugin is installed in {}; run `{installer}`", folder.display()));
    }
    for (_, manifest) in registry.plugins() {
        match manifest {
            Ok(manifest) => {
                let provided: Vec<_> =
                    connectors(manifest).map(|(role, spec)| format!("{} {role}", spec.name)).collect();
                crate::print(&format!("{:22} {:8} {}\n", manifest.name, manifest.version, provided.join(", ")))?;
            }
            Err(error) => log::warn!("{error}"),
        }
    }
    Ok(())
}

fn describe(registry: &Registry, name: &str, markdown: bool) -> Result<()> {
    let (env_options, step_options) = (frazil_jobs::env_options(), ROLES.map(frazil_jobs::step_options));
    let manifests: Vec<_> = registry.plugins().filter_map(|(_, manifest)| manifest.ok()).collect();
    let mut sections = Vec::new();
    if name.eq_ignore_ascii_case(ENV) {
        let description = "How the whole job runs.";
        sections.push(Section { title: "The env block".to_owned(), description, options: &env_options });
        let description = "What the step takes beside its connector's own options.";
        let step = |(role, options)| Section { title: format!("Every {role}"), description, options };
        sections.extend(ROLES.into_iter().zip(step_options.iter().map(Vec::as_slice)).map(step));
    }
    for manifest in &manifests {
        let named =
            |spec: &ConnectorSpec| [&manifest.name, &spec.name].iter().any(|own| own.eq_ignore_ascii_case(name));
        sections
            .extend(connectors(manifest).filter(|(_, spec)| named(spec)).map(|(role, spec)| Section::of(role, spec)));
    }
    if sections.is_empty() {
        let specs = manifests.iter().flat_map(|manifest| connectors(manifest)).map(|(_, spec)| spec.name.as_str());
        let known = manifests.iter().map(|manifest| manifest.name.as_str()).chain(specs).chain([ENV]);
        return Err(not_installed("plugin or connector", name, known));
    }
    crate::print(&if markdown { describe::markdown(name, &sections) } else { describe::text(&sections) })
}

fn remove(folder: &Staging, names: &[String]) -> Result<()> {
    let installed = folder.installed()?;
    if let Some(unknown) = names.iter().find(|name| !installed.contains(name)) {
        return Err(not_installed("plugin", unknown, installed.iter().map(String::as_str)));
    }
    installed.iter().filter(|name| names.contains(name)).try_for_each(|name| folder.remove(name))
}

fn not_installed<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let hint = suggest(name, known).map(|near| format!("did you mean `{near}`?"));
    Error::config(format!("no {what} called `{name}` is installed"))
        .hint(hint.as_deref().unwrap_or("`frazil plugins list` shows what is"))
}
