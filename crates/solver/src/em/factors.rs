//! EM on a few factors, for rows that are too wide for a covariance matrix.
//!
//! The factors are the leading principal components of the expected covariance, and what they leave of each column's
//! variance is its noise. So each round is also one step of subspace iteration, and with ever fewer gaps the result
//! passes into the plain PCA.

use faer::{Mat, MatMut, MatRef};

use super::anderson::Anderson;
use crate::dense::{along, product, seeded_vector};
use crate::eigen;
use crate::error::SolveError;
use crate::request::Solver;
use crate::spectrum::Spectrum;
use crate::tail::Tail;
use crate::tall::{add_combination, combine_in_place, fill, inner, orthonormalise_in_order};

const DEPTH: usize = 3;
/// A variance below this share of the first is lost in the rounding of the products.
const FAINTEST: f64 = 1e-14;
/// No column's noise is less than this share of its variance.
const LEAST_NOISE: f64 = 1e-9;
/// A column that mostly has gaps moves by little in a round, so its step is stretched. A factor below 2 is always stable.
const MOST_STRETCH: f64 = 1.8;
/// Sampling gives pure noise components up to a variance that is known (Marchenko and Pastur). The factors are
/// estimated against this share of that, since against the noise alone, a factor can grow by fitting it.
const EDGE_SHARE: f64 = 0.8;

/// What a pass with the gaps at the mean has shown of each scaled column.
#[derive(Debug)]
pub struct ObservedColumns {
    /// The mean of its values.
    pub means: Vec<f64>,
    /// The weighted sum of their squares about that.
    pub scatters: Vec<f64>,
    /// About the share of the rows that have a value.
    pub shares: Vec<f64>,
    /// The weight of all rows.
    pub weight: f64,
    /// The number of unweighted rows that they are as good as.
    pub samples: f64,
    /// Whether the components are about the mean, and else about 0.
    pub is_centred: bool,
}

/// The model from round to round.
#[derive(Debug)]
pub struct FactorIteration {
    observed: ObservedColumns,
    /// The vectors of the basis, and how many of the first may be factors.
    count: usize,
    factors: usize,
    /// Column after column: `count` loadings whose products are the leading part of the covariance, how far each mean
    /// lies from the observed one, and each deviation. Unlike components, the loadings have no sign or order that could jump.
    parameters: Vec<f64>,
    anderson: Anderson,
}

/// The model of one round.
#[derive(Debug)]
pub struct FactorBasis {
    /// The principal components, as columns.
    pub vectors: Mat<f64>,
    /// Their variances.
    pub values: Vec<f64>,
    /// The deviation of each factor.
    pub deviations: Vec<f64>,
    /// How much each column counts in estimating the factors.
    pub precisions: Vec<f64>,
    /// The rotation from the loadings to the components.
    axes: Mat<f64>,
    noise: Vec<f64>,
    rescale: Vec<f64>,
}

/// What one round has found, in the units of its basis.
#[derive(Debug)]
pub struct FactorEstimate {
    loadings: Mat<f64>,
    /// How far each column's mean lies from the centre of the round.
    pub shifts: Vec<f64>,
    /// Each column's variance.
    pub variances: Vec<f64>,
}

impl FactorIteration {
    /// Starts a basis of `count` vectors, with so many `factors`, from the `components` of the rows whose gaps were
    /// filled with means. Each comes with its variance.
    pub fn new(
        observed: ObservedColumns,
        components: &[(&[f64], f64)],
        count: usize,
        factors: usize,
    ) -> Self {
        let width = observed.means.len();
        let ObservedColumns { scatters, shares, weight, .. } = &observed;
        let deviations = Vec::from_iter((0..width).map(|j| (scatters[j] / weight / shares[j]).sqrt()));
        let mut parameters = Vec::with_capacity(width * (count + 2));
        // Filling has shrunk each column's loadings by about the share of its gaps.
        for (component, variance) in components {
            parameters.extend(
                component.iter().zip(shares).map(|(loading, share)| loading * variance.sqrt() / share),
            );
        }
        let mut rest = Vec::with_capacity(width);
        for (column, &deviation) in deviations.iter().enumerate() {
            let squares = observed.squares(column, 0.0, deviation);
            let explained: f64 =
                parameters.iter().skip(column).step_by(width).map(|loading| loading * loading).sum();
            if explained > squares {
                let factor = (squares / explained).sqrt();
                parameters.iter_mut().skip(column).step_by(width).for_each(|loading| *loading *= factor);
            }
            rest.push((12.0 * (squares - explained).max(1e-4 * squares) / width as f64).sqrt());
        }
        for seed in components.len()..count {
            parameters
                .extend(seeded_vector(width, seed).iter().zip(&rest).map(|(random, size)| random * size));
        }
        parameters.extend(std::iter::repeat_n(0.0, width).chain(deviations));
        Self { observed, count, factors, parameters, anderson: Anderson::new(DEPTH) }
    }

