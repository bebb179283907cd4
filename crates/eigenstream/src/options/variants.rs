//! The options that choose among the variants of genotypes.

use super::fit::FitOptions;
use crate::error::{Result, require};
use crate::preprocess::{FitChoice, Pruning, Sifted};

impl FitOptions {
    pub(crate) fn pruning(&self) -> Option<Pruning> {
        Some(Pruning { limit: self.prune?, window: self.prune_window.unwrap_or(Pruning::USUAL_WINDOW) })
    }

    pub(super) fn check_pruning(&self) -> Result<()> {
        let Some(Pruning { limit, window }) = self.pruning() else {
            return require(self.prune_window.is_none(), "[[prune_window]] needs [[prune]]");
        };
        require(
            limit > 0.0 && limit < 1.0,
            "[[prune]] is a squared correlation above 0 and below 1, such as 0.2",
        )?;
        require(window >= 2, "[[prune_window]] must be at least 2")?;
        require(
            self.row_weights().is_none(),
            "[[prune]] counts each person once, so it can't be used with [[weights]] or [[counts]]",
        )
    }

    /// The columns and row facts that a fit uses besides its features.
    pub(crate) fn named_columns(&self) -> Vec<String> {
        let single = [&self.variable_within, &self.weights, &self.counts].into_iter().flatten();
        self.regress.iter().chain(&self.group_by).chain(single).cloned().collect()
    }

    /// What can be decided while genotypes are opened. Nothing can where another option has to see all variants first.
    pub(crate) fn variant_choice(&self) -> Option<FitChoice> {
        let filter = self.feature_filter();
        let are_of_sites =
            filter.stated.iter().flat_map(|test| test.keys()).all(|key| key == "chrom" || key == "pos");
        let needs_all = !self.columns.is_empty()
            || !self.exclude.is_empty()
            || self.columns_from.is_some()
            || self.mask_var.is_some()
            || self.column_weights.is_some()
            || self.pipeline().has_row_size();
        ((self.lists_features() || self.prune.is_some()) && are_of_sites && !needs_all).then(|| FitChoice {
            listed: self.features.clone(),
            excluded: self.exclude_features.clone(),
            filter,
            pruning: self.pruning(),
            counts_all_rows: self.group_by.is_empty()
                && self.sample.is_none()
                && self.row_weights().is_none()
                && self.top_variable.is_none()
                && self.na.is_empty(),
        })
    }

    /// Fails if a data set lacks variants that this fit would use, since it was `sifted` for another job.
    pub(crate) fn check_sifted(&self, sifted: Option<&Sifted>) -> Result<()> {
        let is_for_this = match (sifted, self.variant_choice()) {
            (None, _) => true,
            (Some(Sifted::ByFit { choice, .. }), Some(own)) => *choice == own,
            _ => false,
        };
        require(
            is_for_this,
            "these genotypes were opened with just the variants of another job; open them again for this fit",
        )
    }
}
