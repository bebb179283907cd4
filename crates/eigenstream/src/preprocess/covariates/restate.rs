//! Keeping the moments of residuals while their fit changes, as it does with each new block and each merge.
//!
//! Residuals are at right angles to the terms. So those of another fit have the same scatter, plus that of the
//! difference between the two fits. That only ever adds, and cancels no digits.

use eigenstream_moments::{Adjustment, Moments};
use serde::{Deserialize, Serialize};

use super::design::Design;
use super::fit::CovariateFit;

use super::sums::CovariateSums;
use crate::error::Result;

/// The sums of the covariates of the same rows as some [`Moments`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RegressedSums {
    pub sums: CovariateSums,
    /// Whether those moments are of the residuals of the fit of these sums. Otherwise they are of the rows themselves.
    pub are_taken_off: bool,
}

impl RegressedSums {
    pub fn new(design: Design, width: usize, are_taken_off: bool) -> Self {
        Self { sums: CovariateSums::new(design, width), are_taken_off }
    }

    /// Makes the `moments` those of the residuals of a `target`, whose design starts as that of these sums does. It
    /// gives the levels that are not `touched` the means that they have here.
    fn restate(
        &self,
        moments: &mut Moments,
        target: &CovariateFit,
        touched: impl Fn(usize) -> bool,
        keeps_factor: bool,
    ) {
        if self.sums.weight() == 0.0 {
            return;
        }
        let own = self.sums.solve().fit;
        let (added, moves) = self.sums.scatter_of(&own, Some(target), touched);
        let removed =
            if self.are_taken_off { Vec::new() } else { self.sums.scatter_of(&own, None, |_| true).0 };
        moments.adjust(&Adjustment { added, removed, moves }, keeps_factor);
    }

    /// Makes the `moments` those of the residuals of a given `fit`, which had the same design.
    pub fn take_off(&self, moments: &mut Moments, fit: &CovariateFit) {
        self.restate(moments, fit, |_| true, false);
        moments.make_constant(&fit.constant, fit.means());
    }

    /// Makes the `moments` those of the residuals of its own fit, if they are not yet.
    pub fn take_off_own(&mut self, moments: &mut Moments) {
        if !self.are_taken_off {
            self.restate(moments, &self.sums.solve().fit, |_| true, false);
            self.are_taken_off = true;
        }
    }

    /// Goes on to sums that include more rows, and returns their fit. The caller then adds those rows' residuals to the
    /// `moments`.
    pub fn advance(
        &mut self,
        moments: &mut Moments,
        including: CovariateSums,
        keeps_factor: bool,
    ) -> CovariateFit {
        let fit = including.solve().fit;
        let is_touched =
            |level: usize| including.levels[level].with_terms[0] != self.sums.levels[level].with_terms[0];
        self.restate(moments, &fit, is_touched, keeps_factor);
        self.sums = including;
        fit
    }

    /// Adds the sums of `other` rows, and makes the moments of both sides ready to merge.
    pub fn merge(
        &mut self,
        [ours, theirs]: [&mut Moments; 2],
        mut other: Self,
        keeps_factor: bool,
    ) -> Result<()> {
        if !self.are_taken_off && !other.are_taken_off {
            return self.sums.merge(other.sums);
        }
        let mut joint = self.sums.clone();
        joint.merge(other.sums.clone())?;
        let mut aligned = CovariateSums::new(joint.design.clone(), joint.width());
        aligned.merge(other.sums)?;
        other.sums = aligned;

        let fit = joint.solve().fit;
        let is_touched = |level: usize| other.sums.levels[level].with_terms[0] > 0.0;
        self.restate(ours, &fit, is_touched, keeps_factor);
        other.restate(theirs, &fit, |_| true, keeps_factor);
        *self = Self { sums: joint, are_taken_off: true };
        Ok(())
    }

    /// The fit whose residuals the `moments` are of. Any feature of which it leaves only rounding becomes constant.
    pub fn into_fit(self, moments: &mut Moments) -> CovariateFit {
        let solved = self.sums.solve();
        let is_constant = |&feature: &usize| {
            let [of_sums, deviation, epsilon] = moments.column_spread(feature);
            solved.is_rounding(feature, (deviation - of_sums).max(0.0), epsilon)
        };
        let constant = Vec::from_iter((0..moments.width()).filter(is_constant));
        moments.make_constant(&constant, solved.fit.means());
        CovariateFit { constant, ..solved.fit }
    }
}
