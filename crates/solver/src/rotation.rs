//! The second pass: a basis in which the covariance is nearly diagonal.
//!
//! Forming a covariance squares the condition number. Rows that are first rotated by approximate
//! eigenvectors have columns of very different sizes but little correlation, and the products of
//! those lose nothing. Only the directions that need it are rotated: the few that are kept, the few
//! that dwarf the others, or the small ones among many.

use faer::{Mat, MatRef};

use crate::choose::Keep;
use crate::covariance::Covariance;
use crate::dense::{add_product, along, product};
use crate::dominant::Dominant;
use crate::error::SolveError;
use crate::parts::CovarianceParts;
use crate::rank::Noise;
use crate::reflections::Reflections;
use crate::request::{Request, Solver};
use crate::settled::Settled;
use crate::solve::{solve, solve_in_basis};
use crate::spectrum::Spectrum;
use crate::{eigen, factor};

/// The errors of a factor are like those of this many rotated rows.
const AVERAGED_IN_FACTOR: f64 = 256.0;

/// The matrix that multiplies each row. Where there is a second, the rotated row is the row itself less that product
/// times the second's transpose.
pub type Matrices<'a> = (MatRef<'a, f64>, Option<MatRef<'a, f64>>);

/// Orthonormal columns, and what is known of the rows that they rotate.
#[derive(Clone, Debug)]
pub struct Rotation {
    turn: Turn,
    /// The rounding of the original columns, where a deviation of `unit` counts as 1.
    noise: Noise,
    unit: f64,
    /// The deviation of the rounding errors that rotating adds to each new column.
    jitter: Vec<f64>,
    /// How many times as much those errors count, where they don't average out over many rows.
    jitter_growth: f64,
}

#[derive(Clone, Debug)]
enum Turn {
    /// All the eigenvectors, one after another, and any cheaper way than to project the rows on them all.
    Eigenvectors(Vec<f64>, Option<Shortcut>),
    /// The kept eigenvectors become axes. It also has the rank that the first pass showed.
    Leading(Reflections, usize),
}

#[derive(Clone, Debug)]
enum Shortcut {
    /// The rows are not projected on the leading directions.
    Settled(Settled),
    /// The leading directions become axes, and the others stay as they are.
    Dominant(Dominant),
}

impl Rotation {
    /// The rotation that mends the `approximate` spectrum of `covariance`, which was found for `request`.
    pub fn new(
        covariance: &Covariance,
        approximate: Spectrum,
        request: &Request<'_>,
    ) -> Result<Self, SolveError> {
        let width = covariance.width;
        let deviations = covariance.for_all_columns(&covariance.deviations);
        let resolved = approximate.variances.partition_point(|&variance| variance > 0.0).max(1);
        // Reflecting would blur a direction in tiny units, which lies far below all that is promised.
        let is_shallow =
            approximate.variances[resolved - 1] >= 1e-4 * request.accuracy.depth * approximate.variances[0];
        let is_few = request.keep.known_count().is_some_and(|count| eigen::finds_only_leading(width, count));
        let (turn, jitter) = if is_few && (is_shallow || !request.room_for_svd) {
            let reflections = Reflections::new(approximate.vectors().subcols(0, resolved));
            let jitter = reflections.jitter(&covariance.own_deviations());
            (Turn::Leading(reflections, approximate.rank), jitter)
        } else {
            let (vectors, shortcut) = eigenvectors(covariance, approximate, request)?;
            let variances: Vec<f64> = deviations.iter().map(|deviation| deviation * deviation).collect();
            let size = |vector| along(vector, &variances).sqrt() * (1.0 + covariance.crowding() / 4.0);
            let jitter =
                vectors.chunks_exact(width).map(|vector| size(vector) * covariance.unit * f64::EPSILON);
            let jitter = jitter.collect();
            (Turn::Eigenvectors(vectors, shortcut), jitter)
        };
        Ok(Self::of_turn(turn, jitter, covariance))
    }

