//! The thread that fetches the partitions which one broker leads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender, TryRecvError, unbounded};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};

use super::batch::StoredBatch;
use super::connection::{Connection, Dialer, FETCH};
use super::settings::{Address, Settings};
use super::{Event, Trouble};

/// A broker that is cut off from its cluster does not know that it was deposed, so the others are asked this often.
const LEADER_CHECK: Duration = Duration::from_secs(60);
const NO_EPOCH: i32 = -1;

/// A partition, and how far it has been fetched.
pub struct Wanted {
    pub(super) index: usize,
    pub(super) topic: TopicName,
    pub(super) number: i32,
    next: i64,
    end: i64,
    log_end: i64,
    leader_epoch: i32,
    /// The epoch in which the last batch was written.
    batch_epoch: i32,
    /// The leader has changed since that batch, and has yet to confirm that it has it.
    unconfirmed: bool,
    pub(super) failing_since: Option<Instant>,
    /// Why the last leader could not be asked.
    pub(super) unreachable: Option<String>,
}

pub struct Broker {
    address: Address,
    dialer: Arc<Dialer>,
    connection: Option<Connection>,
    /// Those that had to wait longest come first, since a reply is filled in this order.
    partitions: Vec<Wanted>,
    leader_checked: Instant,
    hand_back: Sender<Vec<Wanted>>,
}

impl Wanted {
    pub fn new(index: usize, topic: &str, number: i32, next: i64, end: Option<i64>) -> Self {
        Self {
            index,
            topic: TopicName(topic.to_owned().into()),
            number,
            next,
            end: end.unwrap_or(i64::MAX),
            log_end: -1,
            leader_epoch: NO_EPOCH,
            batch_epoch: NO_EPOCH,
            unconfirmed: false,
            failing_since: None,
            unreachable: None,
        }
    }

    /// False if the news is older than what is known, as that of a broker which is cut off may be.
    pub(super) fn follow(&mut self, leader_epoch: i32) -> bool {
        // A recreated topic counts from 0 again, so the doubt ends.
        let doubts = self.failing_since.is_none_or(|since| since.elapsed() < LEADER_CHECK);
        if doubts && (0..self.leader_epoch).contains(&leader_epoch) {
            return false;
        }
        self.unconfirmed |= std::mem::replace(&mut self.leader_epoch, leader_epoch) != leader_epoch;
        true
    }

    fn fail(&mut self, unreachable: Option<String>) {
        self.failing_since.get_or_insert_with(Instant::now);
        // The next answer is reported, also if the log has not grown.
        (self.unreachable, self.log_end) = (unreachable, -1);
    }

    fn request(&self, settings: &Settings) -> FetchPartition {
        FetchPartition::default()
            .with_partition(self.number)
            // Without it, a former leader would go on answering as a follower.
            .with_current_leader_epoch(self.leader_epoch)
            .with_fetch_offset(self.next)
            .with_last_fetched_epoch(if self.unconfirmed { self.batch_epoch } else { NO_EPOCH })
            .with_partition_max_bytes(settings.partition_max_bytes)
    }

    /// Turns this partition's part of a reply into events.
    pub(super) fn take(
        &mut self,
        data: PartitionData,
        settings: &Settings,
        events: &mut Vec<Event>,
    ) -> Result<(), Trouble> {
        check(data.error_code)?;
        let partition = self.index;
        if data.preferred_read_replica.0 >= 0 {
            return Err(Trouble::unusual("a broker sends its readers to a follower"));
        }
        // A leader that only lacks our epoch, as after compaction, names an offset that we have not passed.
        if (0..self.next).contains(&data.diverging_epoch.end_offset) {
            events.push(Event::Truncated { partition, offset: data.diverging_epoch.end_offset });
            self.end = self.next;
            return Ok(());
        }
        (self.unconfirmed, self.failing_since, self.unreachable) = (false, None, None);
        if std::mem::replace(&mut self.log_end, data.high_watermark) != data.high_watermark {
            events.push(Event::LogEnd { partition, offset: data.high_watermark });
        }
        // As in Java's consumer: a producer's batches are dropped from a listed offset up to its abort marker.
        let mut aborts = data.aborted_transactions.filter(|_| settings.reads_committed).unwrap_or_default();
        aborts.sort_by_key(|abort| std::cmp::Reverse(abort.first_offset));
        let (mut aborted, mut rest) = (HashSet::new(), data.records.unwrap_or_default());
        while self.next < self.end
            && let Some(mut batch) =
                StoredBatch::split_off(&mut rest, settings.checks_crcs).map_err(Trouble::Unusual)?
        {
            while let Some(abort) = aborts.pop_if(|abort| abort.first_offset < batch.wanted.end) {
                aborted.insert(abort.producer_id.0);
            }
            if batch.is_marker() && !aborted.is_empty() && batch.is_abort_marker().map_err(Trouble::Unusual)? {
                aborted.remove(&batch.producer_id());
            }
            let is_aborted = batch.is_transactional() && aborted.contains(&batch.producer_id());
            let is_read = !batch.is_marker() && !is_aborted && batch.count() > 0 && batch.wanted.end > self.next;
            // The thread that decodes a batch checks it. One that is passed over must not be so for a damaged header.
            if !is_read {
                batch.check().map_err(|cause| Trouble::Unusual(format!("a batch cannot be read: {cause}")))?;
            }
            if batch.wanted.end <= self.next {
                continue;
            }
            batch.wanted = self.next..self.end.min(batch.wanted.end);
            (self.next, self.batch_epoch) = (batch.wanted.end, batch.leader_epoch());
            let batch = is_read.then_some(batch);
            events.push(Event::Fetched { partition, next: self.next, batch });
        }
        Ok(())
    }
}

