//! The limits on drift, past which a fit fails and writes no model.

use std::path::Path;

use eigenstream::{Drift, Error, Model, Result};

use crate::args::Fit;
use crate::failure::Failure;
use crate::summary::change;

/// The model of `--align`, if it can serve the limits that the `flags` set.
pub fn earlier_model(path: &Path, flags: &Fit) -> Result<Model> {
    let model = Model::load(path)?;
    if flags.max_shift.is_some() && !model.has_feature_statistics() {
        return Err(Error::Stored {
            file: Some(path.display().to_string()),
            reason: "this model is from a release that kept no deviations; fit once without --max-shift"
                .into(),
        });
    }
    Ok(model)
}

/// The failure, if the `drift` is past a limit of the `flags`.
pub fn check(drift: &Drift, flags: &Fit) -> Option<Failure> {
    let angle = drift.max_angle_degrees;
    let turned = flags
        .max_drift
        .filter(|&most| angle > most)
        .map(|most| format!("the components turned by {angle:.2} degrees, more than --max-drift {most}"));
    let shifted =
        flags.max_shift.zip(drift.features.first()).filter(|(most, worst)| worst.size() > *most).map(
            |(most, worst)| {
                format!("'{}' changed by more than --max-shift {most}: {}", worst.name, change(worst))
            },
        );
    let reasons: Vec<String> = turned.into_iter().chain(shifted).collect();
    (!reasons.is_empty()).then(|| Failure::drift(format!("{}; no model was written", reasons.join("; "))))
}