    /// The rotation by just some `dominant` directions. It knows no eigenvectors, so its shortcut can't be dropped.
    pub(crate) fn of_dominant(dominant: Dominant, covariance: &Covariance) -> Self {
        let jitter = dominant.jitter.clone();
        Self::of_turn(Turn::Eigenvectors(Vec::new(), Some(Shortcut::Dominant(dominant))), jitter, covariance)
    }

    fn of_turn(turn: Turn, jitter: Vec<f64>, covariance: &Covariance) -> Self {
        let noise = Noise::new(covariance.for_all_columns(covariance.noise.variances()), covariance.rows);
        Self { turn, noise, unit: covariance.unit, jitter, jitter_growth: 1.0 }
    }

    fn settled_count(&self) -> usize {
        if let Turn::Eigenvectors(_, Some(Shortcut::Settled(settled))) = &self.turn {
            settled.count
        } else {
            0
        }
    }

    /// The reflections that turn the rows, unless a matrix does.
    fn reflections(&self) -> Option<&Reflections> {
        match &self.turn {
            Turn::Eigenvectors(_, Some(Shortcut::Dominant(dominant))) => Some(&dominant.reflections),
            Turn::Eigenvectors(..) => None,
            Turn::Leading(reflections, _) => Some(reflections),
        }
    }

    /// The deviation of the rounding errors in each column of the rotated rows.
    fn jitter_of_outputs(&self) -> Vec<f64> {
        let jitter = match &self.turn {
            Turn::Eigenvectors(_, Some(Shortcut::Dominant(dominant))) => &dominant.jitter,
            _ => &self.jitter[self.settled_count()..],
        };
        jitter.iter().map(|jitter| jitter * self.jitter_growth).collect()
    }

    /// The number of values in a rotated row.
    pub fn outputs(&self) -> usize {
        self.jitter.len() - self.settled_count()
    }

    /// Lets the rows be projected on all eigenvectors. Returns whether there was a shortcut past that.
    pub fn drop_shortcut(&mut self) -> bool {
        match &mut self.turn {
            Turn::Eigenvectors(_, shortcut) => shortcut.take().is_some(),
            Turn::Leading(..) => false,
        }
    }

