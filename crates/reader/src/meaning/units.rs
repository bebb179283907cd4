//! Telling two spellings of one unit from two units.

use std::collections::BTreeMap;

/// Each list spells one unit, in lower case and without spaces or underscores. Its first is the symbol.
const SYNONYMS: [&[&str]; 14] = [
    &["K", "k", "kelvin", "degk", "degreek", "degreesk", "degreekelvin", "degreeskelvin", "°k"],
    &["degC", "degc", "c", "celsius", "degreec", "degreesc", "degreecelsius", "degreescelsius", "°c", "℃"],
    &[
        "degF",
        "degf",
        "f",
        "fahrenheit",
        "degreef",
        "degreesf",
        "degreefahrenheit",
        "degreesfahrenheit",
        "°f",
    ],
    &["m", "meter", "metre"],
    &["mm", "millimeter", "millimetre"],
    &["cm", "centimeter", "centimetre"],
    &["s", "sec", "second"],
    &["h", "hr", "hour"],
    &["d", "day"],
    &["Pa", "pa", "pascal"],
    &["hPa", "hpa", "mb", "mbar", "millibar", "hectopascal"],
    &["W", "w", "watt"],
    &["%", "percent"],
    &["1", "-", "none", "unitless", "dimensionless", "fraction", "(0-1)"],
];

fn symbol_of(name: &str) -> Option<&'static str> {
    let plain = name.to_lowercase().replace([' ', '_', '.'], "");
    // `Mm` is not `mm`, so a short symbol with a prefix counts only as it stands.
    let is_it = |names: &&&[&str]| {
        names[0] == name
            || names[1..]
                .iter()
                .any(|known| *known == plain || (known.len() > 2 && plain.strip_suffix('s') == Some(known)))
    };
    SYNONYMS.iter().find(is_it).map(|names| names[0])
}

/// The power of each symbol in a product such as `kg m**-2 s-1` or `kg/m2/s`.
fn powers(units: &str) -> BTreeMap<String, i32> {
    let mut powers = BTreeMap::new();
    if let Some(symbol) = symbol_of(units) {
        powers.extend((symbol != "1").then(|| (symbol.to_owned(), 1)));
        return powers;
    }
    let plain = units.replace("**", "").replace('^', "").replace(" per ", "/");
    for (place, part) in plain.split('/').enumerate() {
        let is_bracketed = part.trim_start().starts_with('(');
        let factors = part.split([' ', '*', '·', '(', ')']).filter(|factor| !factor.is_empty());
        // A point multiplies, as in `m.s-1`, unless it is in a number.
        let factors = factors.flat_map(|factor| {
            factor.splitn(if factor.parse::<f64>().is_ok() { 1 } else { usize::MAX }, '.')
        });
        for (rank, factor) in factors.enumerate() {
            let name = factor.trim_end_matches(|mark: char| mark.is_ascii_digit() || mark == '-');
            let (name, power) = match factor[name.len()..].parse::<i8>() {
                Ok(power) if factor.parse::<f64>().is_err() => (name, power.into()),
                _ => (factor, 1),
            };
            let is_divisor = place > 0 && (rank == 0 || is_bracketed);
            *powers.entry(symbol_of(name).unwrap_or(name).to_owned()).or_default() +=
                if is_divisor { -power } else { power };
        }
    }
    powers.retain(|name, power| *power != 0 && name != "1");
    powers
}

pub(super) fn are_same_units(a: &str, b: &str) -> bool {
    a == b || powers(a) == powers(b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree_and_units_do_not() {
        let kinds: [&[&str]; 11] = [
            &["K", "Kelvin", "degK", "degrees_K", "deg K"],
            &["degC", "Celsius", "degrees_Celsius", "deg_C", "°C", "degree C"],
            &["m/s", "m s-1", "m s**-1", "m.s^-1", "meters per second"],
            &["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "s-1 kg m**-2"],
            &["mm/day", "mm d-1"],
            &["Pa", "Pascals"],
            &["hPa", "millibars"],
            &["1", "kg kg-1", "dimensionless"],
            &["0.001"],
            &["ms"],
            &["Mm"],
        ];
        for (place, kind) in kinds.iter().enumerate() {
            for (other_place, other) in kinds.iter().enumerate() {
                assert!(
                    kind.iter().all(|units| are_same_units(units, other[0]) == (place == other_place)),
                    "{kind:?} {other:?}"
                );
            }
        }
    }
}
