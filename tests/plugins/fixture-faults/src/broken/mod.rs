//! Connectors that keep every promise but the one that `fault` names, for `frazil plugins verify` to find.

mod sink;
mod source;
mod transform;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use frazil_core::{Batch, ConnectorSpec, Context, Ledger, OptionSpec, Options, Plugin, Result};

/// What the sink writes and the source reads.
#[derive(Default)]
struct Store {
    batches: Vec<Batch>,
    ledger: Ledger,
}

fn store() -> MutexGuard<'static, Store> {
    static STORE: LazyLock<Mutex<Store>> = LazyLock::new(Mutex::default);
    STORE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The role and the check that should fail, as in `sink fencing`.
#[derive(Clone)]
struct Fault(String);

impl Fault {
    fn new(options: &Options) -> Result<Self> {
        options.get("fault").map(Self)
    }

    fn is(&self, name: &str) -> bool {
        self.0 == name
    }
}

pub fn add_to(plugin: Plugin) -> Plugin {
    let fault = OptionSpec::text("fault", "The role and the check that should fail.").required();
    let spec = ConnectorSpec::new("Broken", "Breaks one promise.").options([
        fault,
        OptionSpec::integer("size", 0..=9, "With the fault `sink odd options`, 0 is a panic.").default(1),
    ]);
    let sloppy = ConnectorSpec::new("Sloppy", "Is declared badly.").options([
        OptionSpec::text("password", "Is not secret."),
        OptionSpec::integer("size", 1..=9, "").default(0).alias("password"),
    ]);
    let transform = |options: &Options, _: &Context| Fault::new(options).map(transform::BrokenTransform);
    plugin
        .source(spec.clone(), source::BrokenSource::new)
        .transform(spec.clone(), transform)
        .sink(spec, sink::BrokenSink::new)
        .transform(sloppy, |_, _| Ok(transform::BrokenTransform(Fault(String::new()))))
}
