//! Affine maps of rows: scores, reconstructions and the rotation of the second pass.

use eigenstream_block::{Block, Calls, Layout, NumberType, Sparse, Values};

use crate::aligned::{LARGE_PANELS, resident};
use crate::genotypes::{Genotypes, Tables};
use crate::holes::Holes;
use crate::kernel::{Panels, RUN, Strides, gather, multiply};
use crate::mend::Mend;
use crate::pack::{Packer, ShiftAndScale};
use crate::packed_sums::{PackedScaling, PackedSums};
use crate::scaled::ScaledColumns;
use crate::screen::{BadCell, Missing, check_cells, is_hole};
use crate::simd::{InstructionSet, MAX_LANES, Real};

/// The packed rows that stay in the second-level cache while the matrix passes by.
const PACKED_BYTES: usize = 300 << 10;

/// The map `x -> (x - centre) * matrix + bias`, packed for the kernel. Threads share it.
#[derive(Debug)]
pub struct Projection {
    set: InstructionSet,
    missing: Missing,
    /// What stands in for a missing value, if the policy keeps gaps.
    fill: Vec<f64>,
    double: Packed<f64>,
    single: Option<Packed<f32>>,
    /// Where a row of zeros goes.
    origin: std::sync::OnceLock<Vec<f64>>,
}

#[derive(Debug)]
struct Packed<T> {
    frame: ShiftAndScale,
    matrix: Panels<T>,
    bias: Vec<T>,
    /// For genotypes, on first use: the matrix row after row, and what each column's codes stand for.
    for_calls: std::sync::OnceLock<(Vec<T>, Vec<[T; 4]>)>,
    /// How the rows are measured on their way, if they are.
    scaling: Option<PackedScaling<T>>,
}

impl<T: Real> Packed<T> {
    fn new(set: InstructionSet, centre: &[f64], bias: &[f64], entry: impl Fn(usize, usize) -> f64) -> Self {
        let shift: Vec<f64> = centre.iter().map(|&centre| T::of(centre).to_f64()).collect();
        let mut matrix = Panels::default();
        matrix.reshape(set, centre.len(), bias.len());
        let mut packed_bias = vec![T::default(); bias.len().next_multiple_of(MAX_LANES)];
        let lanes = matrix.lanes();
        for (panel, biases) in bias.chunks(lanes).enumerate() {
            let mut biases = biases.to_vec();
            // Going row by row writes each panel once, and lets the sums of its columns overlap.
            for (input, row) in matrix.panel_mut(panel).chunks_exact_mut(lanes).enumerate() {
                // What `T` cannot hold of the centre is subtracted after the product.
                let remainder = centre[input] - shift[input];
                for (lane, (cell, bias)) in row.iter_mut().zip(&mut biases).enumerate() {
                    let entry = entry(input, panel * lanes + lane);
                    *cell = T::of(entry);
                    *bias -= remainder * entry;
                }
            }
            for (packed, bias) in packed_bias[panel * lanes..].iter_mut().zip(biases) {
                *packed = T::of(bias);
            }
        }
        Self {
            frame: ShiftAndScale { scale: vec![1.0; shift.len()], shift },
            matrix,
            bias: packed_bias,
            for_calls: Default::default(),
            scaling: None,
        }
    }
}

impl Projection {
    /// The map whose matrix has `entry(input, output)`, computed in float64.
    pub fn new(
        set: InstructionSet,
        centre: &[f64],
        bias: &[f64],
        entry: impl Fn(usize, usize) -> f64,
    ) -> Self {
        let double = Packed::new(set, centre, bias, entry);
        Self {
            set,
            missing: Missing::Error,
            fill: centre.to_vec(),
            double,
            single: None,
            origin: std::sync::OnceLock::new(),
        }
    }

    /// Sets the policy for missing values, and what fills those that it keeps.
    pub fn with_missing(self, missing: Missing, fill: &[f64]) -> Self {
        Self { missing, fill: fill.to_vec(), ..self }
    }

