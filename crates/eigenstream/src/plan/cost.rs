//! What each route costs, in nanoseconds of one core.
//!
//! The figures were measured on AVX2, with `benches/sweep.py`. They are constants, so the choice of route
//! never depends on the clock, the processor or the threads. Only their ratios matter.

use eigenstream_moments::Scale;
use eigenstream_solver::{BasisSize, Keep};

use crate::accuracy::tolerance;
use crate::options::{FitOptions, Method};
use crate::profile::InputProfile;

/// One multiplication of a dense kernel: in float64, in float32, and of 8-bit values.
const DOUBLE_PRODUCT: f64 = 0.048;
const SINGLE_PRODUCT: f64 = 0.024;
const BYTE_PRODUCT: f64 = 0.016;
/// One product of two sparse cells, where the triangle fits the cache and where it doesn't.
const NEAR_PAIR: f64 = 2.4;
const FAR_PAIR: f64 = 9.0;
const WIDEST_NEAR: f64 = 2048.0;
/// Making, merging and converting one entry of the triangle.
const ENTRY: f64 = 25.0;
/// Reading and packing one byte: from memory, from a file that is decoded, and from the disk.
const MAPPED_BYTE: f64 = 0.2;
const SLOW_BYTE: f64 = 1.5;
const DISK_BYTE: f64 = 1.0;
/// Reading and packing one sparse cell, and one of its products with a block in float64.
const SPARSE_CELL: f64 = 3.0;
const SPARSE_PRODUCT: f64 = 0.18;
/// Decoding and tallying one sparse cell, and sorting it into a copy or a triangle.
const TALLIED_CELL: f64 = 40.0;
/// Preparing one cell of a slab, in both passes of the Gram route.
const SLAB_CELL: f64 = 8.0;

/// An exact route needs a second matrix now and then, which this factor stands for.
const LIKELY_REFINEMENT: f64 = 1.1;
/// An exact route is worth this factor, since it reads the rows less often and leaves less to estimate.
const EXACT_ALLOWANCE: f64 = 1.25;
/// An exact route that costs no more than this is always taken.
const CHEAP: f64 = 3e8;
/// The digits that a pass of an iteration usually gains.
const DIGITS_PER_PASS: f64 = 1.5;
/// The share of all its products that an iteration usually saves by narrowing.
const SAVED_BY_NARROWING: f64 = 0.15;

impl InputProfile {
    /// The cost of reading each row once, as it is stored.
    fn reading_cost(&self) -> f64 {
        let byte = match () {
            _ if self.exceeds_memory => DISK_BYTE,
            _ if self.is_slow && !self.is_spilled => SLOW_BYTE,
            _ => MAPPED_BYTE,
        };
        let row = self
            .shape
            .listed
            .map_or((self.shape.width * self.value_bytes) as f64 * byte, |listed| listed * SPARSE_CELL);
        self.shape.rows as f64 * row
    }

    /// The whole cost of an exact route.
    pub(super) fn exact_cost(&self, options: &FitOptions, method: Method) -> f64 {
        let (rows, width) = (self.shape.rows as f64, self.shape.width as f64);
        let (order, samples) = if method == Method::Gram { (rows, width) } else { (width, rows) };
        let dense = match () {
            _ if self.shape.listed.is_some() || self.is_weighted => DOUBLE_PRODUCT,
            _ if self.value_bytes == 1 && method == Method::Covariance => BYTE_PRODUCT,
            _ if self.is_single_precision => SINGLE_PRODUCT,
            _ => DOUBLE_PRODUCT,
        };
        let pair = if order > WIDEST_NEAR { FAR_PAIR } else { NEAR_PAIR };
        let product = self.shape.listed.map_or(dense, |listed| dense.min((listed / width).powi(2) * pair));
        let preparing = match self.shape.listed {
            Some(listed) => rows * listed * TALLIED_CELL,
            None if method == Method::Gram => rows * width * SLAB_CELL,
            None => 0.0,
        };
        let solving = options
            .solver()
            .cost_for(order.min(1e7) as usize, options.keep().unwrap_or(Keep::Count(order as usize)));
        LIKELY_REFINEMENT
            * (self.reading_cost() + preparing + order * order / 2.0 * (samples * product + ENTRY) + solving)
    }

    /// The cost of multiplying the rows by one block of an iteration.
    fn product_cost(&self, options: &FitOptions, basis: BasisSize) -> f64 {
        let is_single = !self.is_weighted
            && tolerance(options, self) > 1e-7
            && (self.fits_single || self.shape.listed.is_some());
        let (cells, product) = match self.shape.listed {
            Some(listed) => (listed, SPARSE_PRODUCT),
            None => (self.shape.width as f64, 1.2 * DOUBLE_PRODUCT),
        };
        let product = if is_single { product / 2.0 } else { product };
        self.shape.rows as f64 * cells * 2.0 * basis.block as f64 * product
    }

    /// The cost of one pass of an iteration.
    pub fn pass_cost(&self, options: &FitOptions, basis: BasisSize) -> f64 {
        Self { is_spilled: true, ..*self }.reading_cost()
            + self.product_cost(options, basis)
            + basis.step_cost()
    }

    /// Whether late passes should multiply fewer vectors, which now and then takes one pass more.
    pub fn is_worth_narrowing(&self, options: &FitOptions, basis: BasisSize) -> bool {
        options.passes.is_none() && self.product_cost(options, basis) > self.reading_cost()
    }

    /// Whether a narrow block and more passes beat a wide block. They do for sparse rows and packed genotypes, which take far
    /// longer to multiply than to read. A count that is still to be found needs the wide block to see beyond it.
    pub(super) fn prefers_more_passes(&self, options: &FitOptions) -> bool {
        let is_compact = self.shape.listed.is_some() || self.is_packed;
        let is_counted = matches!(options.keep(), Some(Keep::Count(_)));
        is_compact && is_counted && !self.exceeds_memory && options.passes.is_none()
    }

    /// Whether an iteration will usually beat an exact route of this cost by enough.
    pub fn is_worth_iterating(&self, options: &FitOptions, basis: BasisSize, exact_cost: f64) -> bool {
        let passes = 1.0 + f64::from(options.scale() != Scale::None)
            - tolerance(options, self).log10() / DIGITS_PER_PASS;
        let copying = match self.shape.listed {
            _ if self.is_spilled || !self.is_iterated_from_a_copy() => 0.0,
            Some(listed) => self.shape.rows as f64 * listed * TALLIED_CELL,
            None => 1.5 * self.reading_cost(),
        };
        // A basis of fewer blocks restarts so often that it loses as much.
        let saved = match self.is_worth_narrowing(options, basis) && basis.capacity >= 4 * basis.block {
            true => SAVED_BY_NARROWING * self.product_cost(options, basis),
            false => 0.0,
        };
        exact_cost
            > CHEAP.max(EXACT_ALLOWANCE * (copying + passes * (self.pass_cost(options, basis) - saved)))
    }
}
