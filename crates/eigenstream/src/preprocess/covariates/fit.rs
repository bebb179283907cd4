//! The coefficients of a regression, and the values that they give for a row.

use serde::{Deserialize, Serialize};

use super::design::{Design, DesignRow};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CovariateFit {
    pub design: Design,
    /// Rows with an entry for each feature: the means, the slopes of each term, and the offsets of each level. The
    /// slopes and the offsets give values whose mean is 0. A model file keeps them as a tensor.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub coefficients: Vec<f64>,
    /// The rising features of which the covariates leave only rounding. Their residuals are exactly their means.
    pub constant: Vec<usize>,
}

impl CovariateFit {
    pub(super) fn zeros(design: Design, width: usize) -> Self {
        Self { coefficients: vec![0.0; design.len() * width], design, constant: Vec::new() }
    }

    pub fn width(&self) -> usize {
        self.coefficients.len() / self.design.len()
    }

    /// Whether it suits features of this `width`, as that of a damaged file may not.
    pub fn is_sound(&self, width: usize) -> bool {
        self.design.is_sound()
            && self.design.levels.checked_add(self.design.terms).and_then(|rows| rows.checked_mul(width))
                == Some(self.coefficients.len())
            && self.constant.iter().all(|&feature| feature < width)
    }

    pub fn means(&self) -> &[f64] {
        self.slopes(0)
    }

    pub(super) fn slopes(&self, term: usize) -> &[f64] {
        &self.coefficients[term * self.width()..][..self.width()]
    }

    pub(super) fn offsets(&self, level: usize) -> &[f64] {
        self.slopes(self.design.terms + level)
    }

    /// The coefficients that a `row` needs, each with its factor.
    pub(super) fn parts<'a>(&'a self, row: &'a DesignRow) -> impl Iterator<Item = (&'a [f64], f64)> {
        let of_levels = row.levels.iter().map(|&(level, share)| (self.offsets(level), share));
        of_levels.chain(row.terms[1..].iter().map(|&(term, value)| (self.slopes(term), value)))
    }

    /// What the covariates of a `row` account for in one `feature`.
    pub fn value(&self, row: &DesignRow, feature: usize) -> f64 {
        self.parts(row).map(|(coefficients, factor)| factor * coefficients[feature]).sum()
    }

    /// Adds a fit of this one's own residuals, which has the same design.
    pub fn refine(&mut self, correction: &Self) {
        let width = self.width();
        self.coefficients[width..]
            .iter_mut()
            .zip(&correction.coefficients[width..])
            .for_each(|(ours, more)| *ours += more);
    }

    /// The fit whose rows of coefficients a linear `map` has made of these.
    pub fn mapped(&self, map: impl FnMut(&[f64]) -> Vec<f64>) -> Self {
        let coefficients = self.coefficients.chunks_exact(self.width()).flat_map(map).collect();
        Self { design: self.design.clone(), coefficients, constant: Vec::new() }
    }
}
