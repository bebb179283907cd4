//! The start of a robust fit: from a sample of the rows, a small model of those that belong together.
//!
//! The least outlying rows give a first model. It admits all rows within its limits, they give the next one, and so on
//! until that admits the same rows. The route then sums just the rows of the whole input that this model admits.

use eigenstream_block::{Block, Values};
use eigenstream_moments::{Missing, Scale, ScaledColumns, Scaling};
use eigenstream_solver::{Keep, SampleAxes, median_and_spread, outlyingness, quantile};

use crate::error::{Error, Result};
use crate::model::{hotelling, trimmed_share};
use crate::preprocess::{Recipe, Trim, TrimBuffers};
use crate::routes::SolveContext;

const FEWEST_ROWS: usize = 10;
/// The first model is of this share of the rows, and no limit is so tight that fewer would pass it.
const SURE_SHARE: f64 = 0.7;
/// The share of ordinary rows that pass each limit, and the deviations of a Gaussian that do so.
const CONFIDENCE: f64 = 0.999;
const DEVIATIONS: f64 = 3.09;
/// The model has an axis for each kept component, within these bounds. Each axis needs so many rows.
const AXES: [usize; 2] = [10, 32];
const ROWS_FOR_AXIS: usize = 7;
/// Further axes let the leading ones converge sooner.
const SPARE_AXES: usize = 6;
const MOST_ROUNDS: usize = 8;
/// A variance below this share of the total is taken for rounding.
const ROUNDING: f64 = 1e-10;
/// Scaled values are held within this, so that sums of their squares stay finite.
const FURTHEST: f64 = 1e100;

/// The trim that a `sample` of rows calls for, with the factor that makes up for what it takes off ordinary rows.
pub(super) fn trim_for(sample: Vec<f64>, recipe: &Recipe, context: &SolveContext) -> Result<(Trim, f64)> {
    let width = recipe.features.width();
    let rows = sample.len() / width;
    if rows < FEWEST_ROWS {
        let reason = format!(
            "[[robust]] needs at least {FEWEST_ROWS} rows to tell which belong, and there are {rows}"
        );
        return Err(Error::TooFewRows { input: context.input.clone(), reason });
    }
    let options = &context.pca.options;
    let kept = if let Some(Keep::Count(count)) = options.keep() { count } else { width };
    let count = kept.clamp(AXES[0], AXES[1]).min(width).min(rows / ROWS_FOR_AXIS);
    let mut scaling = options.scaling(recipe)?;
    if count == width {
        // With an axis for each feature, the distances are the same in any units, and these lose the fewest digits.
        scaling = Scaling { scale: Scale::Standard, weights: Vec::new(), fixed: Vec::new(), ..scaling };
    }
    let mut start = Start::new(sample, recipe, &scaling, count);
    let outlyingness = outlyingness(&start.filled, &mut start.axes)?;
    let furthest = quantile(&mut outlyingness.clone(), SURE_SHARE);
    let mut belongs = Vec::from_iter(outlyingness.iter().map(|&distance| distance <= furthest));
    let mut round = 1;
    loop {
        context.pca.runtime.check()?;
        let (trim, admitted) = start.round(&belongs)?;
        if (admitted == belongs && round > 1) || round == MOST_ROUNDS {
            let consistency = 1.0 / trimmed_share(CONFIDENCE, trim.variances.len());
            return Ok((trim, consistency));
        }
        belongs = admitted;
        round += 1;
    }
}

struct Start<'a> {
    recipe: &'a Recipe,
    /// The rows as they were prepared, and their copy in robust deviations from the medians, with its gaps filled.
    sample: Vec<f64>,
    filled: Vec<f64>,
    columns: ScaledColumns,
    axes: SampleAxes,
    count: usize,
}

impl<'a> Start<'a> {
    fn new(sample: Vec<f64>, recipe: &'a Recipe, scaling: &Scaling, count: usize) -> Self {
        let width = recipe.features.width();
        let of_column = |column: usize| {
            let mut values =
                Vec::from_iter(sample[column..].iter().step_by(width).copied().filter(|cell| !cell.is_nan()));
            if values.is_empty() {
                return (0.0, (0.0, 0.0));
            }
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let (median, spread) = median_and_spread(&mut values);
            // A feature that is constant in the sample has no scale to judge other values by.
            let has_scale = spread > 0.0 || !scaling.is_measured();
            let factor = if has_scale { 1.0 / scaling.divisor(column, mean, spread) } else { 0.0 };
            (median, (factor, spread * factor))
        };
        let (centre, (factors, spreads)): (Vec<f64>, (Vec<f64>, Vec<f64>)) =
            (0..width).map(of_column).unzip();
        let unit = spreads.into_iter().reduce(f64::max).filter(|largest| largest.is_normal()).unwrap_or(1.0);
        let factors = Vec::from_iter(factors.into_iter().map(|factor| factor / unit));
        let scaled = |(cell, (centre, factor)): (&f64, (&f64, &f64))| {
            if cell.is_nan() { 0.0 } else { ((cell - centre) * factor).clamp(-FURTHEST, FURTHEST) }
        };
        let mut filled = Vec::with_capacity(sample.len());
        for row in sample.chunks_exact(width) {
            filled.extend(row.iter().zip(centre.iter().zip(&factors)).map(scaled));
        }
        let axes = SampleAxes::new(width, (count + SPARE_AXES).min(width));
        Self { recipe, sample, filled, columns: ScaledColumns { centre, factors }, axes, count }
    }

