//! The Gram route: the PCA of the transposed matrix. Its columns are the samples, so the solvers and the
//! rotation of the covariance route serve unchanged, at the size of the rows.

use eigenstream_moments::{Arithmetic, LinearMap, Moments, RowGaps, WeightKind};
use eigenstream_solver::{Covariance, CovarianceParts, Keep, Rotation, Spectrum, solve};

use super::route::Read;
use super::route::{Route, SolveContext, Step, central_moments, rotating_map};
use super::solution::Solution;
use crate::budget::PassLayout;
use crate::error::{Result, unasked};
use crate::options::Method;
use crate::pass::columns::{ColumnRequest, ColumnState, GramSums};
use crate::pass::rows::TalliesRequest;
use crate::pass::{Partial, Request};
use crate::plan::GramPlan;
use crate::preprocess::ColumnScaling;
use crate::preprocess::Tallies;
use crate::state::Description;

pub(crate) struct GramRoute {
    context: SolveContext,
    plan: GramPlan,
    description: Description,
    /// The passes that read a file. Those over slabs in memory don't count.
    passes: u32,
    are_slabs_in_memory: bool,
    solution: Option<GramSolution>,
    rotation: Option<Rotation>,
}

/// The eigenvectors of the Gram matrix, whose loadings are still to be found.
struct GramSolution {
    columns: ColumnScaling,
    keep: Keep,
    /// Those to keep, and spares for any that the loadings will show to be rounding.
    sought: Keep,
    spectrum: Spectrum,
}

impl Route for GramRoute {
    fn context_mut(&mut self) -> &mut SolveContext {
        &mut self.context
    }

    fn held_bytes(&self) -> u64 {
        self.plan.held_bytes(&self.context.pca)
    }

    fn next(&mut self, answer: Option<Partial>) -> Result<Step> {
        match (answer, self.solution.take(), self.rotation.take()) {
            (answer @ (None | Some(Partial::Rows(_))), ..) => self.start(answer),
            (Some(Partial::Columns(ColumnState::Gram(sums))), None, None) => self.solve_sums(*sums),
            (Some(Partial::Columns(ColumnState::Gram(sums))), Some(approximate), Some(mut rotation)) => {
                let parts = gram_matrix(sums.moments, &approximate.columns, 0.0);
                let has_room =
                    self.context.has_room_for_svd(&self.plan.budget, approximate.columns.stats.rows as usize);
                let spectrum =
                    self.context.solve(&approximate.columns, approximate.sought, has_room, |request| {
                        rotation.solve(parts, request)
                    })?;
                if !spectrum.accurate && self.can_refine() && rotation.drop_shortcut() {
                    return Ok(self.read_rotated(approximate, rotation));
                }
                self.read_loadings(GramSolution { spectrum, ..approximate })
            }
            (
                Some(Partial::Columns(ColumnState::Loadings(loadings))),
                Some(GramSolution { columns, keep, mut spectrum, .. }),
                None,
            ) => {
                let cells = spectrum.variances.len() * columns.scale.len();
                spectrum.components = loadings.into_components(with_loadings(&spectrum), cells);
                self.context.solve(&columns, keep, true, |request| {
                    spectrum.drop_rounding(&columns.noise(), keep);
                    spectrum.orthonormalise(request.accuracy)
                })?;
                let description = self.description.clone();
                self.context.finish(Solution::new(description, columns, spectrum, Method::Gram, self.passes))
            }
            _ => Err(unasked()),
        }
    }
}

impl GramRoute {
    pub fn new(context: SolveContext, plan: GramPlan, description: Description) -> Self {
        Self {
            context,
            plan,
            description,
            passes: 0,
            are_slabs_in_memory: false,
            solution: None,
            rotation: None,
        }
    }

    /// Asks for the Gram matrix. A slab may end inside a variant with several alleles, so their means are found first.
    fn start(&mut self, answer: Option<Partial>) -> Result<Step> {
        let mut scaling = self.context.pca.options.scaling(&self.description.recipe)?;
        if let Some(answer) = answer {
            let all = answer.into_rows::<Tallies>()?.total(self.description.recipe.features.width());
            scaling
                .weigh_alleles(&Vec::from_iter((0..all.columns.len()).map(|column| all.moments(column).0)));
        } else if !scaling.sites.is_empty() {
            let request = TalliesRequest { is_weighted: true, ..TalliesRequest::default() }.into();
            return Ok(Step::Read(Read { request, recipe: None, layout: None, number: None }.into()));
        }
        let request = ColumnRequest::Gram { scaling, arithmetic: self.plan.arithmetic, rotation: None };
        Ok(self.read(request, self.plan.first(&self.context.pca)))
    }

    fn read(&mut self, request: ColumnRequest, layout: PassLayout) -> Step {
        self.passes += u32::from(!self.are_slabs_in_memory);
        self.are_slabs_in_memory = layout.keeps_slabs;
        Step::read(Request::Columns(request), layout, self.passes)
    }

