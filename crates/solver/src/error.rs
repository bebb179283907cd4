//! Why a solve can fail.

/// Why there is no spectrum.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SolveError {
    /// Gradient ascent reached its cap.
    #[error(
        "gradient ascent did not converge on component {component} in {iterations} iterations; \
         raise [[gradient_iterations]], lower [[gradient_step]], or use [[solver=auto]]"
    )]
    GradientStalled {
        /// The component, counted from 1.
        component: usize,
        /// The most steps that it was allowed.
        iterations: usize,
    },
    /// A decomposition gave up.
    #[error("the {0} solver did not converge; try another [[solver]]")]
    NoConvergence(&'static str),
    /// The result is not a set of orthonormal eigenvectors.
    #[error("the result failed its {check} check, at {ratio:.1e} times the limit; try another [[solver]]")]
    CheckFailed {
        /// `residual` or `orthogonality`.
        check: &'static str,
        /// The error over its limit.
        ratio: f64,
    },
    /// The variances lie outside float64.
    #[error("the variances are too large or too small for float64; rescale the data, or use [[standardize]]")]
    OutOfRange,
    /// The caller asked to stop.
    #[error("cancelled")]
    Cancelled,
}
