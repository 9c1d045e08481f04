//! The last word on each key within one checkpoint.

use frazil_core::{Error, Result};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::{BUCKETS, Keyed, sort};
use crate::workers;
use crate::write::Location;

/// In place of a file's number: the key was deleted.
const DELETED: u32 = u32::MAX >> 1;
/// Set in a file's number: a delete with no ordering value came before, so the committed row goes whatever its rank.
const OVERRIDES: u32 = !DELETED;
const SMALLEST_BUCKET: usize = 64;
const LARGE_BUCKET: usize = 512;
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
    pub fn make_room(&mut self, budget_bytes: usize) -> Result<()> {
        if self.buckets.iter().zip(&self.limits).all(|(bucket, limit)| bucket.len() <= *limit) {
            return Ok(());
        }
        // Those that are nearly full go along, so that there is work for several threads.
        let share = budget_bytes / BUCKETS / size_of::<Keyed>();
        for index in self.fold_where(|length, limit| length > limit - limit / 32)? {
            let (bucket, limit) = (&mut self.buckets[index], &mut self.limits[index]);
            *limit = (*limit).max(bucket.len() + bucket.len() / 3 + SMALLEST_BUCKET);
            // A large bucket gets its whole share at once. Growing by steps would leave holes as large as the buckets.
            if *limit > LARGE_BUCKET {
                bucket.reserve((share + share / 4).max(*limit) - bucket.len());
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.iter().all(Vec::is_empty)
    }

    pub fn memory_bytes(&self) -> usize {
        self.limits.iter().sum::<usize>() * size_of::<Keyed>()
    }

    /// Leaves one change for each key, and returns the rows that lost, by file.
    pub fn settle(&mut self) -> Result<Vec<RoaringTreemap>> {
        self.fold_where(|length, _| length > 1)?;
        self.buckets.iter_mut().for_each(Vec::shrink_to_fit);
        let rows = |words: Vec<u64>| {
            let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
            // The crate keeps a block of exactly 4,096 bits in a form that it serialises wrongly, so it is built again.
            let rebuilt = RoaringBitmap::from_sorted_iter(RoaringBitmap::from_lsb0_bytes(0, &bytes));
            Ok(RoaringTreemap::from_bitmaps([(0, rebuilt.map_err(Error::other)?)]))
        };
        workers::map(std::mem::take(&mut self.replaced), rows)
    }

    /// `is_due` is told a bucket's length and limit. Returns the buckets that were folded.
    fn fold_where(&mut self, is_due: impl Fn(usize, usize) -> bool) -> Result<Vec<usize>> {
        let due =
            self.buckets.iter_mut().enumerate().filter(|(index, bucket)| is_due(bucket.len(), self.limits[*index]));
        let mut indices = Vec::new();
        for (index, (lost, crossed)) in
            workers::map(due.collect(), |(index, bucket)| Ok((index, fold(bucket, self.ordered))))?
        {
            self.crossed_splits |= crossed;
            lost.into_iter().for_each(|at| self.mark_replaced(at));
            indices.push(index);
        }
        Ok(indices)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaced_rows_survive_serialising_at_the_size_where_a_block_changes_form() {
        for count in 4095..=4097 {
            let mut changes = Changes::new(false);
            for row in 0..2 * count {
                let key = u64::from(row / 2).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                changes.note([key, 0], Some(0), Some(Location { file: 0, row }));
                changes.make_room(1 << 20).unwrap();
            }
            let mut bytes = Vec::new();
            changes.settle().unwrap()[0].serialize_into(&mut bytes).unwrap();
            let read = RoaringTreemap::deserialize_from(bytes.as_slice()).unwrap();
            assert!(read.iter().eq((0..u64::from(count)).map(|key| 2 * key)), "{count}");
        }
    }
}
