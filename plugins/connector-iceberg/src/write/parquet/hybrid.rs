//! Parquet's hybrid of run lengths and packed bits, in which levels and dictionary indices are stored.

/// Packed values come in groups of this many.
const GROUP: usize = 8;
/// With no more groups than this, a packed run's header is one byte, as other writers keep it.
const MOST_GROUPS: usize = 63;

pub fn bit_width(largest: u32) -> u32 {
    u32::BITS - largest.leading_zeros()
}

/// Every value must fit in `width` bits.
pub fn encode<T: Copy + PartialEq + Into<u32>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let (groups, _) = values.as_chunks::<GROUP>();
    let (mut unwritten, mut at) = (0, 0);
    while let Some(group) = groups.get(at) {
        let same = [group[0]; GROUP];
        let run = groups[at..].iter().take_while(|group| **group == same).count();
        if run > 0 {
            pack(&values[unwritten * GROUP..at * GROUP], width, out);
            write_varint((run * GROUP) << 1, out);
            out.extend_from_slice(&same[0].into().to_le_bytes()[..width.div_ceil(8) as usize]);
            unwritten = at + run;
        }
        at += run.max(1);
    }
    pack(&values[unwritten * GROUP..], width, out);
}

/// A last group that is not full is padded with zeros.
fn pack<T: Copy + Into<u32>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    for run in values.chunks(MOST_GROUPS * GROUP) {
        let groups = run.len().div_ceil(GROUP);
        out.push((groups << 1 | 1) as u8);
        let (mut at, end) = (out.len(), out.len() + groups * width as usize);
        // Each value stores a whole word, which is quicker than asking whether one is full.
        out.resize(end + size_of::<u64>(), 0);
        let (mut word, mut bits) = (0_u64, 0);
        for value in run {
            word |= u64::from((*value).into()) << bits;
            bits += width;
            out[at..at + size_of::<u64>()].copy_from_slice(&word.to_le_bytes());
            (at, word, bits) = (at + bits as usize / 8, word >> (bits & !7), bits & 7);
        }
        out.truncate(end);
    }
}

fn write_varint(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
