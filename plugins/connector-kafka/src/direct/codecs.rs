//! Decompressing a batch's records.

use std::io::{self, BufRead, BufReader};

/// What one batch may hold once decompressed. Producers make batches of about a megabyte.
const MAX_BYTES: usize = 1 << 30;
/// Java's snappy starts with this and two version numbers, and then has blocks that each follow their length.
const SNAPPY_BLOCKS: &[u8] = b"\x82SNAPPY\0";

/// `codec` is the number in the batch's attributes. With 0, which is none, nothing is appended.
pub fn decompress(codec: u8, packed: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let limit = out.len() + MAX_BYTES;
    match codec {
        0 => Ok(()),
        1 => drain(BufReader::with_capacity(64 << 10, flate2::bufread::MultiGzDecoder::new(packed)), out, limit),
        2 => snappy(packed, out, limit),
        3 => drain(lz4_flex::frame::FrameDecoder::new(packed), out, limit),
        4 => drain(BufReader::with_capacity(128 << 10, zstd::Decoder::with_buffer(packed)?), out, limit),
        other => Err(io::Error::other(format!("codec {other} is unknown"))),
    }
}

fn drain(mut reader: impl BufRead, out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    while let piece @ [_, ..] = reader.fill_buf()? {
        let length = piece.len();
        check_size(out.len() + length, limit)?;
        out.extend_from_slice(piece);
        reader.consume(length);
    }
    Ok(())
}

fn snappy(packed: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let mut append = |block: &[u8]| {
        let (start, length) = (out.len(), snap::raw::decompress_len(block)?);
        check_size(start + length, limit)?;
        out.resize(start + length, 0);
        Ok(snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop)?)
    };
    let Some(mut rest) = packed.strip_prefix(SNAPPY_BLOCKS).and_then(|rest| rest.get(8..)) else {
        return append(packed);
    };
    while let Some((length, after)) = rest.split_first_chunk() {
        let block;
        (block, rest) =
            after.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        append(block)?;
    }
    Ok(())
}

fn check_size(bytes: usize, limit: usize) -> io::Result<()> {
    if bytes > limit { Err(io::Error::other("it holds more than 1 GiB")) } else { Ok(()) }
}
