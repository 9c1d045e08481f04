//! Cutting the fetched messages into batches, and keeping each partition's position.

use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_core::{Error, Positions, Result};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::partition::{Partition, lost};
use crate::librdkafka::{Fault, Fetcher, Message, Messages, Notice};
use crate::properties::Properties;

const MAX_MESSAGES: usize = 8192;
const MAX_BYTES: usize = 2 << 20;
/// How many messages are taken before their size is looked at.
const MAX_STEP: usize = 512;
/// How long a message waits for others to join its batch.
const LINGER: Duration = Duration::from_millis(20);
const WATERMARK_INTERVAL: Duration = Duration::from_millis(500);

/// How far a partition has been gathered.
pub struct Cursor {
    pub partition: Arc<Partition>,
    pub next: i64,
    pub end: Option<i64>,
    /// The end of the log, as last seen.
    pub high: i64,
}

/// Messages to decode, and where they leave the partitions that moved.
pub struct Work {
    pub messages: Messages,
    pub partitions: Vec<Arc<Partition>>,
    /// For each message, an index into `partitions`.
    pub partition_of_message: Vec<u32>,
    pub positions: Positions,
    pub bytes: usize,
    pub lag: u64,
}

pub struct Gatherer {
    messages: Messages,
    tally: Tally,
    /// When the batch got its first message or position.
    began: Option<Instant>,
    watermarks_read: Instant,
    fetcher: Fetcher,
}

struct Tally {
    cursors: Vec<Cursor>,
    /// The cursors that moved in this batch, and each cursor's index among those.
    moved: Vec<usize>,
    slots: Vec<Option<u32>>,
    slot_of_message: Vec<u32>,
    bytes: usize,
    unfinished: usize,
    failure: Option<Error>,
}

impl Cursor {
    fn is_finished(&self) -> bool {
        self.end.is_some_and(|end| self.next >= end)
    }

    pub fn lag(&self) -> u64 {
        (self.end.unwrap_or(self.high) - self.next).max(0) as u64
    }
}

impl Gatherer {
    pub fn start(properties: &Properties, mut cursors: Vec<Cursor>) -> Result<Self> {
        cursors.retain(|cursor| !cursor.is_finished());
        let from: Vec<_> = cursors.iter().map(|cursor| (cursor.partition.place(), cursor.next)).collect();
        let (fetcher, count) = (Fetcher::start(properties, &from)?, cursors.len());
        let (moved, slots, slot_of_message) = (Vec::new(), vec![None; count], Vec::new());
        let tally = Tally { cursors, moved, slots, slot_of_message, bytes: 0, unfinished: count, failure: None };
        Ok(Self { messages: fetcher.messages(), tally, began: None, watermarks_read: Instant::now(), fetcher })
    }

    /// A batch that is full or has lingered enough, if there is one by `deadline`.
    pub fn gather(&mut self, deadline: Instant) -> Option<Work> {
        loop {
            let (count, bytes) = (self.messages.len(), self.tally.bytes);
            let stuck = self.tally.failure.is_some() || (self.tally.unfinished == 0 && self.began.is_some());
            if count >= MAX_MESSAGES || bytes >= MAX_BYTES || stuck {
                return self.seal();
            }
            // The first message ends the wait, and its size says how many more will fit.
            let fitting = 1 + bytes.checked_div(count).map_or(0, |size| (MAX_BYTES - bytes) / (1 + size));
            let step = fitting.min(MAX_STEP).min(MAX_MESSAGES - count);
            let due = self.began.map(|began| began + LINGER);
            let wait = due.map_or(deadline, |due| due.min(deadline)).saturating_duration_since(Instant::now());
            let taken =
                self.fetcher.fetch(&mut self.messages, step, wait, |index, message| self.tally.take(index, message));
            let now = Instant::now();
            if !self.tally.moved.is_empty() {
                self.began.get_or_insert(now);
            }
            if taken < step && due.is_some_and(|due| now >= due) {
                return self.seal();
            } else if (taken < step || self.messages.is_empty()) && now >= deadline {
                return None;
            }
        }
    }