fn check(error_code: i16) -> Result<(), Trouble> {
    use ResponseError::{
        FencedLeaderEpoch, KafkaStorageError, LeaderNotAvailable, NotLeaderOrFollower, OffsetNotAvailable,
        ReplicaNotAvailable, UnknownLeaderEpoch, UnknownTopicOrPartition,
    };
    match ResponseError::try_from_code(error_code) {
        None => Ok(()),
        Some(
            error @ (FencedLeaderEpoch
            | KafkaStorageError
            | LeaderNotAvailable
            | NotLeaderOrFollower
            | OffsetNotAvailable
            | ReplicaNotAvailable
            | UnknownLeaderEpoch
            | UnknownTopicOrPartition),
        ) => Err(Trouble::Passing(error.to_string())),
        Some(error) => Err(Trouble::Unusual(format!("a broker answered {error}"))),
    }
}

impl Broker {
    /// Returns where to send the thread its partitions. It ends when that is dropped.
    pub fn start(
        address: Address,
        dialer: Arc<Dialer>,
        report: Sender<Vec<Event>>,
        hand_back: Sender<Vec<Wanted>>,
    ) -> io::Result<Sender<Vec<Wanted>>> {
        let (assign, assigned) = unbounded();
        let (partitions, leader_checked) = (Vec::new(), Instant::now());
        let mut broker = Self { address, dialer, connection: None, partitions, leader_checked, hand_back };
        let run = move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| broker.run(&assigned, &report)));
            if let Err(cause) = outcome.unwrap_or_else(|_| Err("a fetching thread panicked".to_owned())) {
                let _ = report.send(vec![Event::GaveUp(cause)]);
            }
        };
        thread::Builder::new().name("kafka-fetch".into()).spawn(run).map(|_| assign)
    }

    fn run(&mut self, assigned: &Receiver<Vec<Wanted>>, report: &Sender<Vec<Event>>) -> Result<(), String> {
        while self.take_assigned(assigned) {
            let (mut events, mut lost) = (Vec::new(), Vec::new());
            match self.fetch() {
                Ok(reply) => self.sort_out(reply, &mut events, &mut lost),
                Err(Trouble::Passing(cause)) => {
                    let (host, port) = &self.address;
                    let cause = format!("cannot reach the Kafka broker {host}:{port}: {cause}");
                    (self.connection, lost) = (None, std::mem::take(&mut self.partitions));
                    lost.iter_mut().for_each(|wanted| wanted.fail(Some(cause.clone())));
                }
                Err(Trouble::Unusual(cause)) => return Err(cause),
            }
            if self.leader_checked.elapsed() >= LEADER_CHECK {
                self.leader_checked = Instant::now();
                lost.append(&mut self.partitions);
            }
            // A partition's events go out before another thread can have it.
            if !events.is_empty() && report.send(events).is_err() {
                break;
            }
            if !lost.is_empty() {
                let _ = self.hand_back.send(lost);
            }
        }
        Ok(())
    }

    /// Waits for partitions if there are none. False once the fetcher has stopped.
    fn take_assigned(&mut self, assigned: &Receiver<Vec<Wanted>>) -> bool {
        if self.partitions.is_empty() {
            self.partitions.extend(assigned.recv().into_iter().flatten());
        }
        loop {
            match assigned.try_recv() {
                Ok(more) => self.partitions.extend(more),
                Err(error) => return error == TryRecvError::Empty,
            }
        }
    }

    fn fetch(&mut self) -> Result<FetchResponse, Trouble> {
        let settings = &self.dialer.settings;
        let topics = self.partitions.chunk_by(|one, other| one.topic == other.topic).map(|run| {
            let partitions = run.iter().map(|wanted| wanted.request(settings));
            FetchTopic::default().with_topic(run[0].topic.clone()).with_partitions(partitions.collect())
        });
        let request = FetchRequest::default()
            .with_max_wait_ms(settings.wait_ms)
            .with_min_bytes(settings.min_bytes)
            .with_max_bytes(settings.max_bytes)
            .with_isolation_level(settings.reads_committed.into())
            .with_topics(topics.collect());
        let connection = self.connection.take().map_or_else(|| self.dialer.connect(&self.address), Ok)?;
        let reply: FetchResponse = self.connection.insert(connection).ask(FETCH, &request)?;
        check(reply.error_code).map(|()| reply)
    }

    /// Moves the partitions that need another leader to `lost`, and those that got records to the back.
    fn sort_out(&mut self, reply: FetchResponse, events: &mut Vec<Event>, lost: &mut Vec<Wanted>) {
        let mut parts = HashMap::new();
        for topic in reply.responses {
            parts.extend(topic.partitions.into_iter().map(|data| ((topic.topic.clone(), data.partition_index), data)));
        }
        let (mut served, mut unusual) = (Vec::new(), None);
        for mut wanted in std::mem::take(&mut self.partitions) {
            let (before, part) = (wanted.next, parts.remove(&(wanted.topic.clone(), wanted.number)));
            match part.map_or(Ok(()), |data| wanted.take(data, &self.dialer.settings, events)) {
                Ok(()) if wanted.next >= wanted.end => {}
                Ok(()) if wanted.next > before => served.push(wanted),
                Ok(()) => self.partitions.push(wanted),
                Err(Trouble::Passing(_)) => {
                    wanted.fail(None);
                    lost.push(wanted);
                }
                Err(Trouble::Unusual(cause)) => unusual = Some(cause),
            }
        }
        self.partitions.extend(served);
        // It comes last, since the other partitions may have news, such as a truncation, that librdkafka cannot get.
        events.extend(unusual.map(Event::GaveUp));
    }
}
