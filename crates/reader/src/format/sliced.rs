//! An array that another library holds, and hands over one chunk at a time.

use arrow_array::ArrayRef;
use eigenstream_block::NumberType;

use super::array::{Attribute, Chunk, Chunks, Content, StoredArray, Variable, boxed, open_array};
use super::array::{CALENDAR_KEY, days_since_1970};
use super::element::Element;
use super::table::Opened;
use crate::error::Problem;
use crate::options::ArrayOptions;

/// Gives the little-endian cells of the chunk with a number, both in C order. A chunk at an edge is padded to the whole shape.
type ReadChunk = Box<dyn Fn(u64) -> std::io::Result<Vec<u8>> + Send + Sync>;

/// An array of any shape that is read chunk by chunk, as a file's is.
pub struct SlicedArray {
    /// The length of each axis.
    pub shape: Vec<u64>,
    /// The same of a chunk.
    pub chunk_shape: Vec<u64>,
    /// The type of the cells.
    pub number_type: NumberType,
    /// It is called from several threads.
    pub read_chunk: ReadChunk,
    /// The names of the axes, or none.
    pub axes: Vec<String>,
    /// Each coordinate's name, the names of its axes, its values in C order, and its units. Times as text have
    /// their calendar in place of those.
    pub coordinates: Vec<(String, Vec<String>, ArrayRef, String)>,
    /// Which axes are the rows.
    pub options: ArrayOptions,
}

impl Chunks for ReadChunk {
    fn find(&self, number: u64) -> Result<Option<Chunk>, Problem> {
        Ok(Some(Chunk::Given(self(number).map_err(Problem::Io)?)))
    }

    fn count(&self) -> usize {
        1
    }

    fn are_whole(&self) -> bool {
        true
    }
}

impl SlicedArray {
    pub(super) fn open(self) -> Result<Opened, Problem> {
        let mut array =
            StoredArray::chunked(Element::little_endian(self.number_type), &self.shape, &self.chunk_shape)?;
        array.chunks = Box::new(self.read_chunk);
        let mut own = Variable::new("", &self.shape, Content::Other).with_axes(self.axes);
        let len =
            |name: &String| own.axes.iter().position(|axis| axis == name).map_or(0, |axis| self.shape[axis]);
        let coordinate = |(name, axes, values, units): (String, Vec<String>, ArrayRef, String)| {
            let is_calendar = values.data_type().is_string()
                && !units.is_empty()
                && days_since_1970([1970, 1, 1], Some(&units)).is_some();
            let key = if is_calendar { CALENDAR_KEY } else { "units" };
            let variable = Variable::new(name, &Vec::from_iter(axes.iter().map(len)), Content::Held(values));
            Variable { attributes: [(key.into(), Attribute::Text(units))].into(), ..variable.with_axes(axes) }
        };
        let coordinates = Vec::from_iter(self.coordinates.into_iter().map(coordinate));
        own.attributes.insert(
            "coordinates".into(),
            Attribute::Text(Vec::from_iter(coordinates.iter().map(Variable::name)).join(" ")),
        );
        open_array(&own, Some(array), &coordinates, &self.options).map(boxed)
    }
}
