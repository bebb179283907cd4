//! What a caller asks of a solve.

use crate::choose::Keep;

/// The settings of [`Solver::Gradient`](crate::Solver::Gradient).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GradientOptions {
    /// The step, in units of one over the current variance. At 1 a step is a power iteration.
    pub step: f64,
    /// A component is done when its gradient is below this share of its variance.
    pub tolerance: f64,
    /// The most steps for one component. Reaching it is an error.
    pub max_iterations: usize,
}

impl Default for GradientOptions {
    fn default() -> Self {
        Self { step: 1.0, tolerance: 1e-12, max_iterations: 100_000 }
    }
}

/// How the components are found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Solver {
    /// The cheapest of `Eigen` and `Svd` that is accurate enough.
    #[default]
    Auto,
    /// The symmetric eigendecomposition; of the leading pairs alone where few are kept.
    Eigen,
    /// The SVD of a pivoted Cholesky factor, accurate whatever the units of the columns.
    Svd,
    /// Gradient ascent on the projected variance, one component at a time.
    Gradient(GradientOptions),
}

impl Solver {
    /// `auto`, `eigen`, `svd` or `gradient`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Eigen => "eigen",
            Self::Svd => "svd",
            Self::Gradient(_) => "gradient",
        }
    }
}

impl std::str::FromStr for Solver {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let all = [Self::Auto, Self::Eigen, Self::Svd, Self::Gradient(GradientOptions::default())];
        all.into_iter().find(|solver| solver.name() == name).ok_or("expected auto, eigen, svd or gradient")
    }
}

/// The accuracy that kept variances must have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accuracy {
    /// The largest relative error.
    pub tolerance: f64,
    /// The share of the first variance down to which that holds.
    pub depth: f64,
}

/// What to solve for.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The solver to use.
    pub solver: Solver,
    /// Which components to keep.
    pub keep: Keep,
    /// The accuracy that their variances must have.
    pub accuracy: Accuracy,
    /// Whether there is memory for `Auto` to turn to `Svd`.
    pub room_for_svd: bool,
    /// Whether a result that is not accurate will be refined by a [`Rotation`](crate::Rotation).
    pub can_refine: bool,
    /// Asked between iterations.
    pub cancelled: &'a (dyn Fn() -> bool + Sync),
}
