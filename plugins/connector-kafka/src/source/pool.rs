//! Decoding batches on several threads, in order.

use std::collections::VecDeque;
use std::thread;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use frazil_core::{Chunk, Error, ErrorKind, Result};

use super::decode::Decoders;
use super::work::Work;

/// A failure hands the work back, for another try.
type Outcome = Result<Chunk, (Error, Box<Work>)>;

/// The threads end once the pool is dropped and their current batch is done.
pub struct Pool {
    tasks: Sender<(Work, Sender<Outcome>)>,
    pending: VecDeque<Receiver<Outcome>>,
    failed: Option<Work>,
    capacity: usize,
}

impl Pool {
    pub fn start(threads: usize) -> Result<Self> {
        let (threads, (tasks, queue)) = (threads.max(1), unbounded::<(Work, Sender<Outcome>)>());
        for _ in 0..threads {
            let queue = queue.clone();
            let serve = move || {
                let mut decoders = Decoders::default();
                for (work, reply) in queue {
                    let _ = reply.send(decoders.decode(&work).map_err(|error| (error, Box::new(work))));
                }
            };
            thread::Builder::new().name("kafka-decode".into()).spawn(serve).map_err(Error::other)?;
        }
        Ok(Self { tasks, pending: VecDeque::new(), failed: None, capacity: threads + 1 })
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.failed.is_none()
    }

    pub fn has_room(&self) -> bool {
        self.pending.len() < self.capacity && self.failed.is_none()
    }

    pub fn submit(&mut self, work: Work) {
        let outcome = self.send(work);
        self.pending.push_back(outcome);
    }

    /// The oldest batch's rows, if they are ready by `deadline`. After an error, the next call decodes it again.
    pub fn next(&mut self, deadline: Instant) -> Result<Option<Chunk>> {
        if let Some(work) = self.failed.take() {
            let outcome = self.send(work);
            self.pending.push_front(outcome);
        }
        let outcome = match self.pending.front().map(|oldest| oldest.recv_deadline(deadline)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => return Ok(None),
            Some(Err(_)) => return Err(Error::new(ErrorKind::Plugin, "a thread that decodes messages panicked")),
            Some(Ok(outcome)) => outcome,
        };
        self.pending.pop_front();
        outcome.map(Some).map_err(|(error, work)| {
            self.failed = Some(*work);
            error
        })
    }

    fn send(&self, work: Work) -> Receiver<Outcome> {
        let (reply, outcome) = bounded(1);
        // If no thread is left, the reply's sender is dropped, and `next` says so.
        let _ = self.tasks.send((work, reply));
        outcome
    }
}
