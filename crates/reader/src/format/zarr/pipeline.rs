//! The codecs that the chunks of a Zarr array went through.

use hdf5_reader::messages::filter_pipeline::{FILTER_FLETCHER32, FilterDescription};
use serde_json::Value;

use super::metadata::{lengths, name_of};
use crate::error::Problem;
use crate::format::array::{Codec, StoredArray, c_strides};
use crate::format::element::{Element, swap_bytes};

/// What a list of codecs does to a chunk.
pub(super) struct Pipeline {
    /// The array's axes in the order in which a chunk has them.
    pub order: Vec<usize>,
    pub is_big_endian: bool,
    pub codecs: Vec<Codec>,
}

impl Pipeline {
    pub fn new<'a>(steps: impl IntoIterator<Item = &'a Value>, axes: usize) -> Result<Self, Problem> {
        let mut pipeline = Self { order: (0..axes).collect(), is_big_endian: false, codecs: Vec::new() };
        for step in steps.into_iter().filter(|step| !step.is_null()) {
            let settings = step.get("configuration").unwrap_or(step);
            match name_of(step) {
                "bytes" => pipeline.is_big_endian = settings["endian"] == "big",
                "transpose" => {
                    let order = lengths(&settings["order"])?;
                    if order.len() != axes || !(0..axes as u64).all(|axis| order.contains(&axis)) {
                        return Err(Problem::damaged("its transpose codec has no valid order"));
                    }
                    pipeline.order = order.iter().map(|&axis| pipeline.order[axis as usize]).collect();
                }
                // Rounding leaves nothing to undo, and the readers of text know how it is spelt.
                "bitround" | "vlen-utf8" => {}
                name => pipeline.codecs.push(codec(name, settings)?),
            }
        }
        Ok(pipeline)
    }

    /// An array whose chunks went through it, and are not known yet. Its `fill` is little-endian.
    pub fn array(
        self,
        mut element: Element,
        [shape, chunk_shape]: [&[u64]; 2],
        fill: &[u8],
    ) -> Result<StoredArray, Problem> {
        element.is_big_endian |= self.is_big_endian;
        let mut array = StoredArray::chunked(element, shape, chunk_shape)?;
        let strides =
            c_strides(&Vec::from_iter(self.order.iter().map(|&axis| chunk_shape[axis])), array.size());
        for (&axis, stride) in self.order.iter().zip(strides) {
            array.strides[axis] = stride;
        }
        array.codecs = self.codecs;
        array.fill = fill.into();
        if element.is_big_endian {
            swap_bytes(element.number_type, &mut array.fill);
        }
        Ok(array)
    }
}

fn codec(name: &str, settings: &Value) -> Result<Codec, Problem> {
    Ok(match name {
        "blosc" => Codec::Blosc,
        "zstd" => Codec::Zstd,
        "gzip" => Codec::Gzip,
        "zlib" => Codec::Zlib,
        "lz4" => Codec::Lz4,
        "shuffle" => Codec::Shuffle(settings["elementsize"].as_u64().unwrap_or(4) as usize),
        "crc32c" if settings["location"] != "start" => Codec::Crc32c,
        "fletcher32" => {
            Codec::Hdf5(FilterDescription { id: FILTER_FLETCHER32, name: None, client_data: Vec::new() }, 1)
        }
        _ => {
            let name: String = name.chars().take(40).collect();
            return Err(Problem::Unsupported(format!(
                "the array went through the codec '{name}', which is not supported; write it with Blosc, zstd or gzip"
            )));
        }
    })
}