    /// Computes in float32 for blocks of float32 or narrower floats, if the map is well inside
    /// float32's range.
    pub fn with_single_precision(mut self) -> Self {
        let Packed { frame, matrix, bias, .. } = &self.double;
        let lanes = matrix.lanes();
        // Lanes come in powers of two, and a division for each entry would take most of the time.
        let entry = |input: usize, output: usize| {
            matrix.panel(output >> lanes.ilog2())[input * lanes + (output & (lanes - 1))]
        };
        // The test of a panel has no early end, so that it vectorises.
        let reaches = |size: f64| {
            let in_panel =
                |index| matrix.panel(index).iter().fold(false, |any, entry| any | (entry.abs() >= size));
            (0..matrix.count()).any(in_panel)
        };
        if reaches(1e-9) && !reaches(1e9) && frame.shift.iter().chain(bias).all(|value| value.abs() < 1e18) {
            self.single = Some(Packed::new(self.set, &frame.shift, &bias[..matrix.width()], entry));
        }
        self
    }

    /// Also sums the columns of each block as `columns` scales them, and if it `wants_lengths` the squares of each row.
    /// That costs little, since the rows are packed anyway. It must come after any choice of precision.
    pub fn measuring(
        mut self,
        ScaledColumns { centre, factors }: &ScaledColumns,
        wants_lengths: bool,
    ) -> Self {
        self.double.scaling =
            Some(PackedScaling::new(&self.double.frame.shift, centre, factors, wants_lengths));
        if let Some(single) = &mut self.single {
            single.scaling = Some(PackedScaling::new(&single.frame.shift, centre, factors, wants_lengths));
        }
        self
    }

    fn origin(&self) -> &[f64] {
        let Packed { frame, matrix, bias, .. } = &self.double;
        self.origin.get_or_init(|| {
            let centre = |output: usize| -> f64 {
                matrix.column(output).zip(&frame.shift).map(|(entry, shift)| entry * shift).sum()
            };
            (0..matrix.count() * matrix.lanes())
                .map(|output| if output < self.outputs() { bias[output] - centre(output) } else { 0.0 })
                .collect()
        })
    }

    /// The number of values in a row of the result.
    pub fn outputs(&self) -> usize {
        self.double.matrix.width()
    }

    /// The most bytes that a map takes.
    pub fn bytes_for(inputs: usize, outputs: usize) -> u64 {
        [8, 4]
            .map(|size| {
                resident(size * (inputs + 32) * (outputs.next_multiple_of(64 / size) + 2), LARGE_PANELS)
                    as u64
            })
            .iter()
            .sum()
    }
}

/// The buffers that one thread needs to apply a [`Projection`].
#[derive(Debug, Default)]
pub struct Projector {
    double: Buffers<f64>,
    single: Buffers<f32>,
    seen: Seen,
}

/// What a projection has seen of its block.
#[derive(Debug, Default)]
struct Seen {
    dropped: Vec<usize>,
    may_have_gaps: bool,
    sums: PackedSums,
}

#[derive(Debug, Default)]
struct Buffers<T> {
    packer: Packer<T>,
    out: Vec<T>,
    tables: Tables<T>,
}

/// A block after a [`Projection`].
#[derive(Clone, Copy, Debug)]
pub struct Projected<'a> {
    /// One row after another, as float32 or float64.
    pub values: Values<'a>,
    /// The rows that [`Missing::Drop`] left out, in order. Their values are NaN.
    pub dropped: &'a [usize],
    /// It is false only for a block without gaps.
    pub may_have_gaps: bool,
    /// The sums of a [measuring](Projection::measuring) projection, where it could take them.
    pub measured: Option<&'a PackedSums>,
}

impl Projector {
    /// The most bytes that it takes for blocks of `rows` rows.
    pub fn bytes_for(rows: usize, inputs: usize, outputs: usize) -> u64 {
        (8 * rows * outputs + 2 * resident(PACKED_BYTES + 8 * 80 * strip_width(inputs), LARGE_PANELS)) as u64
    }

