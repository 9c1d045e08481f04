//! The producer, and what it knows of its topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_core::{Cancel, Error, Result};

use super::options::Settings;
use super::transactions::Transactions;
use crate::librdkafka::{Deadline, Producer};
use crate::properties::Properties;
use crate::topics;

pub const REQUEST_LIMIT: Duration = Duration::from_secs(10);
/// How long a broker may take to create a topic on demand.
const CREATION_LIMIT: Duration = Duration::from_secs(8);
const RECOUNT_INTERVAL: Duration = Duration::from_secs(5);
const MAX_TOPICS: usize = 10_000;

pub struct Output {
    pub transactions: Option<Arc<Transactions>>,
    pub producer: Arc<Producer>,
    pub max_message_bytes: usize,
    /// Each topic's number of partitions, and when that was counted.
    topics: HashMap<String, (usize, Instant)>,
    cancel: Cancel,
}

impl Output {
    /// Fences nobody: that takes [`Transactions::stored`].
    pub fn new(settings: &Settings, cancel: &Cancel) -> Result<Self> {
        let shared = settings.access.load()?;
        let number = |properties: &Properties, name, default| {
            properties.get(name).and_then(|text| text.trim().parse().ok()).unwrap_or(default)
        };
        let max_message_bytes: usize = number(&shared, "message.max.bytes", 1 << 20);
        // The queue must hold the largest message, or that would wait for ever.
        let queue_kib = number(&shared, "queue.buffering.max.kbytes", 32 << 10).max(max_message_bytes / 512);
        // The brokers' own default limit.
        let timeout_ms = number(&shared, "transaction.timeout.ms", 900_000);
        // As in Java, a weaker `acks` gives up idempotence. One request at a time then keeps the order.
        let is_weak = shared.get("acks") == Some("1") || shared.get("enable.idempotence") == Some("false");
        let mut properties = (shared.clone())
            .with_defaults(&[
                ("delivery.timeout.ms", &timeout_ms.min(60_000).to_string()),
                if is_weak { ("max.in.flight.requests.per.connection", "1") } else { ("enable.idempotence", "true") },
                ("partitioner", "murmur2_random"),
            ])
            .with(&[
                ("delivery.report.only.error", "true"),
                ("message.max.bytes", &max_message_bytes.to_string()),
                ("queue.buffering.max.kbytes", &queue_kib.to_string()),
            ]);
        if let Some(names) = &settings.transactions {
            properties = properties
                .with(&[("transactional.id", &names.id), ("transaction.timeout.ms", &timeout_ms.to_string())]);
        }
        let producer = Arc::new(Producer::new(&properties)?);
        let timeout = Duration::from_millis(timeout_ms as u64);
        let transactions = (settings.transactions.clone())
            .map(|names| Arc::new(Transactions::new(producer.clone(), shared, names, timeout, cancel.clone())));
        Ok(Self { transactions, producer, max_message_bytes, topics: HashMap::new(), cancel: cancel.clone() })
    }

    /// Checks that the cluster answers, and changes nothing there.
    pub fn probe(&self, wanted: &[String]) -> Result<()> {
        let (client, deadline) = (self.producer.client(), Deadline::after(REQUEST_LIMIT, &self.cancel));
        if wanted.is_empty() {
            return client.topic_names(&deadline).map(drop);
        }
        let found = client.describe_topics(wanted, &deadline)?;
        match wanted.iter().find(|topic| !found.contains_key(*topic)) {
            Some(topic)
                if client
                    .broker_setting("auto.create.topics.enable", &deadline)
                    .is_ok_and(|setting| setting == "false") =>
            {
                Err(topics::missing(client, topic, &deadline))
            }
            _ => Ok(()),
        }
    }

    /// A topic's number of partitions. It is counted again if it is below `needed`, since topics grow.
    /// A missing topic is created if the brokers do that on demand.
    pub fn partitions(&mut self, topic: &str, needed: usize) -> Result<usize> {
        match self.topics.get(topic) {
            Some((count, when)) if *count >= needed || when.elapsed() < RECOUNT_INTERVAL => return Ok(*count),
            None if self.topics.len() >= MAX_TOPICS => {
                return Err(
                    Error::config(format!("`{topic}` would be one more than {MAX_TOPICS} topics")).option("topic")
                );
            }
            _ => {}
        }
        let (client, deadline) = (self.producer.client(), Deadline::after(REQUEST_LIMIT, &self.cancel));
        let mut creation = None;
        let count = loop {
            if let Some(state) = client.describe_topics(&[topic], &deadline)?.get(topic) {
                break state.partitions.len();
            }
            client.request_topic(topic, &deadline)?;
            if !creation
                .get_or_insert_with(|| Deadline::after(CREATION_LIMIT, &self.cancel))
                .pause(Duration::from_millis(100))?
            {
                return Err(topics::missing(client, topic, &deadline));
            }
        };
        self.topics.insert(topic.to_owned(), (count, Instant::now()));
        Ok(count)
    }
}
