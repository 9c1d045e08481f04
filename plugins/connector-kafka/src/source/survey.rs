//! Looking at the topics: at connection, before each commit, and every few seconds in between.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, unbounded};
use frazil_core::{Cancel, Error, Result};

use super::options::Settings;
use crate::librdkafka::{Client, Deadline, TopicState};

const WATCH_INTERVAL: Duration = Duration::from_secs(3);
const WATCH_LIMIT: Duration = Duration::from_secs(4);
/// A broker may not have heard yet of a topic that was just created.
const SECOND_LOOK: Duration = Duration::from_millis(300);

pub type Topics = BTreeMap<String, TopicState>;

/// Describes those of the topics that exist.
pub fn describe(client: &Client, names: &BTreeSet<String>, deadline: &Deadline) -> Result<Topics> {
    let names: Vec<_> = names.iter().collect();
    let found = client.describe_topics(&names, deadline)?;
    if found.len() < names.len() && deadline.pause(SECOND_LOOK)? {
        client.describe_topics(&names, deadline)
    } else {
        Ok(found)
    }
}

/// The topics that the options name or match now.
pub fn wanted(client: &Client, settings: &Settings, deadline: &Deadline) -> Result<BTreeSet<String>> {
    let mut names: BTreeSet<_> = settings.feeds.iter().flat_map(|feed| feed.topics.names()).cloned().collect();
    if settings.feeds.iter().any(|feed| feed.topics.is_pattern()) {
        names.extend(client.topic_names(deadline)?.into_iter().filter(|name| settings.feed_of(name).is_some()));
    }
    Ok(names)
}

/// What the watcher saw.
pub struct Survey {
    pub topics: Topics,
    /// Whether it is time to take on new topics and partitions.
    pub discovers: bool,
}

/// Surveys the topics on a thread of its own. Fetching alone is silent about a frozen broker or a deleted topic.
pub struct Watcher {
    surveys: Receiver<Result<Survey>>,
    stop: Cancel,
}

impl Watcher {
    pub fn start(client: &Arc<Client>, settings: Arc<Settings>, known: BTreeSet<String>) -> Result<Self> {
        let (stop, (report, surveys)) = (Cancel::default(), unbounded());
        let (client, stopped, unread) = (Arc::downgrade(client), stop.clone(), surveys.clone());
        let interval = settings.discovery.map_or(WATCH_INTERVAL, |discovery| discovery.min(WATCH_INTERVAL));
        let watch = move || {
            let mut discovered = Instant::now();
            while let (Ok(()), Some(client)) = (stopped.sleep(interval), client.upgrade()) {
                let deadline = Deadline::after(WATCH_LIMIT, &stopped);
                let discovers = settings.discovery.is_some_and(|discovery| discovered.elapsed() >= discovery);
                let mut names = known.clone();
                let found = if discovers { wanted(&client, &settings, &deadline) } else { Ok(BTreeSet::new()) };
                let topics = found.and_then(|found| {
                    names.extend(found);
                    describe(&client, &names, &deadline)
                });
                // Only the newest survey counts. If it replaces one that was never read, the next discovers again.
                let replaced = unread.try_iter().count() > 0;
                if discovers && topics.is_ok() && !replaced {
                    discovered = Instant::now();
                }
                let _ = report.send(topics.map(|topics| Survey { topics, discovers }));
            }
        };
        thread::Builder::new().name("kafka-watch".into()).spawn(watch).map_err(Error::other)?;
        Ok(Self { surveys, stop })
    }

    /// The newest survey, once.
    pub fn take(&self) -> Option<Result<Survey>> {
        self.surveys.try_recv().ok()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
