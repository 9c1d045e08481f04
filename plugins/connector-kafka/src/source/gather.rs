//! Cutting what is fetched into pieces of [`Work`].

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use frazil_core::{Error, Result};

use super::partition::lost;
use super::tally::{Cursor, Tally};
use super::work::{Fetched, Work};
use crate::direct::{self, Event, StoredBatch, Wanted};
use crate::librdkafka::{self, Messages};
use crate::properties::Properties;

const MAX_RECORDS: usize = 8192;
const MAX_BYTES: usize = 3 << 20;
/// How much compressed batches are taken to grow, until some have been decoded.
const FIRST_INFLATION: usize = 256;
/// How many of librdkafka's messages are taken before their size is looked at.
const MAX_STEP: usize = 512;
/// How long a record waits for others to join it.
const LINGER: Duration = Duration::from_millis(20);
const WATERMARK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Gatherer {
    tally: Tally,
    open: Open,
    intake: Intake,
    /// Why librdkafka is to take over, once the open piece has been handed on.
    handover: Option<String>,
    /// A partition with an end whose leader is out of reach. Were each poll to succeed, the job would wait for ever.
    stranded: Option<(usize, Error)>,
    properties: Properties,
    /// How much compressed batches have grown of late. Too low a guess would make pieces huge.
    inflation: usize,
    /// The compressed bytes of each piece that has yet to be decoded.
    undecoded: VecDeque<usize>,
}

/// The piece that is being gathered.
#[derive(Default)]
struct Open {
    slots: Vec<u32>,
    records: usize,
    bytes: usize,
    compressed_bytes: usize,
    /// When it got its first record or position.
    began: Option<Instant>,
}

enum Intake {
    Direct {
        fetcher: direct::Fetcher,
        batches: Vec<StoredBatch>,
    },
    Librdkafka {
        messages: Messages,
        fetcher: librdkafka::Fetcher,
        /// For each of the fetcher's partitions, its cursor.
        cursors: Vec<usize>,
        watermarks_read: Instant,
    },
}

impl Intake {
    fn direct(properties: &Properties, cursors: &[Cursor]) -> Result<Self, String> {
        let wanted = cursors.iter().enumerate().map(|(index, Cursor { partition, next, end, .. })| {
            Wanted::new(index, &partition.topic, partition.number, *next, *end)
        });
        Ok(Self::Direct { fetcher: direct::Fetcher::start(properties, wanted.collect())?, batches: Vec::new() })
    }

    fn librdkafka(properties: &Properties, all: &[Cursor], reason: &str) -> Result<Self> {
        log::info!("librdkafka fetches the messages, which takes more CPU time, since {reason}");
        let cursors: Vec<_> = (0..all.len()).filter(|index| !all[*index].is_finished()).collect();
        let from: Vec<_> = cursors.iter().map(|index| (all[*index].partition.place(), all[*index].next)).collect();
        // A fetch that waits on idle partitions holds up the busy ones, so the wait is short.
        let wait_ms = if all.iter().all(|cursor| cursor.end.is_some()) { "10" } else { "100" };
        let fetcher = librdkafka::Fetcher::start(&properties.for_fetching(wait_ms), &from)?;
        Ok(Self::Librdkafka { messages: fetcher.messages(), fetcher, cursors, watermarks_read: Instant::now() })
    }
}

impl Gatherer {
    pub fn start(properties: &Properties, cursors: Vec<Cursor>, fetches_directly: bool) -> Result<Self> {
        let tally = Tally::new(cursors);
        let direct = match fetches_directly {
            true => Intake::direct(properties, &tally.cursors),
            false => Err("`direct_fetch` is false".to_owned()),
        };
        let intake = direct.or_else(|reason| Intake::librdkafka(properties, &tally.cursors, &reason))?;
        let (open, properties, undecoded) = (Open::default(), properties.clone(), VecDeque::new());
        Ok(Self {
            tally,
            open,
            intake,
            handover: None,
            stranded: None,
            properties,
            inflation: FIRST_INFLATION,
            undecoded,
        })
    }

    /// Hears how many bytes the oldest piece held. The guess rises at once, and falls by halves.
    pub fn decoded(&mut self, bytes: usize) {
        if let Some(compressed @ 1..) = self.undecoded.pop_front() {
            self.inflation = bytes.div_ceil(compressed).max(self.inflation / 2).max(1);
        }
    }

    /// A piece that is full or has lingered enough, if there is one by `deadline`.
    pub fn gather(&mut self, deadline: Instant) -> Option<Work> {
        loop {
            let is_last = self.tally.unfinished == 0 && self.open.began.is_some();
            let stuck = self.tally.failure.is_some() || self.handover.is_some() || is_last;
            if self.open.records >= MAX_RECORDS || self.open.bytes >= MAX_BYTES || stuck {
                return self.seal();
            }
            let due = self.open.began.map(|began| began + LINGER);
            let may_be_more = self.take(due.map_or(deadline, |due| due.min(deadline)));
            let now = Instant::now();
            if !self.tally.moved.is_empty() {
                self.open.began.get_or_insert(now);
            }
            if !may_be_more && due.is_some_and(|due| now >= due) {
                return self.seal();
            } else if (!may_be_more || self.open.records == 0) && now >= deadline {
                return None;
            }
        }
    }

