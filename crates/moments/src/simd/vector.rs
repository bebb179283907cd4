//! What a vector has to provide, on any processor.

use eigenstream_block::Number;

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// The most columns that any register tile has.
pub(crate) const MAX_TILE_COLUMNS: usize = 8;

/// A tile of two vectors by four columns has too few sums to keep the processor busy. Where the layout
/// allows, it takes this many.
pub(crate) const WIDE_TILE: usize = 6;

/// The sums of one register tile: for each broadcast cell, `VECTORS` vectors.
pub(crate) type Tile<V, const VECTORS: usize> = [[V; VECTORS]; MAX_TILE_COLUMNS];

/// Some cells or vectors: the first, and how many cells lie from each to the next.
pub(crate) type Strided<C> = (*const C, usize);

/// [`Multiply::add_outer_product`] for so many `columns`, from the other operations.
#[inline(always)]
pub(super) unsafe fn outer_product<V: Multiply, const VECTORS: usize>(
    tile: &mut Tile<V, VECTORS>,
    (vectors, stride): Strided<V::Cell>,
    (cells, spacing): Strided<V::Cell>,
    columns: usize,
) {
    let mut loaded = [V::zero(); VECTORS];
    for (index, vector) in loaded.iter_mut().enumerate() {
        // SAFETY: the caller vouches for it.
        *vector = unsafe { V::load(vectors.add(index * stride)) };
    }
    for (column, sums) in tile[..columns].iter_mut().enumerate() {
        // SAFETY: the caller vouches for it.
        let factor = V::splat(unsafe { *cells.add(column * spacing) });
        for index in 0..VECTORS {
            sums[index] = loaded[index].mul_add(factor, sums[index]);
        }
    }
}

/// A copy of a finished `tile`. Code that indexes a tile as an array would otherwise make the loop that sums it store it
/// at every step.
#[inline(always)]
pub(crate) fn out_of_registers<V: Multiply, const VECTORS: usize>(
    tile: &Tile<V, VECTORS>,
) -> Tile<V, VECTORS> {
    let mut sums: Tile<V, VECTORS> = [[V::zero(); VECTORS]; MAX_TILE_COLUMNS];
    for column in 0..V::TILE_COLUMNS {
        for index in 0..VECTORS {
            sums[column][index] = tile[column][index];
        }
    }
    sums
}

/// What a kernel needs of a vector.
pub(crate) trait Multiply: Copy {
    type Cell: Cell;
    const LANES: usize;
    /// A register tile is this many vectors by `TILE_COLUMNS` broadcast cells.
    const TILE_VECTORS: usize = 3;
    /// The broadcast cells of a register tile. Their number divides `LANES`.
    const TILE_COLUMNS: usize;
    /// Whether it gains by [crossing rows](Self::add_crossed_products).
    const CROSSES_ROWS: bool = false;

    fn splat(cell: Self::Cell) -> Self;

    /// # Safety
    /// `LANES` cells must be readable at `from`, at any alignment.
    unsafe fn load(from: *const Self::Cell) -> Self;

    /// # Safety
    /// `LANES` cells must be writable at `to`, at any alignment.
    unsafe fn store(self, to: *mut Self::Cell);

    /// Adds the lanes to float64 sums: the first eight at `to`, and any others from `to + gap` on.
    ///
    /// # Safety
    /// All of those must be readable and writable.
    #[inline(always)]
    unsafe fn add_to(self, to: *mut f64, gap: usize) {
        let mut cells = [Self::Cell::default(); MAX_LANES];
        self.write(&mut cells);
        for (lane, cell) in cells[..Self::LANES].iter().enumerate() {
            // SAFETY: the caller vouches for it.
            unsafe { *to.add(lane / 8 * gap + lane % 8) += cell.to_f64() };
        }
    }

    /// The same, with each lane multiplied by its entry of `units` and by `factor`.
    ///
    /// # Safety
    /// As for [`add_to`](Self::add_to).
    #[inline(always)]
    unsafe fn add_scaled_to(self, to: *mut f64, gap: usize, units: &[f64], factor: f64) {
        let mut cells = [Self::Cell::default(); MAX_LANES];
        self.write(&mut cells);
        for (lane, (cell, unit)) in cells[..Self::LANES].iter().zip(units).enumerate() {
            // SAFETY: the caller vouches for it.
            unsafe { *to.add(lane / 8 * gap + lane % 8) += cell.to_f64() * unit * factor };
        }
    }

