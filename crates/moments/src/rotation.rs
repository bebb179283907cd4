//! Rotating rows for a second pass: by a matrix, or by a few reflections at a cost in proportion to their number.

use eigenstream_block::{Block, Layout, Values};
use serde::{Deserialize, Serialize};

use crate::pack::{Packer, ShiftAndScale};
use crate::projection::{Projection, Projector};
use crate::screen::{BadCell, Missing};
use crate::simd::InstructionSet;

/// The map from `x` to `(x - shift) * matrix`, or to `(x - shift) * scale - (x - shift) * matrix * back'`.
#[derive(Debug, Serialize, Deserialize)]
pub struct LinearMap {
    /// What is subtracted from each row first. It also fills any gaps.
    shift: Vec<f64>,
    /// One column after another.
    matrix: Vec<f64>,
    /// For the second form, the scale, and the columns of `back`.
    reflection: Option<(Vec<f64>, Vec<f64>)>,
}

impl LinearMap {
    /// The first form, whose matrix has `entry(from, to)`.
    pub fn new(shift: Vec<f64>, outputs: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let matrix =
            (0..shift.len() * outputs).map(|index| entry(index % shift.len(), index / shift.len())).collect();
        Self { shift, matrix, reflection: None }
    }

    /// The second form. `back` is shaped as the matrix, with one column after another.
    pub fn reflecting(self, scale: Vec<f64>, back: Vec<f64>) -> Self {
        Self { reflection: Some((scale, back)), ..self }
    }

    /// The number of values in a row that it takes.
    pub fn inputs(&self) -> usize {
        self.shift.len()
    }

    /// The number of values in a row of the result.
    pub fn outputs(&self) -> usize {
        if self.reflection.is_some() { self.shift.len() } else { self.matrix.len() / self.shift.len() }
    }

    /// The map that first takes the unit vector `direction` out of each row. The shift must be 0.
    pub fn without(&self, direction: &[f64]) -> Self {
        let mut matrix = self.matrix.clone();
        for column in matrix.chunks_exact_mut(direction.len()) {
            let along: f64 = column.iter().zip(direction).map(|(entry, part)| entry * part).sum();
            for (entry, part) in column.iter_mut().zip(direction) {
                *entry -= along * part;
            }
        }
        let reflection = self.reflection.clone().map(|(scale, mut back)| {
            matrix.extend_from_slice(direction);
            back.extend(direction.iter().zip(&scale).map(|(part, scale)| part * scale));
            (scale, back)
        });
        Self { shift: self.shift.clone(), matrix, reflection }
    }

    /// Packs it for the kernels. A row that `missing` drops becomes NaN.
    pub fn packed(&self, missing: Missing) -> PackedMap {
        let set = InstructionSet::best();
        let width = self.shift.len();
        let zeros = vec![0.0; self.matrix.len() / width];
        let there = Projection::new(set, &self.shift, &zeros, |from, to| self.matrix[to * width + from]);
        let reflection = self.reflection.as_ref().map(|(scale, back)| Reflection {
            back: Projection::new(set, &zeros, &vec![0.0; width], |from, to| -back[from * width + to])
                .with_missing(Missing::Drop, &zeros),
            shift: self.shift.clone(),
            scale: scale.clone(),
        });
        PackedMap { there: there.with_missing(missing, &self.shift), reflection }
    }
}

/// A [`LinearMap`] that is ready for the kernels. Threads share it.
#[derive(Debug)]
pub struct PackedMap {
    there: Projection,
    reflection: Option<Reflection>,
}

#[derive(Debug)]
struct Reflection {
    back: Projection,
    shift: Vec<f64>,
    scale: Vec<f64>,
}

/// The buffers that one thread needs to apply a [`PackedMap`].
#[derive(Debug, Default)]
pub struct Rotator {
    there: Projector,
    back: Projector,
    packer: Packer<f64>,
    rows: Vec<f64>,
}

impl Rotator {
    /// The most bytes that it takes for blocks of `rows` rows, and a matrix of this `width` and so many `columns`.
    pub fn bytes_for(rows: usize, width: usize, columns: usize) -> u64 {
        // A few reflections may take the place of a square matrix.
        let reflected = if columns < width { columns } else { width / 8 };
        let reflecting = Projector::bytes_for(rows, reflected, width) + (24 * (rows + 32) * width) as u64;
        Projector::bytes_for(rows, width, reflected) + reflecting
    }

    /// The mapped rows of `block` in float64, with their weights.
    pub fn apply<'a>(&'a mut self, map: &PackedMap, block: &Block<'a>) -> Result<Block<'a>, BadCell> {
        let scores = Block::from_rows(self.there.project(&map.there, block)?.values, map.there.outputs());
        let Some(Reflection { back, shift, scale }) = &map.reflection else {
            return Ok(scores.with_weights(block.weights()));
        };
        let changes = bytemuck::cast_slice::<u8, f64>(self.back.project(back, &scores)?.values.bytes());
        let width = block.width();
        let set = InstructionSet::best();
        // Packing turns columns into rows far faster than copying each row would.
        let is_packed = matches!(block.layout(), Layout::Columns(_) | Layout::Calls(_));
        if is_packed {
            self.packer.pack(
                set,
                block,
                0..block.rows(),
                &ShiftAndScale { shift: vec![0.0; width], scale: vec![1.0; width] },
            );
        }
        self.rows.resize(changes.len(), 0.0);
        let mut cells = Vec::new();
        for (row, (reflected, changes)) in
            self.rows.chunks_exact_mut(width).zip(changes.chunks_exact(width)).enumerate()
        {
            if is_packed {
                cells.resize(width, 0.0);
                self.packer.panels.copy_row(row, &mut cells);
            } else {
                cells.clear();
                block.copy_row(row, &mut cells);
            }
            set.vectorised(
                #[inline(always)]
                || {
                    let [cells, shift, scale] = [&cells, shift, scale].map(|values| &values[..width]);
                    for j in 0..width {
                        reflected[j] = changes[j]
                            + if cells[j].is_nan() { 0.0 } else { (cells[j] - shift[j]) * scale[j] };
                    }
                },
            );
        }
        Ok(Block::from_rows(Values::of(&self.rows), block.width()).with_weights(block.weights()))
    }
}

impl PackedMap {
    /// The most bytes of a map from `width` columns to so many `columns`, together with the [`LinearMap`] that it came from.
    pub fn bytes_for(width: usize, columns: usize) -> u64 {
        let one_way = |inputs, outputs| 8 * (width * columns) as u64 + Projection::bytes_for(inputs, outputs);
        one_way(width, columns) + if columns < width { one_way(columns, width) } else { 0 }
    }
}
