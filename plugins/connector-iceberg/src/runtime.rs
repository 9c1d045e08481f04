//! The tokio runtime that the clients of remote services run on. A job on local disk never starts it.

use std::sync::OnceLock;
use std::time::Duration;

use frazil_core::{Cancel, Error, Result};
use tokio::runtime::{Builder, Runtime};

const THREADS: usize = 2;
const CANCEL_CHECK: Duration = Duration::from_millis(200);

pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || Builder::new_multi_thread().worker_threads(THREADS).thread_name("iceberg-io").enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map_err(|error| Error::other(format!("cannot start I/O threads: {error}")))
}

/// Waits for `work`, and drops it if the job is cancelled first.
pub fn block_on<T>(cancel: &Cancel, work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(async {
        let mut work = std::pin::pin!(work);
        loop {
            cancel.check()?;
            if let Ok(outcome) = tokio::time::timeout(CANCEL_CHECK, &mut work).await {
                return outcome;
            }
        }
    })
}
