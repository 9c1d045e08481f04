//! The threads that encode and decode files. All tables of a job share them.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use frazil_core::Result;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

static POOL: OnceLock<Option<ThreadPool>> = OnceLock::new();

/// Sets the number of threads; the first call in a process decides.
pub fn start(threads: usize) {
    let build =
        || ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "iceberg-work".to_owned()).build().ok();
    POOL.get_or_init(|| (threads > 1).then(build).flatten());
}

/// Applies `work` to every item, side by side, and returns the results in order.
pub fn map<I: Send, O: Send>(items: Vec<I>, work: impl Fn(I) -> Result<O> + Sync) -> Result<Vec<O>> {
    let Some(pool) = POOL.get().and_then(Option::as_ref).filter(|_| items.len() > 1) else {
        return items.into_iter().map(work).collect();
    };
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    pool.in_place_scope(|scope| {
        for (item, result) in items.into_iter().zip(&mut results) {
            scope.spawn(|_| *result = Some(work(item)));
        }
    });
    results.into_iter().flatten().collect()
}

/// Takes a lock whether or not its last holder panicked: that panic fails the job on its own.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
