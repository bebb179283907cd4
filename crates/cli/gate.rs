//! The limits on drift, past which a fit fails and writes no model.

use std::path::Path;

use eigenstream::{Drift, Error, GroupKey, Groups, Model, Result, Runtime};

use crate::args::Fit;
use crate::failure::Failure;

/// The model of `--align`, if it can serve the limits that the `flags` set, and the `runtime` with it set aside.
pub fn earlier_model(path: &Path, flags: &Fit, runtime: &Runtime) -> Result<(Model, Runtime)> {
    if Groups::find_within(path, runtime)?.is_some() {
        return Err(Error::InvalidOption(
            "the folder of [[align]] has a model for each group, so give [[group_by]] too".into(),
        ));
    }
    let model = Model::load_within(path, runtime)?;
    if flags.max_shift.is_some() && !model.has_feature_statistics() {
        return Err(Error::Stored {
            file: Some(path.display().to_string()),
            reason: "this model is from a release that kept no deviations; fit once without --max-shift"
                .into(),
        });
    }
    // Comparing two models takes a copy of each, on the features of both.
    let runtime = runtime.holding("the model of [[align]]", 3 * model.memory_bytes())?;
    Ok((model, runtime))
}

/// The same for a fit by groups.
pub fn earlier_groups(path: &Path, runtime: &Runtime) -> Result<(Groups, Runtime)> {
    let groups = match Groups::find_within(path, runtime)? {
        Some(groups) => groups,
        None if path.is_file() => {
            return Err(Error::InvalidOption(
                "with [[group_by]], [[align]] needs the folder of an earlier fit by groups".into(),
            ));
        }
        None => Groups::load(path)?,
    };
    // The drift of each group names all its features again.
    let runtime = runtime.holding("the models of [[align]]", 3 * groups.memory_bytes() / 2)?;
    Ok((groups, runtime))
}

/// The failure, if any of the `drifts` is past a limit of the `flags`. Each may be that of a group.
pub fn check<'a>(
    drifts: impl IntoIterator<Item = (Option<&'a GroupKey>, &'a Drift)>,
    flags: &Fit,
) -> Option<Failure> {
    const SHOWN: usize = 5;
    let reason = |(key, drift): (Option<&GroupKey>, _)| {
        Some(key.map(|key| format!("group {key}: ")).unwrap_or_default() + &excess(drift, flags)?)
    };
    let mut reasons: Vec<String> = drifts.into_iter().filter_map(reason).collect();
    if reasons.len() > SHOWN {
        let more = format!("and so on in {} more groups", reasons.len() - SHOWN);
        reasons.splice(SHOWN.., [more]);
    }
    (!reasons.is_empty()).then(|| Failure::drift(format!("{}; no model was written", reasons.join("; "))))
}

/// In which ways a `drift` is past the limits, if it is.
fn excess(drift: &Drift, flags: &Fit) -> Option<String> {
    let angle = drift.significant_angle_degrees;
    let turned = flags
        .max_drift
        .filter(|&most| angle > most)
        .map(|most| format!("the components turned by {angle:.2} degrees, more than --max-drift {most}"));
    let shifted =
        flags.max_shift.zip(drift.features.first()).filter(|(most, worst)| worst.size() > *most).map(
            |(most, worst)| format!("'{}' changed by more than --max-shift {most}: {worst}", worst.name),
        );
    let reasons: Vec<String> = turned.into_iter().chain(shifted).collect();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}
