//! The last word on each key within one checkpoint.

use frazil_core::Result;
use roaring::RoaringTreemap;

use super::{BUCKETS, Keyed, sort};
use crate::workers;
use crate::write::Location;

/// In place of a file's number: the key was deleted.
const DELETED: u32 = u32::MAX >> 1;
/// Set in a file's number: a delete with no ordering value came before, so the committed row goes whatever its rank.
const OVERRIDES: u32 = !DELETED;
const SMALLEST_BUCKET: usize = 64;
/// The rank of a row whose split or ordering value is not known.
pub(super) const UNRANKED: i64 = i64::MIN;

pub struct Changes {
    /// Whether ranks are values of an ordering column, and not splits.
    pub(super) ordered: bool,
    /// Each is sorted and has a key once, up to a tail of new rows.
    pub(super) buckets: Vec<Vec<Keyed>>,
    /// The length at which each bucket is folded next. It is the memory that counts: room that is never used is free.
    limits: Vec<usize>,
    /// By file: the rows that a later one in this checkpoint has replaced. A bit for each row.
    replaced: Vec<Vec<u64>>,
    /// Whether a key came from two splits, with no ordering column to decide between them.
    pub crossed_splits: bool,
}

impl Keyed {
    pub(super) fn written_at(&self) -> Option<Location> {
        let file = self.at.file & !OVERRIDES;
        (file != DELETED).then_some(Location { file, row: self.at.row })
    }

    /// Whether this change takes the place of an earlier row of the same key. On a tie the later one wins.
    pub(super) fn beats(&self, earlier: &Self, ordered: bool) -> bool {
        !ordered || self.at.file & OVERRIDES != 0 || self.rank >= earlier.rank
    }

    pub(super) fn crosses(&self, earlier: &Self, ordered: bool) -> bool {
        !ordered && self.rank != earlier.rank && self.rank != UNRANKED && earlier.rank != UNRANKED
    }
}

impl Changes {
    pub fn new(ordered: bool) -> Self {
        Self {
            ordered,
            buckets: vec![Vec::new(); BUCKETS],
            limits: vec![0; BUCKETS],
            replaced: Vec::new(),
            crossed_splits: false,
        }
    }

    /// Notes a row that was written `at` a place or, with none, a delete. `rank` is the row's ordering value or, if
    /// there is no ordering column, a number for its split.
    pub fn note(&mut self, hash: [u64; 2], rank: Option<i64>, at: Option<Location>) {
        let deleted = Location { file: if rank.is_none() { DELETED | OVERRIDES } else { DELETED }, row: 0 };
        let row = Keyed { hash, rank: rank.unwrap_or(UNRANKED), at: at.unwrap_or(deleted) };
        self.buckets[row.bucket()].push(row);
    }

    /// Folds the buckets that have reached their limit. Call it after each batch.
    pub fn make_room(&mut self) -> Result<()> {
        if self.buckets.iter().zip(&self.limits).all(|(bucket, limit)| bucket.len() <= *limit) {
            return Ok(());
        }
        // Those that are nearly full go along, so that there is work for several threads.
        self.fold_where(|length, limit| length > limit - limit / 32, true)
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.iter().all(Vec::is_empty)
    }

    pub fn memory_bytes(&self) -> usize {
        self.limits.iter().sum::<usize>() * size_of::<Keyed>()
    }

    /// Leaves one change for each key, and returns the rows that lost, by file.
    pub fn settle(&mut self) -> Result<Vec<RoaringTreemap>> {
        self.fold_where(|length, _| length > 1, false)?;
        self.buckets.iter_mut().for_each(Vec::shrink_to_fit);
        let rows = |words: Vec<u64>| {
            let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
            RoaringTreemap::from_bitmaps([(0, roaring::RoaringBitmap::from_lsb0_bytes(0, &bytes))])
        };
        Ok(std::mem::take(&mut self.replaced).into_iter().map(rows).collect())
    }

    /// `is_due` is told a bucket's length and limit.
    fn fold_where(&mut self, is_due: impl Fn(usize, usize) -> bool, more_follow: bool) -> Result<()> {
        let due = self.buckets.iter_mut().zip(&mut self.limits).filter(|(bucket, limit)| is_due(bucket.len(), **limit));
        let mut due: Vec<_> = due.collect();
        let folded = workers::map(due.iter_mut().collect(), |(bucket, _)| Ok(fold(bucket, self.ordered)))?;
        for (bucket, limit) in due.into_iter().filter(|_| more_follow) {
            *limit = (*limit).max(bucket.len() + bucket.len() / 3 + SMALLEST_BUCKET);
            // Growing in few steps leaves the allocator few holes.
            if bucket.capacity() < *limit + *limit / 8 {
                bucket.reserve_exact(3 * *limit);
            }
        }
        for (lost, crossed_splits) in folded {
            self.crossed_splits |= crossed_splits;
            lost.into_iter().for_each(|at| self.mark_replaced(at));
        }
        Ok(())
    }

    fn mark_replaced(&mut self, Location { file, row }: Location) {
        let (file, word) = (file as usize, row as usize / 64);
        if self.replaced.get(file).is_none_or(|words| words.len() <= word) {
            self.replaced.resize_with(self.replaced.len().max(file + 1), Vec::new);
            self.replaced[file].resize(word + 1, 0);
        }
        self.replaced[file][word] |= 1 << (row % 64);
    }
}

/// Sorts a bucket and keeps the last word on each key. Returns the rows that lost, and whether a key crossed splits.
fn fold(bucket: &mut Vec<Keyed>, ordered: bool) -> (Vec<Location>, bool) {
    let (mut lost, mut crossed_splits) = (Vec::new(), false);
    sort(bucket);
    bucket.dedup_by(|later, kept| {
        if later.hash != kept.hash {
            return false;
        }
        crossed_splits |= later.crosses(kept, ordered);
        if later.beats(kept, ordered) {
            later.at.file |= kept.at.file & OVERRIDES;
            std::mem::swap(later, kept);
        }
        lost.extend(later.written_at());
        true
    });
    (lost, crossed_splits)
}
