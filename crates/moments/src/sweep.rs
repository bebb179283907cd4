//! One sweep over rows of floats without gaps, for the sums of their scaled columns and the length of each row.

use eigenstream_block::{Block, Layout, Number, NumberType};

use crate::simd::{InstructionSet, Isa, MAX_LANES, Vector, VectorJob};

/// Each column's sums are loaded and stored once for this many rows.
const TOGETHER: usize = 4;

pub(crate) struct Sweep<'a> {
    pub centre: &'a [f64],
    pub factors: &'a [f64],
    pub block: &'a Block<'a>,
    pub sums: &'a mut [f64],
    pub squares: &'a mut [f64],
    pub lengths: &'a mut [f64],
}

impl Sweep<'_> {
    /// Makes the sweep if the block holds rows of float32 or float64, and says whether it did.
    pub fn run_if_floats(self) -> bool {
        let is_rows = matches!(self.block.layout(), Layout::Rows(_));
        let suits = is_rows && matches!(self.block.column_type(0), NumberType::F32 | NumberType::F64);
        if suits {
            InstructionSet::best().run(self);
        }
        suits
    }

    #[inline(always)]
    fn add_rows<V: Vector<Cell = f64>, N: Number>(mut self, bytes: &[u8]) {
        let tiles = self.lengths.len() / TOGETHER;
        for tile in 0..tiles {
            self.add_tile::<V, N, TOGETHER>(bytes, tile * TOGETHER);
        }
        for row in tiles * TOGETHER..self.lengths.len() {
            self.add_tile::<V, N, 1>(bytes, row);
        }
    }

    #[inline(always)]
    fn add_tile<V: Vector<Cell = f64>, N: Number, const ROWS: usize>(&mut self, bytes: &[u8], first: usize) {
        let (width, size) = (self.block.width(), size_of::<N>());
        let rows: [&[u8]; ROWS] =
            std::array::from_fn(|row| &bytes[(first + row) * self.block.stride() * size..][..width * size]);
        let whole = width - width % V::LANES;
        let mut lengths = [V::zero(); ROWS];
        let mut cells = [0.0; MAX_LANES];
        for column in (0..whole).step_by(V::LANES) {
            let [centre, factor] = [V::read(&self.centre[column..]), V::read(&self.factors[column..])];
            let [mut sum, mut squares] = [V::read(&self.sums[column..]), V::read(&self.squares[column..])];
            for (row, length) in rows.iter().zip(&mut lengths) {
                let stored = &row[column * size..][..V::LANES * size];
                for (lane, cell) in cells[..V::LANES].iter_mut().enumerate() {
                    *cell = N::read(&stored[lane * size..]).to_f64();
                }
                let value = centre.mul_add(V::splat(-1.0), V::read(&cells)).mul_add(factor, V::zero());
                sum = sum.add(value);
                squares = value.mul_add(value, squares);
                *length = value.mul_add(value, *length);
            }
            sum.write(&mut self.sums[column..]);
            squares.write(&mut self.squares[column..]);
        }
        for ((row, lanes), length) in rows.iter().zip(lengths).zip(&mut self.lengths[first..]) {
            lanes.write(&mut cells);
            *length = cells[..V::LANES].iter().sum();
            for column in whole..width {
                let value =
                    (N::read(&row[column * size..]).to_f64() - self.centre[column]) * self.factors[column];
                self.sums[column] += value;
                self.squares[column] += value * value;
                *length += value * value;
            }
        }
    }
}

impl VectorJob for Sweep<'_> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        match self.block.layout() {
            Layout::Rows(values) if values.number_type() == NumberType::F32 => {
                self.add_rows::<I::Double, f32>(values.bytes())
            }
            Layout::Rows(values) => self.add_rows::<I::Double, f64>(values.bytes()),
            _ => unreachable!("only rows are swept"),
        }
    }
}
