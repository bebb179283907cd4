//! Dominant directions that are found in the first few rows, so that already the first pass can reflect them.
//!
//! Smooth curves and rows of a low rank show such directions at once. Where the rest of the rows agree with those first
//! ones, that one pass is exact, and the plain one before it is spared.

use faer::{Mat, MatRef};

use crate::choose::Keep;
use crate::covariance::Covariance;
use crate::dense::{normalise, product};
use crate::dominant::Dominant;
use crate::eigen;
use crate::error::SolveError;
use crate::parts::CovarianceParts;
use crate::reflections::Reflections;
use crate::request::Request;
use crate::rotation::Rotation;
use crate::spectrum::Spectrum;
use crate::tall::orthonormalise_in_order;

/// Plain sums lose digits of a variance below this share of the columns' mean one.
const TOO_FAINT: f64 = 3e-6;
/// The directions that are left may have this many times the faintest variance, on average.
const MOST_LEFT: f64 = 1e3;
/// Below this share of the first, a variance of the preview is its own rounding.
const ROUNDING: f64 = 1e-13;
/// Columns that are further apart in deviation would blur one another. The first rows have to leave some room.
const MOST_GRADING: f64 = 1e3;

/// The reflections that turn the dominant directions of some first rows into axes.
#[derive(Clone, Debug)]
pub struct PreviewedDirections(Reflections);

impl PreviewedDirections {
    /// The rows that are previewed. Half of their directions may be dominant, and the others show the noise.
    pub const ROWS: usize = 128;

    /// Those of some `rows` of this `width`, if plain sums would lose digits of what is kept and a few reflections would
    /// not. With them come the means of those rows.
    pub fn new(rows: &[f64], width: usize, keep: Keep) -> Option<(Self, Vec<f64>)> {
        let count = rows.len() / width;
        let rows = MatRef::from_row_major_slice(rows, count, width);
        let means = Vec::from_iter(rows.col_iter().map(|column| column.sum() / count as f64));
        let mut centred = Mat::from_fn(count, width, |row, column| rows[(row, column)] - means[column]);
        let length = centred.norm_l2();
        // A gap fails this too.
        if count < Self::ROWS || !length.is_normal() {
            return None;
        }
        centred /= length;
        if !are_alike(centred.col_iter().map(|column| column.norm_l2()), MOST_GRADING / 10.0) {
            return None;
        }
        let (mut values, axes) = eigen::decompose(product(centred.as_ref(), centred.transpose())).ok()?;
        let rounding = ROUNDING * values[0];
        values.iter_mut().filter(|value| **value < rounding).for_each(|value| *value = 0.0);
        // The values sum to 1, so this is the mean variance after so many directions, as a share of the columns' mean.
        let level =
            |taken: usize| values[taken..].iter().sum::<f64>() * count as f64 / (count - taken) as f64;
        let faintest = match keep {
            Keep::Count(kept) if kept <= count / 2 => (values[kept - 1] * width as f64).max(level(count / 2)),
            Keep::Share(share) if share < 1.0 => return None,
            Keep::AboveNoise(_) => return None,
            _ => level(count / 2),
        };
        if faintest > TOO_FAINT {
            return None;
        }
        let most = Dominant::most_count(width).min(count / 2).min(Rotation::columns_for(width, keep));
        let dominant = (1..=most).find(|&taken| level(taken) <= MOST_LEFT * faintest)?;
        let mut vectors = product(centred.transpose(), axes.subcols(0, dominant));
        for vector in 0..dominant {
            normalise(vectors.col_as_slice_mut(vector));
        }
        orthonormalise_in_order(vectors.as_mut(), None).ok()?;
        Some((Self(Reflections::new(vectors.as_ref())), means))
    }

    /// The two [`Matrices`](crate::Matrices) of the reflections.
    pub fn matrices(&self) -> (MatRef<'_, f64>, MatRef<'_, f64>) {
        (self.0.there.as_ref(), self.0.back.as_ref())
    }

    /// Solves the covariance of the `reflected` rows, which are those of a `plain` one. It gives nothing if the later
    /// rows were so unlike the first that the result is not accurate.
    pub fn solve(
        self,
        plain: Covariance,
        reflected: CovarianceParts,
        request: &Request<'_>,
    ) -> Result<Option<Spectrum>, SolveError> {
        if !plain.in_range() {
            return Ok(None);
        }
        let dominant = Dominant { jitter: self.0.jitter(&plain.own_deviations()), reflections: self.0 };
        let hidden = dominant.hidden_variance();
        let rank_limit = plain.rank_limit;
        let rotation = Rotation::of_dominant(dominant, &plain);
        drop(plain);
        let spectrum = rotation.solve(reflected, request)?;
        let last = spectrum.variances[spectrum.variances.len().min(rank_limit).max(1) - 1];
        let least_promised = last.max(request.accuracy.depth * spectrum.variances[0]);
        Ok((spectrum.accurate && hidden < least_promised).then_some(spectrum))
    }

    /// Whether sums that were reflected can be turned back into those of columns with these `deviations`.
    pub fn can_be_undone(deviations: &[f64]) -> bool {
        are_alike(deviations.iter().copied(), MOST_GRADING)
    }
}

fn are_alike(deviations: impl Iterator<Item = f64>, most_ratio: f64) -> bool {
    let (least, most) =
        deviations.fold((f64::INFINITY, 0.0), |(least, most), next| (next.min(least), next.max(most)));
    least * most_ratio > most
}