    /// Maps every row of `block`. A row's result does not depend on the rows around it.
    pub fn project(&mut self, projection: &Projection, block: &Block<'_>) -> Result<Projected<'_>, BadCell> {
        self.seen.dropped.clear();
        self.seen.may_have_gaps = false;
        self.seen.sums.is_valid = false;
        let values = match (block.layout(), &projection.single) {
            (Layout::Sparse(sparse), _) => {
                project_sparse(projection, sparse, &mut self.double.out, &mut self.seen)?
            }
            (_, Some(single)) if block.all_types(NumberType::is_narrow_float) => {
                self.single.project(projection, single, block, &mut self.seen)?
            }
            _ => self.double.project(projection, &projection.double, block, &mut self.seen)?,
        };
        let Seen { dropped, may_have_gaps, sums } = &self.seen;
        let measured = (sums.is_valid && !may_have_gaps).then_some(sums);
        Ok(Projected { values, dropped, may_have_gaps: *may_have_gaps, measured })
    }
}

/// The centre is subtracted after the product. That is linear in it, so it costs no more digits than
/// storing the centre did.
fn project_sparse<'a>(
    projection: &Projection,
    sparse: Sparse<'_>,
    out: &'a mut Vec<f64>,
    seen: &mut Seen,
) -> Result<Values<'a>, BadCell> {
    let matrix = &projection.double.matrix;
    let origin = projection.origin();
    let mut sums = origin.to_vec();
    let mut filled = Vec::new();
    out.clear();
    for row in 0..sparse.starts.len() - 1 {
        let (indices, mut values) = sparse.row(row);
        sums.copy_from_slice(origin);
        if !values.iter().all(|value| value.is_finite()) {
            seen.may_have_gaps = true;
            filled.clear();
            for (column, value) in sparse.cells(row) {
                filled.push(if is_hole(value, row, column, projection.missing)? {
                    projection.fill[column]
                } else {
                    value
                });
            }
            values = &filled;
            if projection.missing == Missing::Drop {
                sums.fill(f64::NAN);
                seen.dropped.push(row);
            }
        }
        gather(projection.set, indices, values, Strides::of_panels(matrix), &mut sums);
        out.extend_from_slice(&sums[..matrix.width()]);
    }
    Ok(Values::of(out))
}

impl<T: Real> Buffers<T> {
    /// Maps a block of one clean row without packing it, and returns false for any other. It sums in the
    /// order of the tiles, so the bits are the same.
    fn project_one(&mut self, set: InstructionSet, map: &Packed<T>, block: &Block<'_>) -> bool {
        let Layout::Rows(values) = block.layout() else { return false };
        if block.rows() != 1
            || !values.number_type().is_float()
            || map.bias.iter().any(|bias| bias.to_f64() != 0.0)
        {
            return false;
        }
        let mut row = Vec::new();
        let strip = strip_width(block.width());
        block.copy_row(0, &mut row);
        let centred: Vec<T> =
            row.iter().zip(&map.frame.shift).map(|(value, shift)| T::of(value - shift)).collect();
        let inputs = Vec::from_iter(0..row.len() as u32);
        let mut sums = vec![0.0; map.matrix.count() * map.matrix.lanes()];
        for (inputs, centred) in inputs.chunks(strip).zip(centred.chunks(strip)) {
            gather(set, inputs, centred, Strides::of_panels(&map.matrix), &mut sums);
            for sum in &mut sums {
                *sum = T::of(*sum).to_f64();
            }
        }
        self.out.clear();
        self.out.extend(sums[..map.matrix.width()].iter().map(|&sum| T::of(sum)));
        // A bad cell spoils every sum, and is left for the packing to find.
        self.out.iter().all(|sum| sum.to_f64().is_finite())
    }

