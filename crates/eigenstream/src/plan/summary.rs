//! The part of a plan that is shown to the user.

/// How a job will run. It is fixed before the first row is read.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The route: `covariance`, `gram` or `krylov` for a fit, and `projection` for a transform or an inverse.
    pub method: &'static str,
    /// The number of rows, where the files state it.
    pub rows: Option<u64>,
    /// The number of values in a row of the input.
    pub features: usize,
    /// The precision of the products: `float64`, `float32` or `integer`.
    pub arithmetic: &'static str,
    /// The instructions that the kernels use.
    pub instruction_set: &'static str,
    /// The rows that are packed at a time.
    pub block_rows: usize,
    /// The workers.
    pub threads: usize,
    /// How many of them have a partition open. The others share the readers' products.
    pub readers: usize,
    /// Whether the input and the budget allow a second pass, should accuracy call for one.
    pub second_pass_possible: bool,
    /// Whether a pass measures the features before the route starts. The route is then planned again.
    pub measures_first: bool,
    /// What each of those passes is for. Finding an exact median or exact covariates seldom takes one more.
    pub passes_before: Vec<String>,
    /// The most resident memory that the job can take, a second pass included.
    pub peak_bytes: u64,
    /// The bound on it.
    pub budget_bytes: u64,
}
