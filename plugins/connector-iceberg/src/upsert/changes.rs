//! The last word on each key within one checkpoint.

use roaring::RoaringTreemap;

use super::{BUCKETS, Keyed, sort};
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
        Self { ordered, buckets: vec![Vec::new(); BUCKETS], replaced: Vec::new(), crossed_splits: false }
    }

    /// Notes a row that was written `at` a place or, with none, a delete. `rank` is the row's ordering value or, if
    /// there is no ordering column, a number for its split.
    pub fn note(&mut self, hash: [u64; 2], rank: Option<i64>, at: Option<Location>) {
        let deleted = Location { file: if rank.is_none() { DELETED | OVERRIDES } else { DELETED }, row: 0 };
        let row = Keyed { hash, rank: rank.unwrap_or(UNRANKED), at: at.unwrap_or(deleted) };
        let index = row.bucket();
        if self.buckets[index].len() == self.buckets[index].capacity() {
            self.fold(index);
            let bucket = &mut self.buckets[index];
            bucket.reserve_exact((bucket.len() / 2).max(SMALLEST_BUCKET));
        }
        self.buckets[index].push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.iter().all(Vec::is_empty)
    }

    pub fn memory_bytes(&self) -> usize {
        self.buckets.iter().map(Vec::capacity).sum::<usize>() * size_of::<Keyed>()
    }

    /// Leaves one change for each key, and returns the rows that lost, by file.
    pub fn settle(&mut self) -> Vec<RoaringTreemap> {
        (0..BUCKETS).for_each(|index| self.fold(index));
        self.buckets.iter_mut().for_each(Vec::shrink_to_fit);
        let rows = |words: Vec<u64>| {
            let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
            RoaringTreemap::from_bitmaps([(0, roaring::RoaringBitmap::from_lsb0_bytes(0, &bytes))])
        };
        std::mem::take(&mut self.replaced).into_iter().map(rows).collect()
    }

    fn fold(&mut self, index: usize) {
        let Self { ordered, buckets, replaced, crossed_splits } = self;
        sort(&mut buckets[index]);
        buckets[index].dedup_by(|later, kept| {
            if later.hash != kept.hash {
                return false;
            }
            *crossed_splits |= later.crosses(kept, *ordered);
            if later.beats(kept, *ordered) {
                later.at.file |= kept.at.file & OVERRIDES;
                std::mem::swap(later, kept);
            }
            if let Some(Location { file, row }) = later.written_at() {
                let (file, word) = (file as usize, row as usize / 64);
                replaced.resize_with(replaced.len().max(file + 1), Vec::new);
                let words = &mut replaced[file];
                words.resize(words.len().max(word + 1), 0);
                words[word] |= 1 << (row % 64);
            }
            true
        });
    }
}
