//! What an AnnData object records of a logarithm.

use super::values::numbers_of;
use crate::error::Problem;
use crate::format::array::variable::Variable;
use crate::meaning::Logged;

/// What scanpy has recorded in the AnnData object at `root`, if it has taken a logarithm.
pub(crate) fn stated_logarithm(variables: &[Variable], root: &str) -> Result<Option<Logged>, Problem> {
    let find = |path: &str| variables.iter().find(|variable| variable.path.strip_prefix(root) == Some(path));
    // A base of `None` is left out, or stored as a null without a value.
    let base =
        find("uns/log1p/base").filter(|base| base.len() == 1 && base.text("encoding-type") != Some("null"));
    let base = base.map(numbers_of).transpose()?.flatten().and_then(|numbers| numbers.first().copied());
    Ok(find("uns/log1p")
        .map(|_| Logged::Base(base.filter(|&base| base > 1.0).unwrap_or(std::f64::consts::E))))
}