    /// Adds to the open piece. False if the wait ran out.
    fn take(&mut self, until: Instant) -> bool {
        let Self { tally, open, .. } = self;
        match &mut self.intake {
            Intake::Direct { fetcher, batches } => {
                match fetcher.next(until) {
                    None => return false,
                    Some(Event::Fetched { partition, next, batch }) => {
                        let slot = tally.advance(partition, next);
                        if let Some(batch) = batch {
                            open.slots.push(slot);
                            open.records += batch.count();
                            let compressed = if batch.is_compressed() { batch.stored_bytes() } else { 0 };
                            open.compressed_bytes += compressed;
                            open.bytes += batch.stored_bytes().max(compressed * self.inflation);
                            batches.push(batch);
                        }
                    }
                    Some(Event::LogEnd { partition, offset }) => {
                        tally.cursors[partition].high = offset;
                        self.stranded.take_if(|(stranded, _)| *stranded == partition);
                    }
                    Some(Event::Truncated { partition, offset }) => {
                        let label = &tally.cursors[partition].partition.split.label;
                        let problem = format!("{label}: the log was truncated at offset {offset}, after it was read");
                        tally.failure = Some(lost(problem));
                    }
                    Some(Event::Outage(partition, error)) => {
                        if tally.cursors[partition].end.is_some() {
                            self.stranded = Some((partition, error.clone()));
                        }
                        tally.failure = Some(error);
                    }
                    Some(Event::GaveUp(reason)) => self.handover = Some(reason),
                }
                true
            }
            Intake::Librdkafka { messages, fetcher, cursors, .. } => {
                // The first message ends the wait, and its size says how many more will fit.
                let size = open.bytes.checked_div(open.records);
                let fitting = 1 + size.map_or(0, |size| (MAX_BYTES - open.bytes) / (1 + size));
                let step = fitting.min(MAX_STEP).min(MAX_RECORDS - open.records);
                let taken =
                    fetcher.fetch(messages, step, until.saturating_duration_since(Instant::now()), |index, message| {
                        let Some(slot) = tally.take(index.map(|index| cursors[index]), message) else { return false };
                        open.slots.push(slot);
                        (open.records, open.bytes) = (open.records + 1, open.bytes + message.size());
                        true
                    });
                taken == step
            }
        }
    }

    fn seal(&mut self) -> Option<Work> {
        self.open.began?;
        let fetched = match &mut self.intake {
            Intake::Direct { batches, .. } => Fetched::Batches(std::mem::take(batches)),
            Intake::Librdkafka { messages, fetcher, cursors, .. } => {
                // A fetch that waits for more of a finished partition would hold up the others.
                let finished = self.tally.moved.iter().filter(|index| self.tally.cursors[**index].is_finished());
                finished.filter_map(|index| cursors.binary_search(index).ok()).for_each(|own| fetcher.stop(own));
                Fetched::Messages(std::mem::replace(messages, fetcher.messages()))
            }
        };
        let (partitions, positions) = self.tally.close();
        self.undecoded.push_back(self.open.compressed_bytes);
        Some(Work { fetched, slots: std::mem::take(&mut self.open).slots, partitions, positions, lag: self.lag() })
    }

    pub fn lag(&mut self) -> u64 {
        if let Intake::Librdkafka { fetcher, cursors, watermarks_read, .. } = &mut self.intake
            && watermarks_read.elapsed() >= WATERMARK_INTERVAL
        {
            *watermarks_read = Instant::now();
            for (own, index) in cursors.iter().enumerate() {
                let cursor = &mut self.tally.cursors[*index];
                cursor.high = fetcher.high_watermark(own).unwrap_or(cursor.high);
            }
        }
        self.tally.cursors.iter().map(Cursor::lag).sum()
    }

    #[cfg(test)]
    pub fn fetches_directly(&self) -> bool {
        matches!(self.intake, Intake::Direct { .. })
    }

    pub fn cursors(&self) -> &[Cursor] {
        &self.tally.cursors
    }

    /// Whether every partition has reached its end, and the last piece has been taken.
    pub fn is_drained(&self) -> bool {
        self.tally.unfinished == 0 && self.open.began.is_none()
    }

    /// Deals with what stopped the gathering, once everything before it has been taken.
    pub fn check(&mut self) -> Result<()> {
        if let Intake::Librdkafka { fetcher, .. } = &self.intake {
            fetcher.client().check_welcome()?;
        }
        if self.open.began.is_some() {
            return Ok(());
        }
        if let Some(reason) = &self.handover {
            self.intake = Intake::librdkafka(&self.properties, &self.tally.cursors, reason)?;
            (self.handover, self.stranded) = (None, None);
        }
        let passing = self.tally.failure.take_if(|failure| Error::is_retryable(failure));
        let stranded = || self.stranded.as_ref().map(|(_, error)| error.clone());
        passing.or_else(|| self.tally.failure.clone()).or_else(stranded).map_or(Ok(()), Err)
    }
}