    /// The most bytes that it takes for `count` vectors of this `width`.
    pub fn bytes_for(width: usize, count: usize) -> u64 {
        (8 * ((Anderson::copies(DEPTH) + 4) * width * (count + 4) + 8 * count * count)) as u64
    }

    /// The share of a column's deviation that the least noise alone can leave in a direction without any variance.
    pub fn resolution(&self) -> f64 {
        (10.0 * LEAST_NOISE).sqrt()
    }

    fn width(&self) -> usize {
        self.observed.means.len()
    }

    /// How far each column's mean lies from the observed one.
    pub fn shifts(&self) -> &[f64] {
        &self.parameters[self.count * self.width()..][..self.width()]
    }

    /// Each column's deviation. A step may have given it either sign.
    pub fn deviations(&self) -> &[f64] {
        &self.parameters[(self.count + 1) * self.width()..]
    }

    /// The model of the next round, in which each column is multiplied by its `rescale` first.
    pub fn basis(&self, rescale: Vec<f64>) -> Result<FactorBasis, SolveError> {
        let width = self.width();
        let mut vectors = Mat::zeros(width, self.count);
        fill(vectors.as_mut(), |column, vector| self.parameters[vector * width + column] * rescale[column]);
        let (values, axes) = to_components(&mut vectors)?;
        for vector in values.partition_point(|&value| value > 0.0)..self.count {
            vectors.col_as_slice_mut(vector).copy_from_slice(&seeded_vector(width, vector));
        }
        orthonormalise_in_order(vectors.as_mut(), None)?;

        let squares =
            |j: usize| self.observed.squares(j, self.shifts()[j], self.deviations()[j]) * rescale[j].powi(2);
        let explained = |variances: &[f64]| {
            let mut sums = vec![0.0; width];
            for (vector, variance) in variances.iter().enumerate() {
                for (sum, loading) in sums.iter_mut().zip(vectors.col_as_slice(vector)) {
                    *sum += loading * loading * variance;
                }
            }
            sums
        };
        // The components hold some of each column's noise, in proportion to its leverage.
        let by_components = explained(&values[..self.factors]);
        let leverages = explained(&vec![1.0; self.factors]);
        let noise_of = |j: usize| {
            ((squares(j) - by_components[j]) / (1.0 - leverages[j]).max(1e-3)).max(LEAST_NOISE * squares(j))
        };
        let noise = Vec::from_iter((0..width).map(noise_of));
        let by_sampling = (noise.iter().sum::<f64>() / self.observed.samples).sqrt();
        let edges = Vec::from_iter(
            noise.iter().map(|&noise| (EDGE_SHARE * (noise.sqrt() + by_sampling).powi(2)).max(noise)),
        );

        let above_edge =
            |vector: usize| (values[vector] - along(vectors.col_as_slice(vector), &edges)).max(0.0);
        let mut variances = Vec::from_iter((0..self.factors).map(above_edge));
        variances.truncate(variances.iter().rposition(|&variance| variance > 0.0).unwrap_or(0) + 1);
        let by_factors = explained(&variances);
        Ok(FactorBasis {
            deviations: variances.iter().map(|variance| variance.sqrt()).collect(),
            precisions: (0..width).map(|j| if noise[j] > 0.0 { 1.0 / edges[j] } else { 0.0 }).collect(),
            noise: (0..width).map(|j| (squares(j) - by_factors[j]).max(0.0)).collect(),
            vectors,
            values,
            axes,
            rescale,
        })
    }

    /// What follows from the expected `product` of the scatter with a `basis`, for rows of this `weight`. For each column,
    /// `gaps` has the weight of its gaps, and the sums of their expected values and squares.
    pub fn estimate(
        &self,
        basis: &FactorBasis,
        product_at: impl Fn(usize, usize) -> f64 + Sync,
        gaps: &[[f64; 3]],
        weight: f64,
    ) -> Result<FactorEstimate, SolveError> {
        let FactorBasis { vectors, noise, rescale, .. } = basis;
        let ObservedColumns { means, scatters, is_centred, .. } = &self.observed;
        let of_column = |j: usize| {
            let [absent, sum, squares] = gaps[j];
            let present = weight - absent;
            let offset = rescale[j] * if *is_centred { -self.shifts()[j] } else { means[j] };
            let of_values = scatters[j] * rescale[j].powi(2) + present * offset * offset;
            let shift = (present * offset + sum) / weight;
            (shift, ((of_values + squares + absent * noise[j]) / weight - shift * shift).max(0.0))
        };
        let (shifts, variances): (Vec<f64>, Vec<f64>) = (0..self.width()).map(of_column).unzip();
        let mut shifts_along =
            inner(vectors.as_ref(), MatRef::from_column_major_slice(&shifts, shifts.len(), 1));
        shifts_along *= f64::from(*is_centred);
        let mut loadings = Mat::zeros(self.width(), self.count);
        fill(loadings.as_mut(), |j, vector| {
            (product_at(j, vector) + gaps[j][0] * noise[j] * vectors[(j, vector)]) / weight
                - shifts[j] * shifts_along[(vector, 0)]
        });
        // Nystrom's approximation. The symmetric root keeps each new loading near the vector that it came from.
        let (values, axes) = eigen::decompose(inner(vectors.as_ref(), loadings.as_ref()))?;
        let scaled = Mat::from_fn(self.count, self.count, |a, b| axes[(a, b)] * inverse_root(&values, b));
        combine_in_place(loadings.as_mut(), product(scaled.as_ref(), axes.transpose()).as_ref());
        Ok(FactorEstimate { loadings, shifts, variances })
    }

