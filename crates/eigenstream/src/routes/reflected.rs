//! A first pass of the covariance route that reflects the directions which dominate its first rows.

use eigenstream_moments::{Arithmetic, Moments};
use eigenstream_solver::{Keep, PreviewedDirections, Spectrum};

use super::route::{SolveContext, central_moments, rotating_map};
use crate::error::Result;
use crate::pass::rows::{FirstRows, SumsRequest};
use crate::preprocess::ColumnScaling;
use crate::state::State;

pub(super) struct ReflectedPass {
    directions: PreviewedDirections,
    /// What is taken off each row first.
    shift: Vec<f64>,
    epsilons: Vec<f64>,
}

/// What such a pass has come to.
pub(super) enum Reflected {
    Solved(Box<(ColumnScaling, Spectrum)>),
    /// It serves only as a plain pass, which has these sums.
    Plain(Box<Moments>),
    /// Later rows have made some columns so large that the others are lost in their rounding.
    Spoilt,
}

impl ReflectedPass {
    /// The pass for rows that start with these `first` ones, if it is likely to spare a second.
    pub fn new(FirstRows { values, epsilons, .. }: FirstRows, keep: Option<Keep>) -> Option<Self> {
        let width = epsilons.len();
        let (directions, shift) =
            PreviewedDirections::new(&values, width, keep.unwrap_or(Keep::Count(width)))?;
        Some(Self { directions, shift, epsilons })
    }

    pub fn request(&self) -> SumsRequest {
        let (there, back) = self.directions.matrices();
        let map = rotating_map((there, Some(back)), self.shift.clone(), vec![1.0; self.shift.len()]);
        SumsRequest { arithmetic: Arithmetic::Double, rotation: Some(map), keeps_factor: false }
    }

    /// The sums of the rows themselves, from those of the `reflected` ones.
    pub fn plain_sums(&self, reflected: &Moments) -> Moments {
        let (there, back) = self.directions.matrices();
        let mut plain = reflected.unreflected(&self.shift, there, back);
        plain.raise_epsilons(&self.epsilons);
        plain
    }

    pub fn solve(self, context: &SolveContext, State { description, moments }: &State) -> Result<Reflected> {
        let recipe = &description.recipe;
        let plain = self.plain_sums(moments);
        let summary = plain.clone().summarise(recipe.weight_kind());
        if !PreviewedDirections::can_be_undone(&summary.stats.deviations) {
            return Ok(Reflected::Spoilt);
        }
        let (covariance, columns, keep) = context.covariance(recipe, summary)?;
        let (parts, _) = central_moments(moments.clone().summarise(recipe.weight_kind()), columns.samples);
        let solved = context
            .solve(&columns, keep, true, |request| self.directions.solve(covariance, parts, request))?;
        Ok(solved
            .map_or(Reflected::Plain(plain.into()), |spectrum| Reflected::Solved((columns, spectrum).into())))
    }
}