    /// The whole kernel contract: adds to `tile` the outer product of `VECTORS` vectors and
    /// `TILE_COLUMNS` cells.
    ///
    /// # Safety
    /// All of those must be readable.
    #[inline(always)]
    unsafe fn add_outer_product<const VECTORS: usize>(
        tile: &mut Tile<Self, VECTORS>,
        vectors: Strided<Self::Cell>,
        cells: Strided<Self::Cell>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { outer_product(tile, vectors, cells, Self::TILE_COLUMNS) }
    }

    /// The same for [`WIDE_TILE`] cells.
    ///
    /// # Safety
    /// All of those must be readable.
    #[inline(always)]
    unsafe fn add_wide_product<const VECTORS: usize>(
        tile: &mut Tile<Self, VECTORS>,
        vectors: Strided<Self::Cell>,
        cells: Strided<Self::Cell>,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { outer_product(tile, vectors, cells, WIDE_TILE) }
    }

    /// Adds the outer products of two successive rows of some panels, and any [excess](Self::less_excess).
    ///
    /// Winograd's identity halves the multiplications: `(a1 + b2) (a2 + b1)` is `a1 b1 + a2 b2`, and an excess of
    /// `a1 a2 + b1 b2`, which takes just one sum for each column. In integers it is exact, if the sums of two values fit.
    ///
    /// # Safety
    /// As for [`add_outer_product`](Self::add_outer_product), in both rows.
    #[inline(always)]
    unsafe fn add_crossed_products<const VECTORS: usize>(
        tile: &mut Tile<Self, VECTORS>,
        (vectors, stride): Strided<Self::Cell>,
        cells: *const Self::Cell,
    ) {
        for row in [0, Self::LANES] {
            // SAFETY: the caller vouches for it.
            unsafe { Self::add_outer_product(tile, (vectors.add(row), stride), (cells.add(row), 1)) };
        }
    }

    /// These sums of crossed products, less the excess of each lane's column and that of the column `_across`.
    #[inline(always)]
    fn less_excess(self, _of_lanes: &[i32], _across: i32) -> Self {
        self
    }

    /// `self * factor + sum`.
    fn mul_add(self, factor: Self, sum: Self) -> Self;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(Self::Cell::default())
    }

    #[inline(always)]
    fn read(from: &[Self::Cell]) -> Self {
        // SAFETY: the slice is checked to hold a whole vector.
        unsafe { Self::load(from[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn write(self, to: &mut [Self::Cell]) {
        // SAFETY: the slice is checked to hold a whole vector.
        unsafe { self.store(to[..Self::LANES].as_mut_ptr()) }
    }
}

/// What packing needs of a vector besides.
pub(crate) trait Vector: Multiply {
    fn add(self, other: Self) -> Self;
    /// The lesser lanes; `bound` where `self` is NaN.
    fn min(self, bound: Self) -> Self;
    /// The greater lanes; `bound` where `self` is NaN.
    fn max(self, bound: Self) -> Self;
    /// The lanes of both, alternating: first those of the low halves, then those of the high.
    fn zip(self, other: Self) -> (Self, Self);
}

/// One lane of a packed panel. An `i32` holds the 16-bit values of two rows.
pub(crate) trait Cell: Number + Default + bytemuck::Pod {
    type Lanes<I: Isa>: Multiply<Cell = Self>;
}

/// A precision that rows are packed in.
pub(crate) trait Real: Cell {
    type Vector<I: Isa>: Vector<Cell = Self>;

    fn of<N: Number>(number: N) -> Self;
}

impl Cell for f32 {
    type Lanes<I: Isa> = I::Single;
}

impl Cell for f64 {
    type Lanes<I: Isa> = I::Double;
}

impl Cell for i32 {
    type Lanes<I: Isa> = I::Pairs;
}

impl Real for f32 {
    type Vector<I: Isa> = I::Single;

    #[inline(always)]
    fn of<N: Number>(number: N) -> Self {
        number.to_f32()
    }
}

impl Real for f64 {
    type Vector<I: Isa> = I::Double;

    #[inline(always)]
    fn of<N: Number>(number: N) -> Self {
        number.to_f64()
    }
}

/// The vectors of one instruction set. They are all of one size.
pub(crate) trait Isa {
    type Single: Vector<Cell = f32>;
    type Double: Vector<Cell = f64>;
    type Pairs: Multiply<Cell = i32>;
}

/// Work that is compiled once for each instruction set. `run` and all that it calls must be
/// `#[inline(always)]`, and use no closure around a vector, or the instructions become calls.
pub(crate) trait VectorJob {
    /// Whether it multiplies [`Isa::Pairs`]. Other work need not be compiled again for the instructions that speed those up.
    const MULTIPLIES_PAIRS: bool = false;

    fn run<I: Isa>(self);
}