    /// What it does to a row.
    pub fn matrices(&self) -> Matrices<'_> {
        match &self.turn {
            Turn::Leading(reflections, _)
            | Turn::Eigenvectors(_, Some(Shortcut::Dominant(Dominant { reflections, .. }))) => {
                (reflections.there.as_ref(), Some(reflections.back.as_ref()))
            }
            Turn::Eigenvectors(vectors, _) => {
                let width = self.jitter.len();
                (MatRef::from_column_major_slice(vectors, width, width).get(.., self.settled_count()..), None)
            }
        }
    }

    /// Some `rows` of the original columns, rotated.
    fn rotate(&self, rows: MatRef<'_, f64>) -> Mat<f64> {
        let (there, back) = self.matrices();
        let scores = product(rows, there);
        let Some(back) = back else { return scores };
        let mut rotated = rows.to_owned();
        add_product(rotated.as_mut(), scores.as_ref(), back.transpose(), -1.0);
        rotated
    }

    /// Some `vectors` of the rotated columns, in the original ones.
    fn turn_back(&self, vectors: Mat<f64>) -> Mat<f64> {
        match self.reflections() {
            Some(reflections) => reflections.times(vectors),
            None => product(self.matrices().0, vectors.as_ref()),
        }
    }

    /// One row of the original columns, rotated.
    pub fn rotate_row(&self, row: &[f64]) -> Vec<f64> {
        self.rotate(MatRef::from_row_major_slice(row, 1, row.len())).row(0).iter().copied().collect()
    }

    /// One rotated row, in the original columns.
    pub fn restore_row(&self, row: &[f64]) -> Vec<f64> {
        self.turn_back(Mat::from_fn(row.len(), 1, |j, _| row[j])).col_as_slice(0).to_vec()
    }

    /// Allows for rotating a factor in place of so many `rows`. Its rounding does not average out as theirs would.
    pub fn allow_for_factor(&mut self, rows: u64) {
        self.jitter_growth = (rows as f64 / AVERAGED_IN_FACTOR).max(1.0).sqrt();
    }

    /// The rotated covariance, from some rows, one after another, whose products are the original one.
    /// The caller still has to say how many rows they stand for.
    pub fn covariance_of(&self, factor: &[f64]) -> CovarianceParts {
        let width = self.jitter.len();
        CovarianceParts::of_products(
            self.rotate(MatRef::from_row_major_slice(factor, factor.len() / width, width)).as_ref(),
        )
    }

    /// Solves the covariance of the rotated rows, and turns the components back.
    pub fn solve(&self, mut rotated: CovarianceParts, request: &Request<'_>) -> Result<Spectrum, SolveError> {
        let skipped = self.settled_count();
        let samples = rotated.samples;
        rotated.rank_limit = rotated.rank_limit.saturating_sub(skipped as u64).max(1);
        let inner = match &self.turn {
            Turn::Eigenvectors(_, None | Some(Shortcut::Dominant(_))) => {
                Request { solver: Solver::Svd, ..*request }
            }
            Turn::Eigenvectors(..) => {
                Request { solver: Solver::Svd, keep: Keep::Count(rotated.deviations.len()), ..*request }
            }
            Turn::Leading(..) => {
                // Directions that are not kept have no vectors, so only the most rounding of any can judge them.
                rotated.resolution.fill(self.noise.greatest_threshold().sqrt() * self.unit);
                Request { solver: Solver::Auto, ..*request }
            }
        };
        let covariance = Covariance::with_jitter(rotated, &self.jitter_of_outputs());
        let turn_back = |vectors: MatRef<'_, f64>| self.turn_back(covariance.with_all_columns(vectors));
        let noise = self.noise.in_units_of(covariance.unit / self.unit);
        let mut spectrum = solve_in_basis(&covariance, Some(&(noise, &turn_back)), &inner)?;
        spectrum.components = by_columns(&self.turn_back(spectrum.vectors().to_owned()));
        match &self.turn {
            Turn::Eigenvectors(vectors, Some(Shortcut::Settled(settled))) => {
                spectrum = settled.join(vectors, &spectrum, samples, request)
            }
            Turn::Leading(_, rank) if spectrum.rank >= spectrum.variances.len() => {
                spectrum.rank = spectrum.rank.max(*rank);
                spectrum.rank_is_whole = spectrum.rank >= covariance.rank_limit;
            }
            _ => {}
        }
        spectrum.fix_signs(request.accuracy);
        Ok(spectrum)
    }
}

/// A vector for each column of `covariance`, and any way to spare a second pass the projection on them all.
fn eigenvectors(
    covariance: &Covariance,
    approximate: Spectrum,
    request: &Request<'_>,
) -> Result<(Vec<f64>, Option<Shortcut>), SolveError> {
    let all = if approximate.variances.len() == covariance.width
        && !matches!(approximate.solver, Solver::Gradient(_))
    {
        approximate
    } else {
        drop(approximate);
        solve(covariance, &Request { solver: Solver::Auto, keep: Keep::Count(covariance.width), ..*request })?
    };
    let settled = Settled::new(covariance, &all, request.accuracy);
    if settled.is_none() && covariance.is_graded() && all.solver != Solver::Svd {
        drop(all);
        let vectors = covariance.widen(factor::solve(covariance, Some(covariance.order()))?.vectors.as_ref());
        return Ok((by_columns(&vectors), None));
    }
    let dominant = || Dominant::new(covariance, &all, request.accuracy);
    let shortcut = settled.map(Shortcut::Settled).or_else(|| dominant().map(Shortcut::Dominant));
    Ok((all.components, shortcut))
}

/// The entries of a `matrix`, one column after another.
fn by_columns(matrix: &Mat<f64>) -> Vec<f64> {
    Vec::from_iter((0..matrix.ncols()).map(|column| matrix.col_as_slice(column))).concat()
}
