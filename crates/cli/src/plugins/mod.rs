//! `frazil plugins`.

mod describe;

use std::env::consts::DLL_EXTENSION;
use std::io;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use describe::Section;
use frazil_core::engine::{self, Registry};
use frazil_core::{ConnectorSpec, Error, Manifest, Result, Role, suggest};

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
    /// Copy built libraries into the plugin folder. A running job keeps the ones that it opened
    Install {
        #[arg(required = true, value_name = "FILE")]
        libraries: Vec<PathBuf>,
    },
    /// Delete plugins from the plugin folder
    Remove {
        #[arg(required = true, value_name = "PLUGIN")]
        names: Vec<String>,
    },
}

impl Command {
    pub fn execute(self, folder: &Path) -> Result<()> {
        match self {
            Self::List => list(&Registry::open(folder)?, folder),
            Self::Describe { name, markdown } => describe(&Registry::open(folder)?, &name, markdown),
            Self::Install { libraries } => libraries.iter().try_for_each(|library| {
                let manifest = engine::install(library, folder)?;
                screen::say(format!("Installed {} {} in {}", manifest.name, manifest.version, folder.display()));
                Ok(())
            }),
            Self::Remove { names } => names.iter().try_for_each(|name| remove(&Registry::open(folder)?, name)),
        }
    }
}

/// `connectors` beside the `bin` that holds this program; for a program in cargo's folder, that of its checkout.
pub fn default_folder() -> PathBuf {
    let program = std::env::current_exe().unwrap_or_default();
    let installation = program.parent().filter(|bin| bin.ends_with("bin")).and_then(Path::parent);
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    installation.or(checkout).unwrap_or(Path::new(".")).join("connectors")
}

fn connectors(manifest: &Manifest) -> impl Iterator<Item = (Role, &ConnectorSpec)> {
    ROLES.into_iter().flat_map(|role| manifest.connectors(role).iter().map(move |connector| (role, connector)))
}

fn list(registry: &Registry, folder: &Path) -> Result<()> {
    if registry.plugins().next().is_none() {
        screen::say(format!("No plugin is installed in {}; run `sh bin/install-plugin.sh`", folder.display()));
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

fn remove(registry: &Registry, name: &str) -> Result<()> {
    let file_name = format!("{name}.{DLL_EXTENSION}");
    let libraries = || registry.plugins().map(|(path, _)| path);
    let Some(library) = libraries().find(|path| path.file_name().is_some_and(|own| *own == *file_name)) else {
        return Err(not_installed("plugin", name, libraries().filter_map(|path| path.file_stem()?.to_str())));
    };
    for file in [library, &library.with_extension("json")] {
        match std::fs::remove_file(file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(Error::config(format!("cannot remove {}: {error}", file.display())));
            }
            _ => {}
        }
    }
    screen::say(format!("Removed {}", library.display()));
    Ok(())
}

fn not_installed<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let hint = suggest(name, known).map(|near| format!("did you mean `{near}`?"));
    Error::config(format!("no {what} called `{name}` is installed"))
        .hint(hint.as_deref().unwrap_or("`frazil plugins list` shows what is"))
}
