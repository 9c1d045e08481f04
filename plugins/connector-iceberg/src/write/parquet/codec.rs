//! Compressing a page.

use std::cell::RefCell;
use std::io::{self, Write};

use parquet::basic::Compression;

const BROTLI_BUFFER_BYTES: usize = 4096;
const BROTLI_WINDOW_BITS: u32 = 22;

thread_local! {
    /// One for each thread and not for each column, so that its tables stay in the processor's cache.
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

pub fn compress(compression: Compression, page: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = match compression {
        Compression::UNCOMPRESSED => page.to_vec(),
        Compression::ZSTD(level) => ZSTD.with_borrow_mut(|zstd| {
            zstd.set_compression_level(level.compression_level())?;
            zstd.compress(page)
        })?,
        Compression::SNAPPY => snap::raw::Encoder::new().compress_vec(page)?,
        Compression::GZIP(level) => {
            let mut gzip =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level.compression_level()));
            gzip.write_all(page)?;
            gzip.finish()?
        }
        Compression::BROTLI(level) => {
            let mut brotli = brotli::CompressorWriter::new(
                Vec::new(),
                BROTLI_BUFFER_BYTES,
                level.compression_level(),
                BROTLI_WINDOW_BITS,
            );
            brotli.write_all(page)?;
            brotli.into_inner()
        }
        Compression::LZ4_RAW => lz4_flex::compress(page),
        // Hadoop's framing: both lengths, and a block.
        Compression::LZ4 => {
            let block = lz4_flex::compress(page);
            [&(page.len() as u32).to_be_bytes()[..], &(block.len() as u32).to_be_bytes(), &block].concat()
        }
        Compression::LZO => return Err(io::ErrorKind::Unsupported.into()),
    };
    // The page is held until its row group ends, and the room was made for the worst case.
    if packed.capacity() > packed.len() {
        packed = packed.as_slice().to_vec();
    }
    Ok(packed)
}
