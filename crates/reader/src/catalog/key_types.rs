//! Whether a folder key is text or a number, which its folders' names don't say.

use std::collections::{BTreeSet, HashMap};

use super::condition::Condition;
use super::keys::{Key, compare, without_zero_decimals};
use crate::error::Problem;

/// Gives a type to each of some `keys` that has none. A key is a number wherever it looks like one, so `month=3` finds
/// `month=03`. But no program spells one number in two ways, so a key with both `1.1` and `1.10` is text.
pub(super) fn settle_types<'a>(
    keys: impl Iterator<Item = &'a mut Key>,
    conditions: &[Condition],
) -> Result<(), Problem> {
    let mut untyped = Vec::from_iter(keys.filter(|key| key.is_text.is_none()));
    let mut spellings = HashMap::<&str, BTreeSet<&str>>::new();
    for key in &untyped {
        let numbers = key.value.as_deref().filter(|value| value.parse::<f64>().is_ok());
        spellings.entry(&key.name).or_default().extend(numbers.map(without_zero_decimals));
    }
    let mut texts = Vec::new();
    for (name, numbers) in spellings {
        let mut sorted = Vec::from_iter(numbers.iter().copied());
        sorted.sort_by(|a, b| value_of(a).total_cmp(&value_of(b)));
        if sorted.windows(2).any(|pair| compare(pair[0], pair[1]).is_eq()) {
            texts.push(name.to_owned());
        } else {
            refuse_other_decimals(name, &numbers, conditions)?;
        }
    }
    for key in &mut untyped {
        key.is_text = Some(texts.contains(&key.name));
    }
    Ok(())
}

fn value_of(number: &str) -> f64 {
    number.parse().unwrap_or(f64::NAN)
}

/// Fails if a folder is equal to a bound as a number and not as a version, as `1.1` is to `1.10`.
fn refuse_other_decimals(
    name: &str,
    numbers: &BTreeSet<&str>,
    conditions: &[Condition],
) -> Result<(), Problem> {
    let comparisons = conditions.iter().flat_map(|condition| condition.logic.tests());
    let fractions = Vec::from_iter(numbers.iter().filter(|number| number.contains('.')));
    for comparison in comparisons.filter(|comparison| comparison.tests_equality()) {
        let Some(place) = comparison.keys.iter().position(|key| key == name) else { continue };
        for bound in comparison.bounds.iter().map(|tuple| tuple[place].as_str()) {
            if let Some(folder) =
                fractions.iter().find(|&&&folder| folder != bound && compare(folder, bound).is_eq())
            {
                return Err(Problem::Ambiguous(format!(
                    "the folder {name}={folder} is {bound} only if that key is a number and not text; in [[where]], spell the value as the folder does"
                )));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::condition::Verdict;
    use crate::catalog::keys::key_of;

    fn passing(values: &[&'static str], test: &str) -> Result<Vec<&'static str>, Problem> {
        let condition: Condition = test.parse().unwrap();
        let mut keys =
            Vec::from_iter(values.iter().map(|value| key_of(format!("k={value}").as_ref()).unwrap()));
        settle_types(keys.iter_mut(), std::slice::from_ref(&condition))?;
        let passes = |key: &Key| condition.verdict_below(std::slice::from_ref(key)) == Verdict::AllPass;
        Ok(values.iter().zip(&keys).filter(|(_, key)| passes(key)).map(|(value, _)| *value).collect())
    }

    #[test]
    fn a_key_is_text_where_two_folders_spell_one_number() {
        assert_eq!(passing(&["1.1", "1.10", "1.2"], "k=1.10").unwrap(), ["1.10"]);
        assert_eq!(passing(&["007", "7", "8"], "k!=7").unwrap(), ["007", "8"]);
        assert_eq!(passing(&["03", "04"], "k=3").unwrap(), ["03"]);
        assert_eq!(passing(&["3", "3.0", "4.5"], "k=3").unwrap(), ["3", "3.0"]);
        assert_eq!(passing(&["0.5", "1.5"], "k<=0.50").unwrap(), ["0.5"]);
        assert!(matches!(passing(&["1.1", "1.2"], "k=1.10"), Err(Problem::Ambiguous(_))));
    }
}