    fn seal(&mut self) -> Option<Work> {
        self.began.take()?;
        let (mut partitions, mut positions) = (Vec::new(), Positions::new());
        for index in self.tally.moved.drain(..) {
            let cursor = &self.tally.cursors[index];
            self.tally.slots[index] = None;
            partitions.push(cursor.partition.clone());
            positions.insert(cursor.partition.split.name.clone(), cursor.partition.position(cursor.next));
            if cursor.is_finished() {
                // A fetch that waits for more of this partition would hold up the others.
                self.fetcher.stop(index);
            }
        }
        let room = Vec::with_capacity(self.messages.len());
        Some(Work {
            messages: std::mem::replace(&mut self.messages, self.fetcher.messages()),
            partitions,
            partition_of_message: std::mem::replace(&mut self.tally.slot_of_message, room),
            positions,
            bytes: std::mem::take(&mut self.tally.bytes),
            lag: self.lag(),
        })
    }

    pub fn lag(&mut self) -> u64 {
        if self.watermarks_read.elapsed() >= WATERMARK_INTERVAL {
            self.watermarks_read = Instant::now();
            for (index, cursor) in self.tally.cursors.iter_mut().enumerate() {
                cursor.high = self.fetcher.high_watermark(index).unwrap_or(cursor.high);
            }
        }
        self.tally.cursors.iter().map(Cursor::lag).sum()
    }

    pub fn cursors(&self) -> &[Cursor] {
        &self.tally.cursors
    }

    /// Whether every partition has reached its end, and the last batch has been taken.
    pub fn is_drained(&self) -> bool {
        self.tally.unfinished == 0 && self.began.is_none()
    }

    /// Fails with what stopped the gathering, once everything before it has been taken.
    pub fn check(&mut self) -> Result<()> {
        self.fetcher.client().check_welcome()?;
        match &self.tally.failure {
            Some(failure) if self.began.is_none() && !failure.is_retryable() => Err(failure.clone()),
            Some(_) if self.began.is_none() => self.tally.failure.take().map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }
}

impl Tally {
    /// Notes a message, and says whether it is a record to decode.
    #[inline]
    fn take(&mut self, index: Option<usize>, message: &Message) -> bool {
        if self.failure.as_ref().is_some_and(|failure| !failure.is_retryable()) {
            return false;
        }
        let (index, offset, is_record) = match (index, message.notice()) {
            (Some(index), _) if self.cursors[index].is_finished() => return false,
            (Some(index), None) => (index, message.offset(), true),
            (Some(index), Some(Notice::End(offset))) => (index, offset, false),
            (_, Some(Notice::Failed(fault))) => return self.fail(index, fault),
            (None, _) => return false,
        };
        let cursor = &mut self.cursors[index];
        if offset < cursor.next {
            let (label, next) = (&cursor.partition.split.label, cursor.next);
            self.failure =
                Some(lost(format!("{label}: offset {offset} came after {next}; the log was truncated or recreated")));
            return false;
        }
        let end = cursor.end.unwrap_or(i64::MAX);
        let (wanted, next) = (is_record && offset < end, end.min(offset + i64::from(is_record)));
        if next == cursor.next {
            return false;
        }
        cursor.next = next;
        self.unfinished -= usize::from(next == end);
        let slot = *self.slots[index].get_or_insert_with(|| {
            self.moved.push(index);
            self.moved.len() as u32 - 1
        });
        if wanted {
            self.slot_of_message.push(slot);
            self.bytes += message.size();
        }
        wanted
    }

    #[cold]
    fn fail(&mut self, index: Option<usize>, fault: Fault) -> bool {
        let error = match fault.code {
            // The watcher finds out whether the topic is gone.
            Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition => return false,
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => lost(fault.text),
            // librdkafka goes on after a batch that it cannot read, which would lose its records.
            Code::BadMessage
            | Code::BadCompression
            | Code::NotImplemented
            | Code::InvalidMessage
            | Code::CriticalSystemResource => Error::data(format!("a batch of records cannot be read: {}", fault.text)),
            _ => fault.into(),
        };
        let labels = index.iter().map(|index| &self.cursors[*index].partition.split.label);
        self.failure = Some(labels.fold(error, Error::context));
        false
    }
}
