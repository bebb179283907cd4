//! The linear algebra of a robust start: the axes of a sample of rows, and how far out each of those rows lies.

use faer::{Mat, MatRef};

use crate::dense::{dot, product, seeded_vector};
use crate::eigen;
use crate::error::SolveError;
use crate::tall::{combine_in_place, inner, orthonormalise};

/// The rows through which a direction is tried, besides the axes. A cluster of a twentieth is seldom missed by them all.
const TRIED_ROWS: usize = 64;
const MEDIAN_STEPS: usize = 4;
const DIRECTION_STEPS: usize = 4;

/// The value that this `share` of some `values` lie at or below. It reorders them.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let place = ((values.len() as f64 * share) as usize).min(values.len() - 1);
    // Selecting among integers in the same order is far faster than working that order out at each comparison.
    let flip = |value: &mut f64| {
        let bits = value.to_bits();
        *value = f64::from_bits(bits ^ ((bits as i64 >> 63) as u64 >> 1));
    };
    values.iter_mut().for_each(flip);
    values.select_nth_unstable_by_key(place, |value| value.to_bits() as i64);
    values.iter_mut().for_each(flip);
    values[place]
}

/// The median of some `values`, and their spread about it as the deviation of a Gaussian. It overwrites them.
pub fn median_and_spread(values: &mut [f64]) -> (f64, f64) {
    let median = quantile(values, 0.5);
    values.iter_mut().for_each(|value| *value = (*value - median).abs());
    let spread = match quantile(values, 0.5) / 0.6745 {
        // Over half of the values are equal, as they are in counts.
        0.0 => (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt(),
        spread => spread,
    };
    (median, spread)
}

/// Some leading axes of a few rows. They need only be near the true ones.
#[derive(Debug)]
pub struct SampleAxes {
    vectors: Mat<f64>,
    /// The sum of the squared scores along each, descending.
    pub scatters: Vec<f64>,
}

impl SampleAxes {
    /// So many random axes for rows of this `width`.
    pub fn new(width: usize, count: usize) -> Self {
        let entries = seeded_vector(width * count, 0);
        Self {
            vectors: MatRef::from_column_major_slice(&entries, width, count).to_owned(),
            scatters: Vec::new(),
        }
    }

    /// One unit vector.
    pub fn axis(&self, index: usize) -> &[f64] {
        self.vectors.col_as_slice(index)
    }

    /// Takes so many `steps` of subspace iteration on some centred `rows`.
    pub fn improve(&mut self, rows: &[f64], steps: usize) -> Result<(), SolveError> {
        let width = self.vectors.nrows();
        let rows = MatRef::from_row_major_slice(rows, rows.len() / width, width);
        for step in 0..steps {
            self.vectors = product(rows.transpose(), product(rows, self.vectors.as_ref()).as_ref());
            orthonormalise(Mat::zeros(width, 0).as_ref(), self.vectors.as_mut(), step)?;
        }
        let scores = product(rows, self.vectors.as_ref());
        let (scatters, turn) = eigen::decompose(inner(scores.as_ref(), scores.as_ref()))?;
        combine_in_place(self.vectors.as_mut(), turn.as_ref());
        self.scatters = scatters;
        Ok(())
    }
}

/// How far out each of some `rows` lies, in robust deviations along the direction in which it lies furthest. The rows
/// are about their columns' medians. The `axes` become those of the rows cut to one length, which no far row can pull.
pub fn outlyingness(rows: &[f64], axes: &mut SampleAxes) -> Result<Vec<f64>, SolveError> {
    let width = axes.vectors.nrows();
    let count = rows.len() / width;
    let (mut units, lengths) = about_spatial_median(rows, width);
    axes.improve(&units, 2)?;
    for (row, length) in units.chunks_exact_mut(width).zip(&lengths) {
        row.iter_mut().for_each(|cell| *cell *= length);
    }
    let mut scores = product(MatRef::from_row_major_slice(&units, count, width), axes.vectors.as_ref());
    drop(units);

    let mut furthest = vec![0.0_f64; count];
    // The cube root of a sum of squares is nearly Gaussian. What rounding leaves of a length counts as none.
    let beyond = |row: usize| (lengths[row].powi(2) - scores.row(row).squared_norm_l2()).max(0.0);
    let usual = 1e-9 * quantile(&mut lengths.clone(), 0.5).powi(2);
    let distances = Vec::from_iter((0..count).map(|row| beyond(row).max(usual).cbrt()));
    let (median, spread) = median_and_spread(&mut distances.clone());
    if median > usual.cbrt() {
        raise(&mut furthest, distances.iter().map(|distance| (distance - median) / spread), None);
    }
    for axis in 0..scores.ncols() {
        let scores = scores.col_as_slice_mut(axis);
        standardize(scores, usual.sqrt());
        raise(&mut furthest, scores.iter().map(|score| score.abs()), None);
    }
    let tried = TRIED_ROWS.min(count);
    for directions in
        [scores.subrows(0, tried).transpose().to_owned(), separating_directions(scores.clone(), tried)?]
    {
        let mut along = product(scores.as_ref(), directions.as_ref());
        for row in 0..tried {
            let along = along.col_as_slice_mut(row);
            standardize(along, 0.0);
            raise(&mut furthest, along.iter().map(|score| score.abs()), Some(row));
        }
    }
    Ok(furthest)
}

/// For each of the `first` rows of some `scores`, the direction that would best part a cluster there from the other rows.
/// A tight cluster tilts the axes, and can hide along them all, but not along this.
fn separating_directions(mut scores: Mat<f64>, first: usize) -> Result<Mat<f64>, SolveError> {
    let lengths = Vec::from_iter(scores.row_iter().map(|row| row.norm_l2()));
    let longest = quantile(&mut lengths.clone(), 0.9);
    for mut column in scores.col_iter_mut() {
        for (score, length) in column.as_mut().iter_mut().zip(&lengths) {
            *score *= (longest / length).min(1.0);
        }
        let mean = column.as_ref().sum() / lengths.len() as f64;
        column.iter_mut().for_each(|score| *score -= mean);
    }
    let (values, axes) = eigen::decompose(inner(scores.as_ref(), scores.as_ref()))?;
    let least = (1e-9 * values[0]).max(1e-100);
    let whitening =
        Mat::from_fn(values.len(), values.len(), |a, b| axes[(a, b)] / values[b].max(least).sqrt());
    let whitened = product(scores.as_ref(), whitening.as_ref());
    let mut directions = whitened.subrows(0, first).transpose().to_owned();
    // One row has its own noise, so each direction moves to the mean of the rows that lie furthest along it.
    for _ in 0..DIRECTION_STEPS {
        let mut along = product(whitened.as_ref(), directions.as_ref());
        for direction in 0..first {
            let along = along.col_as_slice_mut(direction);
            let far = quantile(&mut along.to_vec(), 0.8);
            along.iter_mut().for_each(|score| *score = f64::from(*score >= far));
        }
        directions = product(whitened.transpose(), along.as_ref());
    }
    Ok(product(whitening.as_ref(), directions.as_ref()))
}

/// The `rows` about the point that is nearest to them all, each at length 1, and the lengths that they had.
fn about_spatial_median(rows: &[f64], width: usize) -> (Vec<f64>, Vec<f64>) {
    let mut centre = vec![0.0; width];
    let mut units = vec![0.0; rows.len()];
    let mut lengths = vec![0.0; rows.len() / width];
    for _ in 0..MEDIAN_STEPS {
        let mut pull = vec![0.0; width];
        for ((unit, row), length) in
            units.chunks_exact_mut(width).zip(rows.chunks_exact(width)).zip(&mut lengths)
        {
            unit.iter_mut()
                .zip(row.iter().zip(&centre))
                .for_each(|(unit, (cell, centre))| *unit = cell - centre);
            *length = dot(unit, unit).sqrt();
            let inverse = if *length > 0.0 { 1.0 / *length } else { 0.0 };
            for (unit, pull) in unit.iter_mut().zip(&mut pull) {
                *unit *= inverse;
                *pull += *unit;
            }
        }
        // This is Weiszfeld's step.
        let nearness: f64 = lengths.iter().filter(|&&length| length > 0.0).map(|length| 1.0 / length).sum();
        centre
            .iter_mut()
            .zip(pull)
            .for_each(|(centre, pull)| *centre += pull / nearness.max(f64::MIN_POSITIVE));
    }
    (units, lengths)
}

/// Restates some `values` in robust deviations from their median, or as 0 if their spread is no more than the `least`.
fn standardize(values: &mut [f64], least: f64) {
    let (median, spread) = median_and_spread(&mut values.to_vec());
    values
        .iter_mut()
        .for_each(|value| *value = if spread > least { (*value - median) / spread } else { 0.0 });
}

/// Raises each of the `furthest` to its one of the `distances`, but for the row that has given the direction.
fn raise(furthest: &mut [f64], distances: impl Iterator<Item = f64>, but: Option<usize>) {
    let kept = but.map(|row| (row, furthest[row]));
    for (furthest, distance) in furthest.iter_mut().zip(distances) {
        *furthest = if distance > *furthest { distance } else { *furthest };
    }
    if let Some((row, distance)) = kept {
        furthest[row] = distance;
    }
}
