//! Connectors that go wrong as they are told to.

mod broken;

use frazil_core::{Batch, Checkpoint, Commit, ConnectorSpec, OptionSpec, Plugin, Result, Sink, SinkInfo, Written, log};

const CALLS: [&str; 5] = ["new", "describe", "write", "commit", "drop"];

#[derive(Clone)]
struct Fault {
    call: String,
    hangs: bool,
}

impl Fault {
    fn strike(&self, call: &str) {
        if self.call == call {
            assert!(self.hangs, "as told, in {call}");
            log::info!("hanging in {call}");
            loop {
                std::thread::park();
            }
        }
    }
}

struct Faulty(Fault);

impl Sink for Faulty {
    fn describe(&self) -> SinkInfo {
        self.0.strike("describe");
        let mut info = SinkInfo::new("nowhere");
        info.transient = true;
        info
    }

    fn write(&mut self, _batch: Batch) -> Result<Written> {
        self.0.strike("write");
        Ok(Written::default())
    }

    fn prepare(&mut self, _checkpoint: Checkpoint) -> Result<Box<dyn Commit>> {
        let fault = self.0.clone();
        Ok(Box::new(move || {
            fault.strike("commit");
            Ok(())
        }))
    }
}

impl Drop for Faulty {
    fn drop(&mut self) {
        self.0.strike("drop");
    }
}

fn plugin() -> Plugin {
    let options = [
        OptionSpec::choice("in", &CALLS, "The call that goes wrong.").required(),
        OptionSpec::boolean("hangs", false, "Whether it hangs, deaf to cancelling. If not, it panics."),
    ];
    let spec = ConnectorSpec::new("Faulty", "Panics or hangs.").options(options);
    broken::add_to(Plugin::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))).sink(spec, |options, _| {
        let fault = Fault { call: options.get("in")?, hangs: options.get("hangs")? };
        fault.strike("new");
        Ok(Faulty(fault))
    })
}

frazil_core::export_plugin!(plugin);
