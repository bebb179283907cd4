//! Cells that are not numbers: text, and records.
//!
//! A vector of records is a group with a variable for each field. AnnData stored its tables so before version 0.7.

use std::sync::Arc;

use hdf5_reader::messages::datatype::{StringPadding, StringSize, VarLenKind};
use hdf5_reader::{Dataset, Datatype};

use super::chunks::read_bytes;
use super::element::{element, is_boolean};
use super::file::Container;
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::array::{Content, StoredArray, Variable};
use crate::storage::Object;

/// The group and its variables, if the `dataset` at this `path` is such a vector.
pub(super) fn fields_of(container: &Arc<Container>, dataset: &Dataset, path: &str) -> Option<Vec<Variable>> {
    let (Datatype::Compound { fields, .. }, &[len]) = (dataset.dtype(), dataset.shape()) else {
        return None;
    };
    let mut variables = vec![Variable::new(path, &[], Content::Group)];
    for field in fields {
        let cells = Field { offset: field.byte_offset as usize, ..Field::whole(container, dataset) };
        let content = match (element(&field.datatype), &field.datatype) {
            (Some(element), _) => {
                let load = move || {
                    let object = Object::in_memory(cells.read(element.number_type.size())?.into());
                    StoredArray::contiguous(element, &[len], &object, 0, None)
                };
                Content::Numbers(element.number_type, Arc::new(load))
            }
            (None, datatype) => cells.text(datatype),
        };
        let variable = Variable::new(format!("{path}/{}", field.name), &[len], content);
        variables.push(Variable { is_boolean: is_boolean(&field.datatype), ..variable });
    }
    Some(variables)
}

/// The same part of every cell of a dataset.
pub(super) struct Field {
    container: Arc<Container>,
    dataset: Dataset,
    /// The bytes of a cell that come before it.
    offset: usize,
}

impl Field {
    pub fn whole(container: &Arc<Container>, dataset: &Dataset) -> Self {
        Self { container: container.clone(), dataset: dataset.clone(), offset: 0 }
    }

    /// Its content, if it is text of this `datatype`.
    pub fn text(self, datatype: &Datatype) -> Content {
        let (fixed, is_padded) = match *datatype {
            Datatype::String { size: StringSize::Fixed(size), padding, .. } => {
                (Some(size as usize), padding == StringPadding::SpacePad)
            }
            Datatype::String { .. } | Datatype::VarLen { kind: VarLenKind::String, .. } => (None, false),
            _ => return Content::Other,
        };
        let text = move |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
            text.trim_end_matches(|last| is_padded && last == ' ').to_owned()
        };
        Content::Text(Arc::new(move || {
            let size = fixed.unwrap_or(self.dataset.vlen_reference_size()).max(1);
            // Text of any length lies in a heap, and the cell only refers to it.
            let resolve = |cell: &[u8]| match fixed {
                Some(_) => Ok(text(cell)),
                None => self.dataset.resolve_vlen_reference_bytes(cell, 1).map(|bytes| text(&bytes)),
            };
            let cells = self.read(size)?;
            catch_panic(|| {
                cells
                    .chunks(size)
                    .map(resolve)
                    .collect::<Result<_, _>>()
                    .map_err(|error| self.container.problem(error))
            })
        }))
    }

    /// Its `size` bytes of each cell, one after another.
    fn read(&self, size: usize) -> Result<Vec<u8>, Problem> {
        let cells = catch_panic(|| read_bytes(&self.container, &self.dataset))?;
        match self.dataset.raw_element_size().map_err(|error| self.container.problem(error))? {
            whole if self.offset + size > whole => Err(Problem::damaged("a field reaches beyond its record")),
            whole if whole == size => Ok(cells),
            whole => {
                Ok(cells.chunks_exact(whole).flat_map(|cell| &cell[self.offset..][..size]).copied().collect())
            }
        }
    }
}