    /// Solves the first Gram matrix, and asks for a better one or for the loadings.
    fn solve_sums(
        &mut self,
        GramSums { moments, mut stats, gaps_by_row, uncentred }: GramSums,
    ) -> Result<Step> {
        stats.row_gaps.add(RowGaps::of(&gaps_by_row, stats.mean.len()));
        let context = &self.context;
        let plan = &mut self.plan;
        let order = moments.width();
        let (columns, keep) = context.columns(&self.description.recipe, stats, 2.0 * f64::EPSILON)?;
        let noise = columns.noise();
        let has_room = context.has_room_for_svd(&plan.budget, order);
        let mut parts = gram_matrix(moments, &columns, noise.least_threshold());
        if plan.arithmetic == Arithmetic::Single {
            // The cells were rounded to float32 too, which the sums did not measure.
            for rounding in &mut parts.rounding {
                *rounding += f64::from(f32::EPSILON) / 8.0;
            }
        }
        if let Some(direction) = uncentred {
            parts.project_out(&direction);
        }
        let covariance = Covariance::new(parts);
        let mut sought = keep;
        let mut spectrum = context.solve(&columns, keep, has_room, |request| solve(&covariance, request))?;
        let count = spectrum.variances.len();
        let spare = noise.spare_directions(count, spectrum.variances[count - 1]).min(order - count);
        if spare > 0 && !keep.needs_smaller_variances() {
            sought = Keep::Count(count + spare);
            spectrum = context.solve(&columns, sought, has_room, |request| solve(&covariance, request))?;
        }

        // A rotation mends float32 products too, and the slabs that it keeps then serve the loadings.
        let needs_refining =
            !spectrum.accurate && !context.needs_em(&self.description.recipe, &columns.stats);
        if needs_refining && plan.has_room_for_slabs(&context.pca, spectrum.variances.len()) {
            plan.keep_slabs();
        }
        if !needs_refining || !self.can_refine() {
            drop(covariance);
            return self.read_loadings(GramSolution { columns, keep, sought, spectrum });
        }
        let approximate =
            Spectrum { components: std::mem::take(&mut spectrum.components), ..spectrum.clone() };
        let rotation = self
            .context
            .solve(&columns, sought, has_room, |request| Rotation::new(&covariance, approximate, request))?;
        drop(covariance);
        Ok(self.read_rotated(GramSolution { columns, keep, sought, spectrum }, rotation))
    }

    /// Whether the slabs may be read for another matrix, and then for the loadings.
    fn can_refine(&self) -> bool {
        self.plan.keeps_slabs || self.context.allows_more_than(self.passes + 1)
    }

    fn read_rotated(&mut self, approximate: GramSolution, mut rotation: Rotation) -> Step {
        // A shortcut that falls short takes another pass before the loadings.
        if !self.plan.keeps_slabs && !self.context.allows_more_than(self.passes + 2) {
            rotation.drop_shortcut();
        }
        let order = rotation.matrices().0.nrows();
        let map = rotating_map(rotation.matrices(), vec![0.0; order], vec![1.0; order]);
        let scaling = approximate.columns.scaling.clone();
        let request = ColumnRequest::Gram { scaling, arithmetic: Arithmetic::Double, rotation: Some(map) };
        (self.solution, self.rotation) = (Some(approximate), Some(rotation));
        self.read(request, self.plan.rotated(&self.context.pca))
    }

    fn read_loadings(&mut self, solution: GramSolution) -> Result<Step> {
        let Spectrum { variances, components, .. } = &solution.spectrum;
        let count = variances.len();
        let order = components.len() / count;
        let layout = self.plan.loadings(&self.context.pca, count);
        self.plan.budget.require(
            format!("keeping {count} components of {} features", solution.columns.scale.len()),
            layout.bytes,
        )?;
        // Dividing by the deviation keeps each loading in range.
        let factor = |to: usize| if variances[to] > 0.0 { 1.0 / variances[to].sqrt() } else { 0.0 };
        let vectors = LinearMap::new(vec![0.0; order], with_loadings(&solution.spectrum), |row, to| {
            components[to * order + row] * factor(to)
        });
        let request = ColumnRequest::Loadings { scaling: solution.columns.scaling.clone(), vectors };
        self.solution = Some(solution);
        Ok(self.read(request, layout))
    }
}

/// How many components get their loadings from the rows. Those without variance would only get zeros.
fn with_loadings(spectrum: &Spectrum) -> usize {
    spectrum.variances.partition_point(|&variance| variance > 0.0).max(1)
}

/// The Gram matrix, from the moments of the transposed slabs. `noise` is the rounding in any direction.
fn gram_matrix(moments: Moments, columns: &ColumnScaling, noise: f64) -> CovarianceParts {
    let order = moments.width();
    let center = columns.scaling.center;
    let (mut parts, stats) = central_moments(moments.summarise(WeightKind::Counts), columns.samples);
    parts.add_outer(
        &stats.mean.iter().map(|mean| mean * (stats.weight / stats.divisor).sqrt()).collect::<Vec<_>>(),
    );
    parts.divide(&vec![1.0 / stats.divisor.sqrt(); order]);
    let varying = columns.stats.deviations.iter().filter(|&&deviation| deviation > 0.0 || !center).count();
    // The solver adds its allowance for chance correlation, which `noise` already has.
    let rounding = (noise / (1.0 + order as f64 / stats.rows as f64)).sqrt();
    let resolution = parts.deviations.iter().map(|deviation| rounding.hypot(1e-15 * deviation)).collect();
    CovarianceParts {
        rank_limit: varying.min(columns.stats.rows as usize - usize::from(center)) as u64,
        resolution,
        ..parts
    }
}
