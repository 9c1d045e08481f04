//! The jobs that the shell runs, each on its own thread.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use frazil_core::engine::{self, Counts, Outcome, Registry, RunOptions};
use frazil_core::job::Job;
use frazil_core::{Batch, Error, Result};
use frazil_jobs::flink::text_rows;

use super::shell::TICK;
use crate::screen;

const TIME_TO_COMMIT: Duration = Duration::from_secs(7);
const TIME_TO_UNWIND: Duration = Duration::from_secs(1);

/// The inserts of this session. Clones share one list.
#[derive(Clone)]
pub struct Jobs {
    pub registry: &'static Registry,
    all: Arc<Mutex<Vec<Running>>>,
}

/// A job that was started. Clones share one state.
#[derive(Clone)]
pub struct Running(Arc<Shared>);

struct Shared {
    id: String,
    name: String,
    began: DateTime<Utc>,
    options: RunOptions,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<Outcome>>,
    /// Whether no statement waits for it, so that it must report its own failure.
    detached: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Running {
    pub fn start(job: Job, registry: &'static Registry) -> Self {
        let (id, name) = (format!("{:032x}", fastrand::u128(..)), job.name.clone());
        let shared = Shared { id, name, began: Utc::now(), options: RunOptions::default(), state: Mutex::default() };
        let running = Self(Arc::new(shared));
        let shared = running.0.clone();
        std::thread::spawn(move || {
            let run = std::panic::AssertUnwindSafe(|| engine::run(&job, registry, &shared.options));
            let outcome = std::panic::catch_unwind(run).unwrap_or_else(|_| Err(Error::other("the engine panicked")));
            let mut state = lock(&shared.state);
            if let (Err(error), true) = (&outcome, state.detached) {
                screen::error(error.clone().context(format!("job {}", shared.id)));
            }
            state.outcome = Some(outcome);
        });
        running
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn counts(&self) -> Counts {
        self.0.options.progress.counts()
    }

    pub fn outcome(&self) -> Option<Result<Outcome>> {
        lock(&self.0.state).outcome.clone()
    }

    /// Leaves the job to itself, unless it has ended.
    pub fn detach(&self) -> bool {
        let mut state = lock(&self.0.state);
        state.detached = state.outcome.is_none();
        state.detached
    }

    /// Has it commit what it has read, and waits for that.
    pub fn stop(&self) -> Result<()> {
        stop(std::slice::from_ref(self))
    }

    /// Ends it with no further commit.
    pub fn abort(&self) {
        self.0.options.control.abort();
        have_ended(std::slice::from_ref(self), TIME_TO_UNWIND);
    }

    fn status(&self) -> &'static str {
        match self.outcome() {
            None => "RUNNING",
            Some(Ok(Outcome::Finished)) => "FINISHED",
            Some(Ok(Outcome::Stopped)) => "CANCELED",
            Some(Err(_)) => "FAILED",
        }
    }
}

fn have_ended(jobs: &[Running], patience: Duration) -> bool {
    let (deadline, all_ended) = (Instant::now() + patience, || jobs.iter().all(|job| job.outcome().is_some()));
    while !all_ended() && Instant::now() < deadline {
        std::thread::sleep(TICK);
    }
    all_ended()
}

fn stop(jobs: &[Running]) -> Result<()> {
    jobs.iter().for_each(|job| job.0.options.control.stop());
    if have_ended(jobs, TIME_TO_COMMIT) {
        return Ok(());
    }
    jobs.iter().for_each(|job| job.0.options.control.abort());
    have_ended(jobs, TIME_TO_UNWIND);
    Err(Error::other("aborted: the last commit did not end in time"))
}

impl Jobs {
    pub fn new(registry: &'static Registry) -> Self {
        Self { registry, all: Arc::default() }
    }

    pub fn submit(&self, job: Job) -> Running {
        let running = Running::start(job, self.registry);
        lock(&self.all).push(running.clone());
        running
    }

    /// The job with this id, or else the newest with this name.
    pub fn find(&self, id: &str) -> Result<Running> {
        let found = lock(&self.all).iter().rfind(|job| job.0.id == id || job.0.name == id).cloned();
        found.ok_or_else(|| Error::config(format!("this shell has no job '{id}'")).hint("SHOW JOBS lists them"))
    }

    pub fn any_running(&self) -> bool {
        lock(&self.all).iter().any(|job| job.outcome().is_none())
    }

    pub fn any_failed(&self) -> bool {
        lock(&self.all).iter().any(|job| matches!(job.outcome(), Some(Err(_))))
    }

    pub fn stop_all(&self) -> Result<()> {
        let all = lock(&self.all).clone();
        stop(&all)
    }

    pub fn listing(&self) -> Result<Batch> {
        let row = |job: &Running| {
            let (Shared { id, name, began, .. }, written) = (&*job.0, job.counts().committed.to_string());
            [id.clone(), name.clone(), job.status().to_owned(), began.format("%FT%T%.3f").to_string(), written]
        };
        text_rows(["job id", "job name", "status", "start time", "rows written"], lock(&self.all).iter().map(row))
    }
}
