//! Taking a fit off the rows of a block.

use eigenstream_block::{Block, Fact, Layout, NumberType, SparseRows, Values};
use eigenstream_moments::Missing;
use eigenstream_moments::{InstructionSet, PreparedCell};

use super::design::DesignRow;
use super::fit::CovariateFit;
use crate::error::Result;

/// The memory that one thread reuses from block to block.
#[derive(Debug, Default)]
pub(crate) struct ResidualBuffers {
    design: DesignRow,
    double: Vec<f64>,
    single: Vec<f32>,
    sparse: SparseRows,
}

/// The rising rows of a `block` that lack one of their first so many facts.
pub(crate) fn rows_without_covariates(block: &Block<'_>, count: usize) -> Vec<usize> {
    let Some(facts) = block.side().facts else { return Vec::new() };
    (0..block.rows())
        .filter(|&row| Fact::all_in(facts.get(row)).take(count).any(|fact| fact == Fact::Missing))
        .collect()
}

impl CovariateFit {
    /// Reads the design of a `row`, and says whether it has one. A row that the policy for `missing` values or its
    /// weight leaves out needs none.
    fn read(&self, block: &Block<'_>, row: usize, missing: Missing, to: &mut DesignRow) -> Result<bool> {
        let is_left_out = || {
            let is_dropped = missing == Missing::Drop && !block.gaps_in(row).is_empty();
            is_dropped || block.weights().is_some_and(|weights| weights.get(row) == 0.0)
        };
        self.design
            .read(block, row, to)
            .map(|()| true)
            .or_else(|error| if is_left_out() { Ok(false) } else { Err(error) })
    }

    /// The residuals of a `block`, as dense rows of float32 or float64.
    pub fn residuals<'a>(
        &self,
        block: &Block<'a>,
        missing: Missing,
        number_type: NumberType,
        ResidualBuffers { design, double, single, .. }: &'a mut ResidualBuffers,
    ) -> Result<Block<'a>> {
        self.design.require_facts(block)?;
        let values = if number_type == NumberType::F32 {
            Values::of(self.write_residuals(block, missing, design, single)?)
        } else {
            Values::of(self.write_residuals(block, missing, design, double)?)
        };
        Ok(Block::from_rows(values, block.width()).in_place_of(block))
    }

    fn write_residuals<'a, T: PreparedCell>(
        &self,
        block: &Block<'_>,
        missing: Missing,
        design: &mut DesignRow,
        to: &'a mut Vec<T>,
    ) -> Result<&'a [T]> {
        let instructions = InstructionSet::best();
        let mut copy = Vec::new();
        let len = block.rows() * block.width();
        to.resize(len.max(to.len()), T::default());
        for (row, cells) in to[..len].chunks_mut(block.width()).enumerate() {
            let has_design = self.read(block, row, missing, design)?;
            let terms = if has_design { self.parts(design).collect() } else { Vec::new() };
            let values = block.row_values(row, &mut copy);
            instructions.take_off(values, &terms, cells);
            for &feature in
                self.constant.iter().filter(|&&feature| has_design && values.get(feature).is_finite())
            {
                cells[feature] = T::nearest(self.means()[feature]);
            }
        }
        Ok(&to[..len])
    }

    /// Rows that keep the fit, and whose residuals lie between the `lows` and the `highs`. Few zeros lie that far from
    /// their fitted values, so sparse rows stay so.
    pub fn clipped<'a>(
        &self,
        block: &Block<'a>,
        missing: Missing,
        [lows, highs]: [&[f64]; 2],
        ResidualBuffers { design, double: fitted, sparse: rows, .. }: &'a mut ResidualBuffers,
    ) -> Result<Block<'a>> {
        self.design.require_facts(block)?;
        rows.clear();
        let mut copy = SparseRows::default();
        let instructions = InstructionSet::best();
        for row in 0..block.rows() {
            if !self.read(block, row, missing, design)? {
                rows.push_row_of(block, row);
                continue;
            }
            fitted.clear();
            fitted.resize(block.width(), 0.0);
            for (coefficients, factor) in self.parts(design) {
                instructions.add_multiple(fitted, factor, coefficients);
            }
            let clipped = |feature: usize, value: f64| match value - fitted[feature] {
                residual if residual.is_infinite() => value,
                residual if residual < lows[feature] => lows[feature] + fitted[feature],
                residual if residual > highs[feature] => highs[feature] + fitted[feature],
                _ => value,
            };
            let (listed, values) = match block.layout() {
                Layout::Sparse(sparse) => sparse.row(row),
                _ => {
                    copy.clear();
                    copy.push_row_of(block, row);
                    (&copy.indices[..], &copy.values[..])
                }
            };
            rows.indices.extend_from_slice(listed);
            rows.values
                .extend(listed.iter().zip(values).map(|(&feature, &value)| clipped(feature as usize, value)));

            let bounds = fitted.iter().zip(lows.iter().zip(highs));
            if bounds.fold(false, |found, (value, (low, high))| found | (-value < *low) | (-value > *high)) {
                for feature in (0..block.width()).filter(|&feature| clipped(feature, 0.0) != 0.0) {
                    if listed.binary_search(&(feature as u32)).is_err() {
                        rows.push(feature, clipped(feature, 0.0));
                    }
                }
            }
            rows.end_row();
        }
        Ok(rows.block(block.width(), NumberType::F64).in_place_of(block))
    }
}
