//! Frazil's service: resources in a database, a worker process for each job, a REST API and web pages.
//!
//! A request changes a copy of the `catalog` (`edit`), which the `service` checks and stores. `plan` turns each active
//! sink into a [`Task`], and the `supervisor` keeps a worker on it. The server itself loads no plugin.

mod api;
mod catalog;
mod child;
mod confine;
mod decodable;
mod edit;
mod metrics;
mod monitor;
mod plan;
mod resource;
mod run;
mod service;
mod sql;
mod steps;
mod store;
mod submitted;
mod supervisor;
mod task;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use frazil_core::{Error, Result};
pub use metrics::Report;
pub use monitor::monitor;
pub use task::{Definition, Event, Plan, PlannedStep, Task};
use tokio::signal::unix::{SignalKind, signal};

const SHORTEST_TOKEN: usize = 16;

/// How to run a server. Its workers are this program, started as `worker --log-format=json --plugin-dir FOLDER`.
pub struct Config {
    pub listen: SocketAddr,
    pub data_folder: PathBuf,
    pub plugin_folder: PathBuf,
    /// What every request must carry. Only a server on loopback may do without.
    pub token: Option<String>,
    /// The names that clients reach it by, beside `localhost` and IP addresses.
    pub hosts: Vec<String>,
    /// The PEM files of the certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Resources to apply before the first request.
    pub resources: Vec<serde_json::Value>,
}

/// Serves until SIGTERM or SIGINT, and then stops the jobs.
pub fn serve(config: Config) -> Result<()> {
    match &config.token {
        None if !config.listen.ip().is_loopback() => {
            return Err(Error::config(format!("a server on {} needs a token", config.listen))
                .hint("put one in FRAZIL_TOKEN, such as the output of `openssl rand -hex 32`"));
        }
        Some(token) if token.len() < SHORTEST_TOKEN => {
            return Err(Error::config(format!("FRAZIL_TOKEN needs at least {SHORTEST_TOKEN} characters")));
        }
        _ => {}
    }
    tokio::runtime::Runtime::new().map_err(Error::other)?.block_on(listen(config))
}

async fn listen(config: Config) -> Result<()> {
    let acceptor = config.tls.map(|(certificate, key)| tls::acceptor(&certificate, &key)).transpose()?;
    let failed =
        |error| Error::config(error).context(format!("cannot listen on {}", config.listen)).hint("see --listen");
    let listener = tokio::net::TcpListener::bind(config.listen).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::other)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::other)?;

    let service = service::Service::open(&config.data_folder, &config.plugin_folder)?;
    if !config.resources.is_empty() {
        service.apply(api::resources_from(config.resources)?, service::Intent::Apply).await?;
    }
    if acceptor.is_none() && !address.ip().is_loopback() {
        log::warn!("without --tls-certificate, the token and secrets cross the network in the clear");
    }
    log::info!("Listening on {}://{address}", if acceptor.is_some() { "https" } else { "http" });
    let routes = api::routes(service.clone(), api::Gate { token: config.token, hosts: config.hosts });
    let serving = async {
        match acceptor {
            Some(acceptor) => axum::serve(tls::TlsListener::new(listener, acceptor), routes).await,
            None => axum::serve(listener, routes).await,
        }
    };
    let served = tokio::select! {
        served = serving => served.map_err(Error::other),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    log::info!("Stopping: each job commits what it has read");
    service.supervisor.shut_down().await;
    served
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}
