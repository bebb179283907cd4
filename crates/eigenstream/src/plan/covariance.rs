//! The plan of the covariance route, and of a pass that only makes a state.

use eigenstream_moments::{Arithmetic, Missing, Moments};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::{Keep, Solver};

use super::planner::{Planner, refining_bytes, rotated_columns, rotation_bytes, solving_bytes};
use super::summary::Plan;
use crate::accuracy::{arithmetic_of_fit, may_reflect_at_once, preview_for_arithmetic};
use crate::budget::{Budget, FoldBytes, PassLayout};
use crate::error::Result;
use crate::options::{Method, Pca};
use crate::pass::Cut;
use crate::pass::rows::{SumsRequest, sums_cut, sums_footprint};
use crate::preprocess::Recipe;
use crate::profile::{InputProfile, MatrixShape};

/// What becomes of the sums of the first pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Solve,
    /// They are kept as a state, whose rows nobody will read again.
    Store,
}

#[derive(Clone, Debug)]
pub(crate) struct CovariancePlan {
    pub summary: Plan,
    pub budget: Budget,
    pub first: PassLayout,
    /// That of the first pass.
    pub arithmetic: Arithmetic,
    /// Whether the first pass is the only one, and so has to keep a triangular factor where the sums need one.
    pub keeps_factor: bool,
    /// The second pass, if it is the first again with such a factor. Only a state may need that.
    pub factored: Option<PassLayout>,
    /// The second pass, if it is the first again in float64.
    pub repeated: PassLayout,
    /// The second pass, if its rows are rotated.
    pub rotated: PassLayout,
    pub can_read_again: bool,
    /// The components and the rows to preview, if those may allow faster arithmetic.
    pub preview: Option<(usize, usize)>,
    /// Whether the first rows are searched for dominant directions, which the first pass can then reflect.
    pub previews_directions: bool,
}

impl CovariancePlan {
    pub fn new(planner: &Planner<'_>, purpose: Purpose) -> Result<Self> {
        let Planner { pca, recipe, input, .. } = *planner;
        let width = input.shape.width;
        let budget = planner.budget();
        let solver = pca.options.solver();
        let is_fit = purpose == Purpose::Solve;
        let is_read_once = !input.is_repeatable || input.has_states;
        let can_read_again = is_fit && !is_read_once && pca.options.passes != Some(1);
        // float64 sums have all the digits that are promised for float32 values.
        let may_need_factor = input.has_states || !input.is_single_precision;
        let keeps_factor = may_need_factor && is_read_once;

        let cut = sums_cut(&input, &pca.runtime);
        let footprint = |arithmetic, keeps_factor, rotated_to| {
            let request = SumsRequest { arithmetic, rotation: None, keeps_factor };
            sums_footprint(&input, recipe.missing, &request, rotated_to)
        };
        let has_gaps = recipe.missing.keeps_gaps();
        let state = Moments::bytes_for(width, has_gaps);
        let (factor, _) = Moments::factor_bytes(width, has_gaps);
        // Negative variances take a whole decomposition, whatever is kept.
        let of_negatives = match recipe.missing {
            Missing::Pairwise => Solver::Eigen.bytes_for(width, Keep::Count(width), pca.runtime.threads()),
            _ => 0,
        };
        let solving = |solver| solving_bytes(pca, width, solver, state.max(of_negatives));

        let after_factor =
            if is_fit { refining_bytes(pca, width) + 2 * factor } else { 3 * (state + factor) };
        let factored =
            planner.lay_out(&cut, footprint(Arithmetic::Double, true, None))?.followed_by(after_factor);
        let arithmetic = arithmetic_of_fit(pca, Method::Covariance, &input, recipe, can_read_again);
        let first = if keeps_factor {
            factored
        } else {
            planner.lay_out(&cut, footprint(arithmetic, false, None))?
        };
        let first = first.followed_by(if is_fit { solving(solver) } else { 3 * state });
        let repeated =
            planner.lay_out(&cut, footprint(Arithmetic::Double, false, None))?.followed_by(solving(solver));

        let columns = rotated_columns(pca, width);
        let rotating = footprint(Arithmetic::Double, false, Some(columns));
        let rotating = FoldBytes { shared: rotating.shared + rotation_bytes(width, columns), ..rotating };
        let stepwise = Cut { sizes: Sizes { max_block_rows: cut.sizes.step_rows, ..cut.sizes }, ..cut };
        let rotated = planner.lay_out(&stepwise, rotating)?.followed_by(refining_bytes(pca, width));
        let factored = (may_need_factor && !keeps_factor && !is_fit).then_some(factored);

        // Only the rows can show whether a second pass is needed, so the budget has to hold one.
        let second = match can_read_again {
            true => repeated.bytes.max(rotated.bytes),
            false => factored.map_or(0, |layout| layout.bytes),
        };
        let needed = first.bytes.max(second);
        planner.require(needed)?;
        let with_svd = Some(solving(Solver::Svd))
            .filter(|&bytes| is_fit && solver == Solver::Auto && budget.holds(bytes));
        // The sums before and after any reflections are both held while the SVD runs.
        let reflecting = |pca: &Pca| solving_bytes(pca, width, Solver::Svd, 0) + 5 * state;
        let previews_directions = can_read_again
            && may_reflect_at_once(pca, &input, recipe)
            && budget.nominal().holds(reflecting(&pca.with_nominal_threads()));
        let with_reflections = if previews_directions { reflecting(pca) } else { 0 };
        let peak = budget.peak(needed.max(with_svd.unwrap_or(0)).max(with_reflections));
        let summary = Plan {
            second_pass_possible: can_read_again || factored.is_some(),
            ..planner.summary(Method::Covariance, arithmetic, &first, peak)
        };
        let preview =
            preview_for_arithmetic(&pca.options, &input).filter(|_| arithmetic == Arithmetic::Single);
        Ok(Self {
            previews_directions,
            summary,
            budget,
            first,
            arithmetic,
            keeps_factor,
            factored,
            repeated,
            rotated,
            can_read_again,
            preview,
        })
    }

    /// The plan of solving sums that were made elsewhere by this `recipe`.
    pub fn for_sums(pca: &Pca, recipe: &Recipe) -> Result<Self> {
        let shape = MatrixShape { width: recipe.features.width(), ..MatrixShape::default() };
        let input = InputProfile { shape, is_repeatable: true, ..InputProfile::default() };
        Self::new(&Planner { pca, recipe, input, footprint: &|_| Ok(Footprint::default()) }, Purpose::Solve)
    }

    pub fn first_request(&self) -> SumsRequest {
        SumsRequest { arithmetic: self.arithmetic, rotation: None, keeps_factor: self.keeps_factor }
    }
}
