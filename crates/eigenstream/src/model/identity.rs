//! What tells one model's scores from another's, and what small scores stand for.

use twox_hash::XxHash3_128;

use super::fitted::Model;

/// The key of an output's metadata that names its model.
pub(crate) const MODEL_ID_KEY: &str = "eigenstream.model_id";
/// An 8-bit score reaches this many of the largest score's deviations. Going further loses more to coarse steps than
/// clipping the rare larger ones does.
const I8_DEVIATIONS: f64 = 4.0;

impl Model {
    /// A digest of all that decides its scores. A model that was made from another by [`truncated`](Self::truncated) or
    /// a `with_` method has that one's, since its scores can be inverted by that one.
    pub fn id(&self) -> &str {
        self.id.get_or_init(|| {
            let mut hasher = XxHash3_128::new();
            hasher.write(
                &serde_json::to_vec(&(
                    &self.features,
                    self.preprocessing.without_coefficients(),
                    self.rotation(),
                ))
                .expect("they are stored so too"),
            );
            let variances: &[f64] =
                if self.is_whitened() || self.rotation.is_some() { &self.variances } else { &[] };
            let matrix = self.rotation.as_ref().map_or(&[][..], |rotated| &rotated.matrix);
            for tensor in [
                &self.components,
                &self.mean,
                &self.scale,
                variances,
                matrix,
                self.preprocessing.coefficients(),
            ] {
                hasher.write(bytemuck::cast_slice(tensor));
            }
            format!("{:032x}", hasher.finish_128())
        })
    }

    /// The score that a step of [`ScoreType::I8`](crate::ScoreType::I8) stands for, in every component.
    pub fn i8_step(&self) -> f64 {
        let deviations = (0..self.n_components()).map(|score| self.score_deviation(score));
        let reach = I8_DEVIATIONS * deviations.clone().fold(0.0, f64::max);
        let reach = if self.is_output_normalized() {
            (reach / deviations.fold(0.0, f64::hypot)).min(1.0)
        } else {
            reach
        };
        (if reach > 0.0 { reach } else { 1.0 }) / 127.0
    }
}