    /// Goes on from the `estimate` that a `basis` led to.
    pub fn advance(&mut self, basis: FactorBasis, estimate: FactorEstimate) -> Result<(), SolveError> {
        let width = self.width();
        let FactorBasis { axes, rescale, .. } = basis;
        let FactorEstimate { loadings, shifts, variances } = estimate;
        let mut image = vec![0.0; width * self.count];
        let turned = MatMut::from_column_major_slice_mut(&mut image, width, self.count);
        add_combination(turned, loadings.as_ref(), axes.transpose(), 1.0);
        drop(loadings);
        let centre =
            |j: usize| if self.observed.is_centred { self.shifts()[j] } else { -self.observed.means[j] };
        image.reserve_exact(2 * width);
        image.extend((0..width).map(|j| centre(j) * rescale[j] + shifts[j]));
        image.extend(variances.iter().map(|variance| variance.sqrt()));
        let stretches =
            Vec::from_iter(self.observed.shares.iter().map(|share| (1.0 / share).min(MOST_STRETCH)));
        for (image, old) in image.chunks_exact_mut(width).zip(self.parameters.chunks_exact(width)) {
            for j in 0..width {
                image[j] = old[j] + stretches[j] * (image[j] / rescale[j] - old[j]);
            }
        }
        self.parameters = self.anderson.next(std::mem::take(&mut self.parameters), image)?;
        Ok(())
    }
}

impl ObservedColumns {
    /// The mean square of a `column` about the centre, if it has this `deviation` and its mean has that `shift`.
    fn squares(&self, column: usize, shift: f64, deviation: f64) -> f64 {
        deviation * deviation + if self.is_centred { 0.0 } else { (self.means[column] + shift).powi(2) }
    }
}

impl FactorEstimate {
    /// The components of the whole basis, with each variance times `unit`. The `total` variance is in those units, and so
    /// many `samples` tell how the rest of it is spread. The components are only nearly orthonormal.
    pub fn spectrum(&self, total: f64, unit: f64, samples: f64) -> Result<Spectrum, SolveError> {
        let mut vectors = self.loadings.clone();
        let (values, _) = to_components(&mut vectors)?;
        let variances = Vec::from_iter(values.iter().map(|value| value * unit));
        let rest = (total - variances.iter().sum::<f64>()).max(0.0);
        // The rest is taken for equal variances: as many as noise would have, unless the last one shows them to be fewer.
        let directions = 1.0 / (1.0 / vectors.nrows() as f64 + 1.0 / samples);
        let share = (1.0 / directions).max(variances[variances.len() - 1] / rest / 4.0).min(1.0);
        let error = |&value: &f64| if value > 0.0 { (FAINTEST * values[0] / value).min(1.0) } else { 0.0 };
        Ok(Spectrum {
            relative_errors: values.iter().map(error).collect(),
            components: (0..values.len()).flat_map(|vector| vectors.col_as_slice(vector)).copied().collect(),
            total_variance: total,
            tail: Tail::default().join(Tail {
                sum: rest,
                squares: share,
                cubes: share * share,
                largest: share,
            }),
            rank: values.partition_point(|&value| value > 0.0),
            rank_is_whole: false,
            solver: Solver::Eigen,
            accurate: true,
            variances,
        })
    }
}

/// One over the root of a descending value, or 0 for one that is only rounding.
fn inverse_root(values: &[f64], index: usize) -> f64 {
    if values[index] > FAINTEST * values[0] { 1.0 / values[index].sqrt() } else { 0.0 }
}

/// Replaces some `loadings` by the principal components of their products. It returns the variances of those, and the
/// rotation that led to them. Beyond the rank, both a variance and its component are 0.
fn to_components(loadings: &mut Mat<f64>) -> Result<(Vec<f64>, Mat<f64>), SolveError> {
    let (values, axes) = eigen::decompose(inner(loadings.as_ref(), loadings.as_ref()))?;
    let count = values.len();
    combine_in_place(
        loadings.as_mut(),
        Mat::from_fn(count, count, |a, b| axes[(a, b)] * inverse_root(&values, b)).as_ref(),
    );
    Ok((
        (0..count)
            .map(|index| if inverse_root(&values, index) > 0.0 { values[index] } else { 0.0 })
            .collect(),
        axes,
    ))
}
