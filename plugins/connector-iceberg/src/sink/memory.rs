//! How the job's memory budget is shared among the open tables.

use std::sync::atomic::{AtomicUsize, Ordering};

static OPEN_TABLES: AtomicUsize = AtomicUsize::new(0);

/// One table's claim on the budget. Writers and changes exist twice while a commit runs, so the parts add up to
/// three quarters at the very most.
pub struct Share {
    budget_bytes: usize,
}

impl Share {
    pub fn new(budget_bytes: usize) -> Self {
        OPEN_TABLES.fetch_add(1, Ordering::Relaxed);
        Self { budget_bytes }
    }

    /// For rows that wait and row groups that are open.
    pub fn writers(&self) -> usize {
        self.parts(3)
    }

    /// For the keys of one checkpoint.
    pub fn changes(&self) -> usize {
        self.parts(6)
    }

    pub fn key_index(&self) -> usize {
        self.parts(5)
    }

    pub fn compaction(&self) -> usize {
        self.parts(1)
    }

    fn parts(&self, count: usize) -> usize {
        self.budget_bytes / 32 * count / OPEN_TABLES.load(Ordering::Relaxed).max(1)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        OPEN_TABLES.fetch_sub(1, Ordering::Relaxed);
    }
}
