//! Tests of the features, by their coordinates, their annotations and what a pass has counted of them.

use std::sync::Arc;

use arrow_array::StringArray;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, Float64Array};

use super::row_test::RowTest;
use crate::catalog::{Comparison, Condition, Logic, Orders};
use crate::columns::without_chr;
use crate::columns::{LONGITUDE, Schema};
use crate::error::Problem;
use crate::facts::{FileColumns, RowValues};

/// Whether each of so many features passes all `conditions`, where they have these named `facts`.
pub fn features_passing(
    conditions: &[Condition],
    mut facts: Vec<(String, ArrayRef)>,
    count: usize,
) -> Result<Vec<bool>, Problem> {
    let parts = conditions.iter().flat_map(Condition::conjuncts).map(|condition| condition.logic);
    let mut logic = Logic::All(parts.collect());
    turn_longitudes(&mut logic, &mut facts);
    read_chromosomes(&mut logic, &mut facts);
    let schema = Schema::default();
    let columns = FileColumns { schema: &schema, keys: &[], added: &facts, is_text: false };
    let stored = &|_| unreachable!("all facts were added");
    let values = RowValues { columns, file_name: "", table: None, first_row: 0, count, stored, cells: None };
    let mut passing = vec![true; count];
    RowTest::new(&Condition::new(logic), columns, &[], "[[where_feature]]")?.apply(&values, &mut passing)?;
    Ok(passing)
}

/// A comparison of just the longitude with numbers, and the first of those.
fn on_longitude(logic: &mut Logic<Comparison>) -> Option<(&mut Comparison, f64)> {
    let Logic::Test(comparison) = logic else { return None };
    let is_longitude =
        matches!(&comparison.keys[..], [key] if LONGITUDE.iter().any(|name| name.eq_ignore_ascii_case(key)));
    let bound =
        comparison.bounds[0][0].parse().ok().filter(|bound: &f64| is_longitude && bound.is_finite())?;
    Some((comparison, bound))
}

/// Longitudes lie on a circle. So each comparison of them gets a fact of its own, which counts them as its bounds do.
fn turn_longitudes(logic: &mut Logic<Comparison>, facts: &mut Vec<(String, ArrayRef)>) {
    match logic {
        Logic::All(parts) => {
            choose_arc(parts, facts);
            parts.iter_mut().for_each(|part| turn_longitudes(part, facts));
        }
        Logic::Any(parts) => parts.iter_mut().for_each(|part| turn_longitudes(part, facts)),
        Logic::Test(_) => match on_longitude(logic) {
            Some((comparison, bound)) if bound < 0.0 => count_from(-180.0, comparison, facts),
            Some((comparison, bound)) if bound > 180.0 => count_from(0.0, comparison, facts),
            _ => {}
        },
    }
}

/// A lower and an upper bound among `parts` that must all hold choose the arc eastward between them.
fn choose_arc(parts: &mut [Logic<Comparison>], facts: &mut Vec<(String, ArrayRef)>) {
    let mut lower = None;
    let mut upper = None;
    for (comparison, bound) in parts.iter_mut().filter_map(on_longitude) {
        let passes = |orders: Orders| comparison.passing.or(orders) == comparison.passing;
        match (passes(Orders::LESS), passes(Orders::GREATER)) {
            (false, true) if lower.is_none() => lower = Some((comparison, bound)),
            (true, false) if upper.is_none() => upper = Some((comparison, bound)),
            _ => {}
        }
    }
    let Some(((lower, west), (upper, east))) = lower.zip(upper) else { return };
    let east = if east < west { west + (east - west).rem_euclid(360.0) } else { east };
    upper.bounds[0][0] = rounded(east).to_string();
    lower.bounds[0][0] = rounded(west).to_string();
    count_from(west, lower, facts);
    count_from(west, upper, facts);
}

/// A longitude without what adding 360 has done to its last bits.
fn rounded(degrees: f64) -> f64 {
    (degrees * 1e9).round() / 1e9
}

/// Lets a `comparison` test longitudes that run from `west` once around the circle.
fn count_from(west: f64, comparison: &mut Comparison, facts: &mut Vec<(String, ArrayRef)>) {
    let stored = facts.iter().find(|(name, _)| *name == comparison.keys[0]);
    let Some(degrees) = stored.and_then(|(_, values)| values.as_primitive_opt::<Float64Type>()) else {
        return;
    };
    let turned: Float64Array =
        degrees.unary(|degrees| rounded(west + rounded(degrees - west).rem_euclid(360.0)));
    comparison.keys[0] = format!("longitude from {west}");
    facts.push((comparison.keys[0].clone(), Arc::new(turned)));
}

/// A chromosome is the same with and without `chr`, and numbered ones are in the order of their numbers.
fn read_chromosomes(logic: &mut Logic<Comparison>, facts: &mut Vec<(String, ArrayRef)>) {
    let comparison = match logic {
        Logic::All(parts) | Logic::Any(parts) => {
            return parts.iter_mut().for_each(|part| read_chromosomes(part, facts));
        }
        Logic::Test(comparison) => comparison,
    };
    let Some(place) = comparison.keys.iter().position(|key| key == "chrom") else { return };
    let stored = facts.iter().find(|(name, _)| name == "chrom");
    let Some(names) = stored.and_then(|(_, values)| values.as_string_opt::<i32>()) else { return };
    let names = names.iter().map(|name| name.map(without_chr));
    comparison.bounds.iter_mut().for_each(|bounds| bounds[place] = without_chr(&bounds[place]).into());
    let fact: (&str, ArrayRef) =
        if !comparison.tests_equality() && comparison.bounds[0][place].parse::<f64>().is_ok() {
            let number = |name: &str| name.parse().unwrap_or(f64::INFINITY);
            ("chrom as a number", Arc::new(Float64Array::from_iter(names.map(|name| name.map(number)))))
        } else {
            ("chrom without chr", Arc::new(StringArray::from_iter(names)))
        };
    comparison.keys[place] = fact.0.into();
    facts.push((fact.0.into(), fact.1));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(test: &str, grid: &[f64]) -> Vec<f64> {
        let facts = vec![("lon".into(), Arc::new(Float64Array::from(grid.to_vec())) as ArrayRef)];
        let passing = features_passing(&[test.parse().unwrap()], facts, grid.len()).unwrap();
        let mut chosen = Vec::from_iter(
            grid.iter().zip(passing).filter(|(_, passes)| *passes).map(|(lon, _)| lon.rem_euclid(360.0)),
        );
        chosen.sort_by(f64::total_cmp);
        chosen
    }

    #[test]
    fn an_arc_is_the_same_on_either_kind_of_grid() {
        for grid in [[0.0, 60.0, 120.0, 180.0, 240.0, 300.0], [-180.0, -120.0, -60.0, 0.0, 60.0, 120.0]] {
            assert_eq!(chosen("lon>=300 and lon<=60", &grid), [0.0, 60.0, 300.0]);
            assert_eq!(chosen("lon>=-60 and lon<=60", &grid), [0.0, 60.0, 300.0]);
            assert_eq!(chosen("lon<-60 and lon>120", &grid), [180.0, 240.0]);
            assert_eq!(chosen("lon>=0 and lon<=360", &grid).len(), 6);
            assert_eq!(chosen("lon>=240", &grid), [240.0, 300.0]);
            assert_eq!(chosen("lon=-120 or lon=60", &grid), [60.0, 240.0]);
        }
    }
}
