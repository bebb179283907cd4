//! The features of a field are named by their coordinates, as in `lat=-89.5 lon=0.5`.
//!
//! So files match by place and not by position, and a model or a state knows its grid from its names alone.

/// The names of those two axes. Each list starts with the one that is given to an axis of another name.
pub(crate) const LATITUDE: [&str; 2] = ["lat", "latitude"];
pub(crate) const LONGITUDE: [&str; 2] = ["lon", "longitude"];

/// What is added to such a name where it belongs to something else, such as the indices of a curved grid.
pub(crate) const NOT_DEGREES: &str = "_axis";

/// One coordinate's part of a name.
pub(crate) fn feature_at(axis: &str, label: &str) -> String {
    format!("{}={}", axis.replace([' ', '='], "_"), label.replace(' ', "_"))
}

/// One coordinate of all features.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeatureAxis<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its value for each feature.
    pub labels: Vec<&'a str>,
}

impl FeatureAxis<'_> {
    /// Its values, if all are numbers.
    pub fn numbers(&self) -> Option<Vec<f64>> {
        self.labels.iter().map(|label| label.parse().ok()).collect()
    }

    /// Whether it is the latitude.
    pub fn is_latitude(&self) -> bool {
        LATITUDE.iter().any(|name| name.eq_ignore_ascii_case(self.name))
    }

    /// Whether it is the longitude.
    pub fn is_longitude(&self) -> bool {
        LONGITUDE.iter().any(|name| name.eq_ignore_ascii_case(self.name))
    }
}

/// The coordinates that some `names` spell. There are none unless all names have the same ones.
pub(super) fn coordinates_of<'a>(names: &[&'a str]) -> Vec<FeatureAxis<'a>> {
    let parse = || {
        let axis = |part| Some(FeatureAxis { name: str::split_once(part, '=')?.0, labels: Vec::new() });
        let mut axes: Vec<FeatureAxis<'_>> = names.first()?.split(' ').map(axis).collect::<Option<_>>()?;
        for name in names {
            let mut parts = name.splitn(axes.len(), ' ');
            for axis in &mut axes {
                axis.labels.push(parts.next()?.strip_prefix(axis.name)?.strip_prefix('=')?);
            }
        }
        Some(axes)
    };
    parse().unwrap_or_default()
}
