//! A look at a topic's newest messages, for `frazil init`.

use std::collections::BTreeMap;
use std::time::Duration;

use frazil_core::{Cancel, Error, OptionSpec, Options, Result};
use frazil_formats::Format;
use serde_json::{Value, json};

use super::detect::{Sample, detect};
use crate::librdkafka::{Client, Deadline, OffsetQuery, read_range};
use crate::properties::Access;
use crate::topics;

const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: usize = 32 << 20;
/// A partition's last offset may be a transaction's marker.
const MIN_OFFSETS: usize = 10;
const STEP_LIMIT: Duration = Duration::from_secs(10);

/// Takes `topic` and the source's options for the brokers and the schema registry. Joins no group and commits nothing.
///
/// Returns `partitions`, the number of messages `sampled`, and the fields of [`super::detect::Detected`].
pub fn sample(request: Value) -> Result<Value> {
    let mut written = request.as_object().cloned().unwrap_or_default();
    let of_registry = Format::read_options().into_iter().filter(|spec| spec.name.starts_with("schema_registry."));
    let specs: Vec<_> =
        Access::options().into_iter().chain(of_registry).chain([OptionSpec::text("topic", "").required()]).collect();
    let options = Options::resolve(&specs, &written)?;
    let topic: String = options.get("topic")?;
    topics::check_name(&topic).map_err(Error::config)?;
    let (partitions, samples) = newest(&Access::from_options(&options)?, &topic)?;
    written.retain(|name, _| name.starts_with("schema_registry"));
    let mut reply = json!(detect(&topic, &samples, &written)?);
    (reply["partitions"], reply["sampled"]) = (partitions.into(), samples.len().into());
    Ok(reply)
}

/// The number of partitions, and the last messages of each.
fn newest(access: &Access, topic: &str) -> Result<(usize, Vec<Sample>)> {
    let properties = access.load()?.for_fetching("10");
    let (client, deadline) = (Client::consumer(&properties)?, Deadline::after(STEP_LIMIT, &Cancel::default()));
    let found = client.describe_topics(&[topic], &deadline)?.remove(topic);
    let state = found.ok_or_else(|| topics::missing(&client, topic, &deadline))?;
    let places: Vec<_> = state.partitions.keys().map(|number| (topic.to_owned(), *number)).collect();
    let firsts = client.offsets(&places, OffsetQuery::Earliest, &deadline)?;
    let ends = client.offsets(&places, OffsetQuery::LatestCommitted, &deadline)?;
    let held = ends
        .into_iter()
        .filter_map(|(place, end)| Some((firsts.get(&place).copied().filter(|first| *first < end)?, end, place)));
    let held: BTreeMap<_, _> =
        held.map(|(first, end, place)| (place, first..end)).take(MAX_MESSAGES / MIN_OFFSETS).collect();
    let share = (MAX_MESSAGES / held.len().max(1)) as i64;
    let ranges: Vec<_> =
        held.into_iter().map(|(place, log)| (place, log.start.max(log.end - share)..log.end)).collect();
    let (mut samples, mut bytes) = (Vec::new(), 0);
    let read = read_range(&properties, &ranges, &Deadline::after(STEP_LIMIT, &Cancel::default()), |message| {
        if bytes < MAX_BYTES {
            bytes += message.size();
            samples.push(Sample { key: message.key().map(Vec::from), value: message.value().map(Vec::from) });
        }
    });
    match read {
        // Over a slow link, what has arrived will do.
        Err(error) if samples.is_empty() || !error.is_retryable() => Err(error),
        _ => Ok((places.len(), samples)),
    }
}