    /// Maps so many `rows` of genotypes, with their gaps filled.
    fn project_calls(&mut self, projection: &Projection, map: &Packed<T>, calls: Calls<'_>, rows: usize) {
        let (inputs, outputs) = (map.matrix.rows(), map.matrix.width());
        let depth = outputs.next_multiple_of(MAX_LANES);
        let (matrix, values) = map.for_calls.get_or_init(|| {
            let mut matrix = vec![T::default(); inputs * depth];
            for output in 0..outputs {
                for (row, entry) in matrix.chunks_exact_mut(depth).zip(map.matrix.column(output)) {
                    row[output] = *entry;
                }
            }
            let of_column = |(&fill, shift): (&f64, &f64)| {
                Calls::VALUES.map(|value| T::of(if value.is_nan() { fill } else { value.into() } - shift))
            };
            (matrix, projection.fill.iter().zip(&map.frame.shift).map(of_column).collect())
        });
        self.out.clear();
        for start in (0..rows).step_by(RUN) {
            let genotypes =
                Genotypes { set: projection.set, calls, rows: start..rows.min(start + RUN), values };
            let mut scores = vec![0.0; genotypes.rows.len() * depth];
            genotypes.add_scores(&mut self.tables, matrix, depth, &mut scores);
            for row in scores.chunks_exact(depth) {
                self.out.extend(
                    row[..outputs].iter().zip(&map.bias).map(|(score, bias)| T::of(score + bias.to_f64())),
                );
            }
        }
    }

    fn project(
        &mut self,
        projection: &Projection,
        map: &Packed<T>,
        block: &Block<'_>,
        seen: &mut Seen,
    ) -> Result<Values<'_>, BadCell> {
        assert_eq!(block.width(), map.matrix.rows(), "the block and the map differ in width");
        let outputs = map.matrix.width();
        let width = block.width();
        let strip = strip_width(block.width());
        if let (Layout::Calls(calls), true) = (block.layout(), projection.missing.keeps_gaps()) {
            seen.may_have_gaps = true;
            self.project_calls(projection, map, calls, block.rows());
            return Ok(Values::of(&self.out));
        } else if self.project_one(projection.set, map, block) {
            return Ok(Values::of(&self.out));
        }
        let step = (PACKED_BYTES / (strip * size_of::<T>()) / 16 * 16).clamp(48, 256);
        self.out.resize(block.rows() * outputs, T::default());
        if let Some(scaling) = &map.scaling {
            scaling.start(&mut seen.sums, block.rows());
        }
        for (index, out) in self.out.chunks_mut(step * outputs).enumerate() {
            let rows = index * step..index * step + out.len() / outputs;
            let mut gappy = Vec::new();
            for left in (0..width).step_by(strip) {
                let columns = left..width.min(left + strip);
                self.packer.pack_strip(projection.set, block, rows.clone(), columns.clone(), &map.frame);
                check_cells(&block.columns(columns), rows.clone(), &self.packer.tally, projection.missing)
                    .map_err(|bad| bad.beyond(left))?;
                if !self.packer.tally.sums.iter().fold(true, |all, sum| all & sum.is_finite()) {
                    seen.may_have_gaps = true;
                    if projection.missing == Missing::Drop {
                        let holes = Holes::find(projection.set, &self.packer.panels, &self.packer.tally.sums);
                        gappy.extend(holes.cells().map(|(row, _)| row));
                    }
                    let fill =
                        (left..width.min(left + strip)).map(|j| projection.fill[j] - map.frame.shift[j]);
                    let fill = &Vec::from_iter(fill);
                    projection.set.run(Mend { packer: &mut self.packer, fill, weights: &[], gaps: None });
                } else if let Some(scaling) = &map.scaling {
                    scaling.add(projection.set, &mut seen.sums, &self.packer, rows.start, left);
                }
                multiply(projection.set, (&self.packer.panels, left), &map.matrix, &map.bias, out);
            }
            gappy.sort_unstable();
            gappy.dedup();
            for row in gappy {
                out[row * outputs..][..outputs].fill(T::of(f64::NAN));
                seen.dropped.push(rows.start + row);
            }
        }
        Ok(Values::of(&self.out))
    }
}

/// The columns that are packed at a time.
fn strip_width(width: usize) -> usize {
    if width <= 2048 { width } else { 512 }
}
