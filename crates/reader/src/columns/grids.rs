//! Finding the cells of one grid in another spelling of it: with other names for its axes or another order of them, in
//! another type, or with its longitudes counted from another meridian.

use foldhash::{HashMap, HashMapExt, HashSet};

use super::coordinates::{FeatureAxis, LATITUDE, LONGITUDE, NOT_DEGREES, coordinates_of};

/// How far apart two coordinates may be and still be one, as a share of their axis's largest. It covers the rounding to
/// float32 of both, and of one sum.
const ROUNDING: f64 = 2.0 * f32::EPSILON as f64;

/// One axis of both grids: for each cell of either, a number that is the same where the coordinates are.
struct Shared {
    wanted: Vec<u32>,
    here: Vec<u32>,
}

/// The place among the cells `here` of each that is `wanted`. It is nothing if either are not cells of a grid, or if the
/// coordinates that both have don't tell the cells apart.
pub(super) fn match_cells(wanted: &[&str], here: &[&str]) -> Option<Vec<Option<usize>>> {
    let (ours, mut theirs) = (coordinates_of(wanted), coordinates_of(here));
    let (mut shared, mut unpaired) = (Vec::new(), Vec::new());
    for axis in &ours {
        let alike = theirs.iter().zip(0..).filter(|(other, _)| kind_of(other.name) == kind_of(axis.name));
        let pairs = alike.map(|(other, place)| (Shared::new(axis, other), other.name == axis.name, place));
        match pairs.max_by_key(|(pair, has_its_name, _)| (pair.is_covered(), *has_its_name)) {
            Some((pair, _, place)) => {
                theirs.remove(place);
                shared.push(pair);
            }
            None => unpaired.push(axis),
        }
    }
    // An axis of one level says something that the others don't, so `level=500` is not `plev=850`.
    let is_level = |axis: &FeatureAxis<'_>| axis.labels.iter().all(|label| *label == axis.labels[0]);
    if shared.is_empty() || (unpaired.into_iter().any(is_level) && theirs.iter().any(is_level)) {
        return None;
    }
    let mut places = HashMap::with_capacity(here.len());
    for cell in 0..here.len() {
        if places.insert(Vec::from_iter(shared.iter().map(|axis| axis.here[cell])), cell).is_some() {
            return None;
        }
    }
    let find =
        |cell: usize| places.get(&Vec::from_iter(shared.iter().map(|axis| axis.wanted[cell]))).copied();
    let found = Vec::from_iter((0..wanted.len()).map(find));
    let mut taken = HashSet::default();
    found.iter().flatten().all(|place| taken.insert(place)).then_some(found)
}

/// What axes that may be one have in common.
fn kind_of(name: &str) -> String {
    let name = name.to_lowercase();
    let stem = name.strip_suffix(NOT_DEGREES).unwrap_or(&name);
    [LATITUDE, LONGITUDE]
        .iter()
        .find(|names| names.contains(&stem))
        .map_or(name.clone(), |names| names[0].into())
}

impl Shared {
    fn new(wanted: &FeatureAxis<'_>, here: &FeatureAxis<'_>) -> Self {
        let Some((ours, theirs)) = wanted.numbers().zip(here.numbers()) else {
            let mut known = HashMap::new();
            let classes = wanted.labels.iter().chain(&here.labels).map(|label| {
                let next = known.len() as u32;
                *known.entry(label).or_insert(next)
            });
            return Self::split(classes.collect(), wanted.labels.len());
        };
        let count = ours.len();
        let mut numbers = [ours, theirs].concat();
        let plain = Self::split(classes_of(&numbers, 0.0), count);
        if plain.is_covered() || !(wanted.is_longitude() && here.is_longitude()) {
            return plain;
        }
        for longitude in &mut numbers {
            // The circle is cut just west of 0, so that a 0 that has rounded downward stays with the others.
            *longitude = (*longitude + 360.0 * ROUNDING).rem_euclid(360.0) - 360.0 * ROUNDING;
        }
        Self::split(classes_of(&numbers, 360.0), count)
    }

    fn split(mut classes: Vec<u32>, wanted: usize) -> Self {
        Self { here: classes.split_off(wanted), wanted: classes }
    }

    /// Whether each coordinate that is wanted is here.
    fn is_covered(&self) -> bool {
        let here = HashSet::from_iter(&self.here);
        self.wanted.iter().all(|class| here.contains(class))
    }
}

/// A class for each of some `numbers`, which is shared by those that differ only by rounding at their size, or at the
/// `least_size`. Whole numbers are ids or indices, which are never rounded.
fn classes_of(numbers: &[f64], least_size: f64) -> Vec<u32> {
    let mut distinct = Vec::from_iter(
        HashSet::from_iter(numbers.iter().map(|number| number.to_bits())).into_iter().map(f64::from_bits),
    );
    distinct.sort_by(f64::total_cmp);
    // A fill value among the coordinates says nothing of their size.
    let size =
        distinct.iter().map(|number| number.abs()).filter(|size| *size < 1e15).fold(least_size, f64::max);
    let are_whole = least_size == 0.0 && distinct.iter().all(|number| number.fract() == 0.0);
    let tolerance = if are_whole { 0.0 } else { ROUNDING * size };
    let runs = distinct.chunk_by(|a, b| b - a <= tolerance).zip(0..);
    let classes: HashMap<u64, u32> =
        runs.flat_map(|(run, class)| run.iter().map(move |number| (number.to_bits(), class))).collect();
    numbers.iter().map(|number| classes[&number.to_bits()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(wanted: &str, here: &str) -> Option<Vec<Option<usize>>> {
        match_cells(&Vec::from_iter(wanted.split(';')), &Vec::from_iter(here.split(';')))
    }

    #[test]
    fn one_grid_in_other_spellings() {
        let grid = "lat=0.0833333333333 lon=0;lat=0.0833333333333 lon=270.1;lat=1 lon=0";
        for here in [
            "latitude=1 longitude=0;latitude=0.083333336 longitude=270.1;latitude=0.083333336 longitude=0",
            "lon=360 lat=1;lon=-89.899994 lat=0.0833333333333;lon=360 lat=0.0833333333333",
            "z=0 y=0 LAT=1 LON=0;z=0 y=1 LAT=0.0833333333333 LON=270.1;z=0 y=2 LAT=0.0833333333333 LON=0",
        ] {
            assert_eq!(found(grid, here), Some(vec![Some(2), Some(1), Some(0)]), "{here}");
        }
        let indices_and_degrees = "lat_axis=1 lat=40;lat_axis=0 lat=-30";
        for wanted in ["lat=0 lat=-30;lat=1 lat=40", "lat=0;lat=1", "latitude=-30;latitude=40"] {
            assert_eq!(found(wanted, indices_and_degrees), Some(vec![Some(1), Some(0)]), "{wanted}");
        }
    }

    #[test]
    fn other_grids_do_not_match() {
        assert_eq!(
            found("lat=1 lon=0;lat=1 lon=2.5", "lat=1 lon=0.01;lat=1 lon=2.5"),
            Some(vec![None, Some(1)])
        );
        assert_eq!(found("id=100000001", "id=100000002"), Some(vec![None]));
        assert_eq!(found("x=-10;x=10", "x=350;x=10"), Some(vec![None, Some(1)]));
        assert_eq!(found("level=500 lat=1;level=500 lat=2", "plev=850 lat=1;plev=850 lat=2"), None);
        assert_eq!(found("lat=1;lat=2", "z=0 lat=1;z=1 lat=1;z=0 lat=2"), None);
        assert_eq!(found("a;b", "a;b"), None);
    }
}
