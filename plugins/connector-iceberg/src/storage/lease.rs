//! A credential that expires, and is renewed in good time.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use frazil_core::Result;

use crate::workers::lock;

const LONGEST_MARGIN: Duration = Duration::from_secs(300);

pub struct Lease<T> {
    held: Mutex<Option<Held<T>>>,
    /// One caller renews while the others wait.
    renewing: tokio::sync::Mutex<()>,
}

/// Times are the wall clock's, which goes on while the machine is suspended.
#[derive(Clone)]
pub struct Held<T> {
    value: T,
    renew_at: Option<SystemTime>,
    expires_at: Option<SystemTime>,
}

impl<T> Held<T> {
    pub fn new(value: T, expires_at: Option<SystemTime>) -> Self {
        let margin =
            |at: SystemTime| (at.duration_since(SystemTime::now()).unwrap_or_default() / 2).min(LONGEST_MARGIN);
        Self { value, renew_at: expires_at.map(|at| at - margin(at)), expires_at }
    }
}

fn is_ahead(time: Option<SystemTime>) -> bool {
    time.is_none_or(|time| SystemTime::now() < time)
}

impl<T: Clone> Lease<T> {
    pub fn new(first: Option<Held<T>>) -> Self {
        Self { held: Mutex::new(first), renewing: tokio::sync::Mutex::default() }
    }

    /// Runs `renew` only when it is due. If that fails, the old value serves for as long as it is valid.
    pub async fn get(&self, renew: impl Future<Output = Result<Held<T>>>) -> Result<T> {
        let _turn = self.renewing.lock().await;
        let old = self.held().clone();
        if let Some(held) = old.as_ref().filter(|held| is_ahead(held.renew_at)) {
            return Ok(held.value.clone());
        }
        match (renew.await, old.filter(|held| is_ahead(held.expires_at))) {
            (Ok(new), _) => Ok(self.held().insert(new).value.clone()),
            (Err(error), Some(old)) => {
                log::warn!("credentials that expire soon could not be renewed: {error}");
                Ok(self.held().insert(Held::new(old.value, old.expires_at)).value.clone())
            }
            (Err(error), None) => Err(error),
        }
    }

    /// The last value, expired or not.
    pub fn last(&self) -> Option<T> {
        self.held().as_ref().map(|held| held.value.clone())
    }

    /// For a value that its service has refused.
    pub fn expire(&self) {
        if let Some(held) = self.held().as_mut() {
            (held.renew_at, held.expires_at) = (Some(SystemTime::UNIX_EPOCH), Some(SystemTime::UNIX_EPOCH));
        }
    }

    fn held(&self) -> MutexGuard<'_, Option<Held<T>>> {
        lock(&self.held)
    }
}