    /// The model of the rows that `belong`, and the rows that it admits in turn.
    fn round(&mut self, belong: &[bool]) -> Result<(Trim, Vec<bool>)> {
        let (mut trim, mean) = self.model_of(belong)?;
        let width = mean.len();
        let filled = &mut self.filled;
        let mut fill = |row: usize, gaps: &[u32], values: &[f64]| {
            for (&gap, value) in gaps.iter().zip(values) {
                filled[row * width + gap as usize] = (mean[gap as usize] + value).clamp(-FURTHEST, FURTHEST);
            }
        };
        let block = Block::from_rows(Values::of(&self.sample), width);
        let distances = trim.distances(&mut TrimBuffers::default(), &block, &mut fill);

        let inliers = Vec::from_iter(
            distances.iter().zip(belong).filter(|(_, belongs)| **belongs).map(|(row, _)| *row),
        );
        let rows = inliers.len() as f64;
        // A row lies nearer to axes that it has helped to fit than a new one would, by its leverage.
        let as_new = |&[t2, q]: &[f64; 2]| (q.max(0.0) / (1.0 - (1.0 + t2) / rows).max(0.5).powi(2)).cbrt();
        let (median, spread) = median_and_spread(&mut Vec::from_iter(inliers.iter().map(as_new)));
        let rounding = 100.0 * ROUNDING * trim.variances.iter().sum::<f64>();
        let limits = [
            hotelling(CONFIDENCE, trim.variances.len() as f64, rows),
            (median + DEVIATIONS * spread).powi(3).max(rounding),
        ];
        trim.limits = std::array::from_fn(|which| {
            limits[which]
                .max(quantile(&mut Vec::from_iter(distances.iter().map(|row| row[which].abs())), SURE_SHARE))
        });
        let admitted = distances.iter().map(|&distance| trim.admits(distance)).collect();
        Ok((trim, admitted))
    }

    /// The model of the rows that `belong`, still without limits, and their scaled mean.
    fn model_of(&mut self, belong: &[bool]) -> Result<(Trim, Vec<f64>)> {
        let ScaledColumns { centre, factors } = &self.columns;
        let width = centre.len();
        let rows =
            Vec::from_iter(self.filled.chunks_exact(width).zip(belong).filter(|(_, belongs)| **belongs));
        let mut mean = vec![0.0; width];
        for (row, _) in &rows {
            mean.iter_mut().zip(*row).for_each(|(sum, cell)| *sum += cell);
        }
        mean.iter_mut().for_each(|sum| *sum /= rows.len() as f64);
        let mut centred = Vec::with_capacity(rows.len() * width);
        for (row, _) in &rows {
            centred.extend(row.iter().zip(&mean).map(|(cell, mean)| cell - mean));
        }
        self.axes.improve(&centred, 1)?;

        let freedom = (rows.len() - 1).max(1) as f64;
        let total = (centred.iter().map(|cell| cell * cell).sum::<f64>() / freedom).max(1e-100);
        let mut variances =
            Vec::from_iter(self.axes.scatters[..self.count].iter().map(|scatter| scatter / freedom));
        variances[0] = variances[0].max(ROUNDING * total);
        variances.retain(|&variance| variance >= ROUNDING * total);
        let count = variances.len();
        let rest = (total - variances.iter().sum::<f64>()) / (width - count) as f64;
        let noise = if count < width {
            rest.clamp(ROUNDING * total, variances[count - 1])
        } else {
            variances[count - 1]
        };
        let unscaled = |j: usize| if factors[j] > 0.0 { centre[j] + mean[j] / factors[j] } else { centre[j] };
        let trim = Trim {
            features: self.recipe.features.clone(),
            columns: ScaledColumns { centre: (0..width).map(unscaled).collect(), factors: factors.clone() },
            axes: (0..count).flat_map(|axis| self.axes.axis(axis)).copied().collect(),
            variances,
            noise,
            limits: [f64::INFINITY; 2],
            judges_gaps: self.recipe.missing != Missing::Drop,
            packed: Default::default(),
        };
        Ok((trim, mean))
    }
}
