//! When a sink maintains its table: on a thread beside the job, or before a batch job ends.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use frazil_core::{Cancel, Checkpoint, ErrorKind};
use iceberg::spec::Operation;

use super::destination::Destination;
use crate::maintenance::{Effort, Report};
use crate::table::{ancestors, head};
use crate::workers::lock;

const EVERY_COMMITS: u32 = 10;
const NEGLECTED_SNAPSHOTS: usize = 200;
/// A table that gets few commits is still looked at this often.
const EVERY: Duration = Duration::from_secs(600);
/// How long a job that ends waits for a round to notice, and to remove what it had written.
const GRACE: Duration = Duration::from_secs(1);

/// One table at a time is maintained in a process, which bounds the memory and the cores that it takes.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub struct Upkeep {
    destination: Arc<Destination>,
    cancel: Cancel,
    commits: u32,
    last_round: Option<Instant>,
    /// Closes when the round ends.
    running: Option<Receiver<()>>,
}

impl Upkeep {
    pub fn new(destination: Arc<Destination>) -> Self {
        let cancel = Cancel::default();
        let follower = cancel.clone();
        destination.cancel.on_cancel(move || follower.cancel());
        Self { destination, cancel, commits: 0, last_round: None, running: None }
    }

    pub fn after_commit(&mut self, checkpoint: &Checkpoint) {
        let end_of_input = checkpoint.end_of_input;
        self.commits += 1;
        if !checkpoint.housekeeping && (self.commits < EVERY_COMMITS || !self.is_neglected()) {
            return;
        }
        let due =
            end_of_input || self.commits >= EVERY_COMMITS || self.last_round.is_none_or(|last| last.elapsed() >= EVERY);
        if !due
            || !self.destination.is_maintained()
            || !self.is_idle(if end_of_input { Duration::MAX } else { Duration::ZERO })
        {
            return;
        }
        (self.commits, self.last_round) = (0, Some(Instant::now()));
        let (destination, cancel) = (self.destination.clone(), self.cancel.clone());
        if end_of_input {
            return round(&destination, &cancel);
        }
        let (in_progress, ended) = channel();
        let spawned = std::thread::Builder::new().name("maintenance".to_owned()).spawn(move || {
            round(&destination, &cancel);
            drop((destination, in_progress));
        });
        self.running = spawned.ok().map(|_| ended);
    }

    /// The member that should maintain the table may have no rows for it, and so never look at it.
    fn is_neglected(&self) -> bool {
        let metadata = self.destination.last_seen().metadata;
        let recent = ancestors(&metadata, head(&metadata, &self.destination.config.branch));
        recent.take_while(|snapshot| snapshot.summary().operation != Operation::Replace).count() >= NEGLECTED_SNAPSHOTS
    }

    fn is_idle(&self, patience: Duration) -> bool {
        self.running.as_ref().is_none_or(|ended| ended.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected))
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.cancel.cancel();
        self.is_idle(GRACE);
    }
}

/// A failed round harms no data and is tried again, so it does not fail the job.
fn round(destination: &Destination, cancel: &Cancel) {
    let _only = lock(&ONE_AT_A_TIME);
    let table = &destination.config.id;
    match destination.maintain(Effort::Routine, false, cancel) {
        Ok(report) if report == Report::default() => {}
        Ok(report) => log::debug!("table {table}: maintained: {report:?}"),
        Err(error) if error.kind() == ErrorKind::Cancelled => {}
        Err(error) => log::warn!("table {table}: maintenance failed, and will be tried again: {error}"),
    }
}
