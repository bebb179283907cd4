//! Undoing the compression, shuffling and checksum of a chunk.

use std::io::Read;

use hdf5_reader::messages::filter_pipeline::FilterDescription;

use crate::decoders::catch_panic;
use crate::error::Problem;

/// One of the steps that a chunk went through when it was written.
#[derive(Clone, Debug)]
pub(crate) enum Codec {
    Zlib,
    Gzip,
    Zstd,
    Blosc,
    Lzf,
    /// A block of LZ4 behind its length, as numcodecs writes it.
    Lz4,
    /// The first bytes of all cells of this size, then their second bytes, and so on.
    Shuffle(usize),
    Crc32c,
    /// One of HDF5's own filters for cells of this size, which its library undoes.
    Hdf5(FilterDescription, usize),
}

fn undecodable(cause: impl std::fmt::Display) -> Problem {
    Problem::damaged(format!("a chunk can't be decoded ({cause})"))
}

impl Codec {
    /// What the `bytes` were before this step, which is no more than `most` bytes.
    pub fn decode(&self, mut bytes: Vec<u8>, most: usize) -> Result<Vec<u8>, Problem> {
        let inflate = |decoder: &mut dyn Read| {
            let mut plain = Vec::with_capacity(most.min(1 << 28));
            decoder.take(most as u64).read_to_end(&mut plain).map(|_| plain).map_err(undecodable)
        };
        match self {
            Self::Zlib => inflate(&mut flate2::bufread::ZlibDecoder::new(&bytes[..])),
            Self::Gzip => inflate(&mut flate2::bufread::MultiGzDecoder::new(&bytes[..])),
            Self::Zstd => zstd::bulk::decompress(&bytes, most).map_err(undecodable),
            Self::Blosc => from_blosc(&bytes, most),
            Self::Lzf => catch_panic(|| lzf::decompress(&bytes, most).map_err(undecodable)),
            Self::Lz4 => {
                match bytes.split_first_chunk().map(|(len, block)| (u32::from_le_bytes(*len) as usize, block))
                {
                    Some((len, block)) if len <= most => {
                        lz4_flex::block::decompress(block, len).map_err(undecodable)
                    }
                    _ => Err(undecodable("its length is wrong")),
                }
            }
            Self::Shuffle(2) => Ok(unshuffle::<2>(&bytes, 2)),
            Self::Shuffle(4) => Ok(unshuffle::<4>(&bytes, 4)),
            Self::Shuffle(8) => Ok(unshuffle::<8>(&bytes, 8)),
            Self::Shuffle(size) => Ok(unshuffle::<0>(&bytes, (*size).max(1))),
            Self::Crc32c => {
                static CRC: crc::Crc<u32, crc::Table<16>> =
                    crc::Crc::<u32, crc::Table<16>>::new(&crc::CRC_32_ISCSI);
                let stated = bytes.split_off(bytes.len().saturating_sub(4));
                if stated == CRC.checksum(&bytes).to_le_bytes() {
                    Ok(bytes)
                } else {
                    Err(Problem::damaged("a chunk fails its checksum"))
                }
            }
            Self::Hdf5(filter, size) => {
                let filters = std::slice::from_ref(filter);
                catch_panic(|| {
                    hdf5_reader::filters::apply_pipeline_with_limit(
                        &bytes,
                        filters,
                        0,
                        *size,
                        None,
                        Some(most),
                    )
                    .map_err(undecodable)
                })
            }
        }
    }
}

fn from_blosc(bytes: &[u8], most: usize) -> Result<Vec<u8>, Problem> {
    let mut len = 0;
    // SAFETY: it reads no more than the length that it is given.
    let is_whole =
        unsafe { blosc_src::blosc_cbuffer_validate(bytes.as_ptr().cast(), bytes.len(), &mut len) } == 0;
    if !is_whole || len > most {
        return Err(undecodable("its Blosc header is wrong"));
    }
    let mut plain = vec![0; len];
    // SAFETY: Blosc stays within a buffer that it has validated, and writes no more than `len` bytes.
    let written =
        unsafe { blosc_src::blosc_decompress_ctx(bytes.as_ptr().cast(), plain.as_mut_ptr().cast(), len, 1) };
    if usize::try_from(written) == Ok(len) {
        Ok(plain)
    } else {
        Err(undecodable("Blosc refuses it, or it is compressed with Snappy"))
    }
}

/// `SIZE` lets the compiler know the `size`, unless it is 0. Bytes beyond the last whole cell were not shuffled.
fn unshuffle<const SIZE: usize>(bytes: &[u8], size: usize) -> Vec<u8> {
    let count = bytes.len() / size;
    let mut plain = bytes.to_vec();
    if SIZE == 0 {
        for (place, byte) in plain[..count * size].iter_mut().enumerate() {
            *byte = bytes[place % size * count + place / size];
        }
        return plain;
    }
    // Planes of a known length leave no bound to check, so the loop vectorises.
    let planes: [&[u8]; SIZE] = std::array::from_fn(|rank| &bytes[rank * count..][..count]);
    for (place, cell) in (0..count).zip(plain.chunks_exact_mut(SIZE)) {
        for rank in 0..SIZE {
            cell[rank] = planes[rank][place];
        }
    }
    plain
}
