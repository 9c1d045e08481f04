//! Scanning text sixteen bytes at a time: with SSE2, which every x86-64 has, or else in two machine words.

use arrow::array::StringArray;
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::error::ArrowError;

pub(crate) const WIDTH: usize = 16;
/// So many bytes are copied for a string that is no longer.
pub(crate) const OVERCOPY: usize = 3 * WIDTH;

/// The index of the first quote, backslash or byte with a bit of `high` (0x80 or 0), or else [`WIDTH`].
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn first_stop(chunk: &[u8; WIDTH], high: u8) -> usize {
    use std::arch::x86_64::{
        _mm_and_si128, _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };
    // SAFETY: SSE2 is part of x86-64, and the unaligned load reads exactly the sixteen bytes of `chunk`.
    let stops = unsafe {
        let bytes = _mm_loadu_si128(chunk.as_ptr().cast());
        let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        let wide = _mm_and_si128(bytes, _mm_set1_epi8(high as i8));
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), wide))
    };
    (stops | 1 << WIDTH).trailing_zeros() as usize
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) use first_stop_in_words as first_stop;

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
pub(crate) fn first_stop_in_words(chunk: &[u8; WIDTH], high: u8) -> usize {
    let every = |byte: u8| u128::from_ne_bytes([byte; WIDTH]);
    // A borrow can mark a byte wrongly, but only one that follows a true zero.
    let zeros = |bytes: u128| bytes.wrapping_sub(every(1)) & !bytes & every(0x80);
    let bytes = u128::from_le_bytes(*chunk);
    (zeros(bytes ^ every(b'"')) | zeros(bytes ^ every(b'\\')) | bytes & every(high)).trailing_zeros() as usize / 8
}

/// A checked string array. One vector pass over ASCII text spares Arrow's check of every offset.
pub(crate) fn string_array(
    offsets: OffsetBuffer<i32>,
    text: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<StringArray, ArrowError> {
    let in_bounds = offsets.last().is_some_and(|end| *end as usize <= text.len());
    if in_bounds && nulls.as_ref().is_none_or(|nulls| nulls.len() + 1 == offsets.len()) && text.is_ascii() {
        // SAFETY: an `OffsetBuffer` never falls or goes below zero, its end and the nulls' length were just checked,
        // and every slice of ASCII is UTF-8.
        return Ok(unsafe { StringArray::new_unchecked(offsets, text, nulls) });
    }
    StringArray::try_new(offsets, text, nulls)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_scans_find_the_first_stop() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let chunk = [(); WIDTH].map(|()| if random.u8(..8) == 0 { random.u8(..) } else { random.u8(0x20..0x60) });
            for high in [0, 0x80] {
                let expected = chunk.iter().position(|byte| matches!(byte, b'"' | b'\\') || byte & high != 0);
                assert_eq!(first_stop(&chunk, high), expected.unwrap_or(WIDTH));
                assert_eq!(first_stop_in_words(&chunk, high), expected.unwrap_or(WIDTH));
            }
        }
    }
}
