//! A sample of the newest messages, to learn columns from.

use std::collections::BTreeMap;

use frazil_core::Result;

use crate::librdkafka::{Client, Deadline, OffsetQuery, TopicState, read_range};
use crate::properties::Properties;

const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: usize = 16 << 20;
/// A partition's last offset may be a transaction's marker.
const MIN_OFFSETS: usize = 10;

pub struct Sample {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// The last messages of the topics' partitions.
pub fn newest<'a>(
    client: &Client,
    properties: &Properties,
    topics: impl IntoIterator<Item = (&'a String, &'a TopicState)>,
    deadline: &Deadline,
) -> Result<Vec<Sample>> {
    let led = |(topic, state): (&'a String, &'a TopicState)| {
        state.partitions.iter().filter(|(_, led)| **led).map(|(number, _)| (topic.clone(), *number))
    };
    let places: Vec<_> = topics.into_iter().flat_map(led).collect();
    let firsts = client.offsets(&places, OffsetQuery::Earliest, deadline)?;
    let ends = client.offsets(&places, OffsetQuery::LatestCommitted, deadline)?;
    let logs = firsts.into_iter().filter_map(|(place, first)| ends.get(&place).map(|end| (place, first..*end)));
    let logs: BTreeMap<_, _> = logs.filter(|(_, log)| !log.is_empty()).take(MAX_MESSAGES / MIN_OFFSETS).collect();
    let share = (MAX_MESSAGES / logs.len().max(1)) as i64;
    let ranges: Vec<_> =
        logs.into_iter().map(|(place, log)| (place, log.start.max(log.end - share)..log.end)).collect();
    let (mut samples, mut bytes) = (Vec::new(), 0);
    let read = read_range(&properties.for_fetching("10"), &ranges, deadline, |message| {
        if bytes < MAX_BYTES {
            bytes += message.size();
            samples.push(Sample { key: message.key().map(Vec::from), value: message.value().map(Vec::from) });
        }
    });
    match read {
        // Over a slow link, what has arrived will do.
        Err(error) if samples.is_empty() || !error.is_retryable() => Err(error),
        _ => Ok(samples),
    }
}
