//! The `frazil` command. Data goes to standard output, and all else to standard error.

mod demo;
mod init;
mod job_file;
mod maintain;
mod plugins;
mod run;
mod screen;
mod units;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};
use frazil_core::engine::Registry;
use frazil_core::{Error, Result};
use log::LevelFilter;

/// With its feature `override` it also replaces `malloc`, and so serves the plugins and their C libraries.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about, after_help = "Exit status: 0 done or stopped cleanly, 1 failed, 2 bad usage.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// The folder of plugins [default: `connectors` in the installation or checkout]
    #[arg(long, global = true, env = "FRAZIL_PLUGIN_DIR", value_name = "FOLDER", display_order = 100)]
    plugin_dir: Option<PathBuf>,

    /// How much to log
    #[arg(long, global = true, env = "FRAZIL_LOG", value_name = "LEVEL", display_order = 100)]
    #[arg(default_value = "info", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["error", "warn", "info", "debug"]).try_map(|name| name.parse::<LevelFilter>()))]
    log: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Sample a Kafka topic, and print a job that lands it in a table
    Init(init::Arguments),
    /// Run a job in this process
    Run(run::Arguments),
    /// Check a job without moving data
    Check(job_file::CheckArguments),
    /// Compact and clean a job's tables now; safe beside the running job
    Maintain(maintain::Arguments),
    /// List, describe, install and remove plugins
    #[command(subcommand)]
    Plugins(plugins::Command),
    /// Stream sample orders from an embedded broker into a temporary table, and print it
    Demo,
}

fn main() {
    let arguments = Arguments::parse();
    screen::init(arguments.log);
    let failed = execute(arguments).inspect_err(|error| screen::error(error)).is_err();
    // Plugins' threads may still run, so the exit handlers of their C libraries must not.
    signal_hook::low_level::exit(failed.into());
}

fn execute(arguments: Arguments) -> Result<()> {
    let folder = arguments.plugin_dir.unwrap_or_else(plugins::default_folder);
    match arguments.command {
        Command::Init(arguments) => init::command(arguments, &Registry::open(&folder)?),
        Command::Run(arguments) => run::command(&arguments, &Registry::open(&folder)?),
        Command::Check(arguments) => job_file::check(&arguments, &Registry::open(&folder)?),
        Command::Maintain(arguments) => maintain::command(&arguments, &Registry::open(&folder)?),
        Command::Plugins(command) => command.execute(&folder),
        Command::Demo => demo::command(&Registry::open(&folder)?),
    }
}

/// Writes to standard output. A reader that has seen enough, as `head` does, is no error.
fn print(text: &str) -> Result<()> {
    let mut out = io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::other(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}
