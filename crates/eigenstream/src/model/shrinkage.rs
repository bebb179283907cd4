//! How far the scores of new rows shrink toward 0, where features outnumber rows.
//!
//! A fitted row has helped to make the components, which so lean toward its own noise. A new row's score is smaller by
//! the ratio of the true variance to the fitted one (Lee, Zou and Wright, 2010; Dey and Lee, 2019).

use super::fitted::Model;
use crate::error::{Result, require};

/// A note tells of shrinkage from this share on.
const NOTICEABLE: f64 = 0.95;

const NOTED_COMPONENTS: usize = 10;

impl Model {
    /// For each principal component, the size of a new row's score as a share of that of a fitted row like it.
    pub fn shrinkage(&self) -> Vec<f64> {
        let rows = (self.facts.samples - 1.0).max(1.0);
        let noise = self.facts.tail();
        let left_out = self.n_features().saturating_sub(self.variances.len()).max(1) as f64;
        let free_rows = (rows - self.variances.len() as f64).max(1.0);

        // Each variance of the noise counts by its size. Under Marchenko and Pastur's law they then lie on a semicircle.
        let level = noise.sum / free_rows;
        let centre = (level + noise.sum / left_out).max(noise.sum * noise.squares);
        let spread = level * (centre - level);
        let share = |&variance: &f64| {
            let distance = (variance - centre).max(2.0 * spread.sqrt());
            let mean_inverse = 2.0 / (distance + (distance * distance - 4.0 * spread).max(0.0).sqrt());
            if variance > 0.0 && level > 0.0 { 1.0 / (1.0 + level * mean_inverse) } else { 1.0 }
        };
        self.variances.iter().map(share).collect()
    }

    /// The model for rows that it was not fitted on. Their scores are divided by its [`shrinkage`](Self::shrinkage), and
    /// so lie among those of the fitted rows. A model file does not keep that.
    pub fn unshrunk(&self) -> Result<Self> {
        require(
            self.rotation().is_none(),
            "[[unshrink]] corrects principal components, so it can't be used with a model of [[rotate]]",
        )?;
        Ok(Self { unshrinking: self.shrinkage().iter().map(|share| 1.0 / share).collect(), ..self.clone() })
    }

    /// Says by how much new rows shrink, if that shows and is not corrected.
    pub(crate) fn shrinkage_note(&self) -> Option<String> {
        // A field is mostly scored at the times that were fitted.
        let is_wide = self.n_features() as f64 > self.facts.samples
            && self.rotation().is_none()
            && self.meaning().quantity.is_none();
        let shares = Some(self.shrinkage()).filter(|_| is_wide && self.unshrinking.is_empty())?;
        let listed = Vec::from_iter(shares.iter().take(NOTED_COMPONENTS).map(|share| format!("{share:.2}")))
            .join(", ");
        shares.iter().any(|&share| share < NOTICEABLE).then(|| {
            format!("the scores of rows that were not fitted shrink, from pc1 on to {listed} of their size; [[unshrink]] corrects that for such rows")
        })
    }
}
