//! One comparison, bound to the columns of one file: on its rows, and on the statistics of its row groups.

use std::cmp::Ordering;

use arrow_array::ArrayRef;
use chrono::{Datelike, Months, NaiveDate, TimeDelta};
use foldhash::{HashMap, HashSet};

use super::value::{Scale, Value};
use crate::catalog::{Comparison, Orders, Verdict, find_key, without_zero_decimals};
use crate::error::Problem;
use crate::facts::{FileColumns, RowValues, Side};
use crate::format::Statistics;
use crate::time::Time;

/// What one key of a comparison stands for in a file.
enum Operand {
    /// A column or a fact, with its value in each bound.
    Column(Side, Scale, Vec<Value<'static>>),
    /// A folder key, or a column that the file lacks. It compares so with each bound.
    Fixed(Vec<Orders>),
}

pub(super) struct BoundComparison {
    comparison: Comparison,
    operands: Vec<Operand>,
    /// The bounds, where a row passes just by being among them or not.
    list: Option<HashSet<Value<'static>>>,
    /// The values that stand for a missing one.
    markers: Vec<String>,
}

impl Operand {
    fn new(
        comparison: &Comparison,
        key: usize,
        columns: FileColumns<'_>,
        option: &str,
    ) -> Result<Self, Problem> {
        let FileColumns { keys, schema, .. } = columns;
        let name = &comparison.keys[key];
        let tuples = 0..comparison.bounds.len();
        if find_key(keys, name).is_some() || schema.lacks.contains(name) {
            let orders = |tuple| comparison.orders_of_key(keys, tuple, key).unwrap_or(Orders::NULL);
            return Ok(Self::Fixed(tuples.map(orders).collect()));
        }
        let refuse = |complaint: &str| Problem::column(name, format!("of {option} {complaint}"));
        let side = columns.find(name).ok_or_else(|| {
            refuse(&format!("is not in this file, and there is no folder named {name}=VALUE above it"))
        })?;
        let field = columns.field(&side, name);
        let scale = match side {
            Side::Stored(last) if schema.columns[..last].iter().any(|column| column.name == *name) => {
                return Err(refuse("appears more than once"));
            }
            _ if columns.spells_numbers(&side) => Scale::Spelt,
            _ => Scale::of(field.data_type())
                .ok_or_else(|| refuse(&format!("holds {}, which can't be compared", field.data_type())))?,
        };
        let bound = |tuple: &Vec<String>| {
            scale
                .bound(&tuple[key])
                .map_err(|wanted| refuse(&format!("needs {wanted}, and '{}' is none", tuple[key])))
        };
        let bounds = comparison.bounds.iter().map(bound).collect::<Result<_, _>>()?;
        Ok(Self::Column(side, scale, bounds))
    }
}

impl BoundComparison {
    /// Binds a `comparison` that an `option` has given.
    pub fn new(
        comparison: &Comparison,
        columns: FileColumns<'_>,
        markers: &[String],
        option: &str,
    ) -> Result<Self, Problem> {
        let operand = |key| Operand::new(comparison, key, columns, option);
        let operands = (0..comparison.keys.len()).map(operand).collect::<Result<Vec<_>, _>>()?;
        let has_one_spelling =
            |bound: &Value<'_>| !matches!(bound, Value::Text(text) if Time::parse(text).is_some());
        let list = match (&operands[..], comparison.passing) {
            ([Operand::Column(_, _, bounds)], Orders::EQUAL | Orders::UNEQUAL)
                if bounds.iter().all(has_one_spelling) =>
            {
                Some(bounds.iter().cloned().collect())
            }
            _ => None,
        };
        Ok(Self { comparison: comparison.clone(), operands, list, markers: markers.into() })
    }

    /// The columns that it reads, with their scales.
    fn columns(&self) -> impl Iterator<Item = (&Side, &Scale)> {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Column(side, scale, _) => Some((side, scale)),
            Operand::Fixed(_) => None,
        })
    }

    /// The columns and the facts that it reads.
    pub fn sides(&self) -> impl Iterator<Item = &Side> {
        self.columns().map(|(side, _)| side)
    }

    /// The verdict where `orders(column, bound)` says how each of the columns that it reads compares.
    fn verdict(&self, orders: impl Fn(usize, &Value<'_>) -> Orders) -> Verdict {
        self.comparison.verdict(|tuple, key| match &self.operands[key] {
            Operand::Fixed(fixed) => fixed[tuple],
            Operand::Column(.., bounds) => {
                let before =
                    self.operands[..key].iter().filter(|operand| matches!(operand, Operand::Column(..)));
                orders(before.count(), &bounds[tuple])
            }
        })
    }

    /// Clears the flag in `kept` of each row that fails.
    pub fn apply(&self, values: &RowValues<'_>, kept: &mut [bool]) -> Result<(), Problem> {
        let mut arrays = Vec::new();
        for (side, scale) in self.columns() {
            arrays.push(scale.plain(&values.of(side)?)?);
        }
        let mut columns = Vec::new();
        for (column, array) in self.columns().zip(&arrays) {
            columns.push(self.cells(column, array, values)?);
        }
        let passes = |row: usize| {
            let orders = |column: usize, bound: &Value<'_>| {
                columns[column][row].order(bound).map_or(Orders::NULL, Into::into)
            };
            self.verdict(orders) == Verdict::AllPass
        };
        // Text is slow to compare, and mostly repeats.
        let mut known = HashMap::default();
        for (row, kept) in kept.iter_mut().enumerate().filter(|(_, kept)| **kept) {
            *kept = match (&self.list, &columns[..]) {
                (Some(list), [cells]) => {
                    cells[row] != Value::Null
                        && list.contains(&cells[row]) == (self.comparison.passing == Orders::EQUAL)
                }
                (_, [cells]) if matches!(cells[row], Value::Text(_)) => {
                    *known.entry(&cells[row]).or_insert_with(|| passes(row))
                }
                _ => passes(row),
            };
        }
        Ok(())
    }

    /// The values of a plain `array`, with the markers as nulls.
    fn cells<'a>(
        &self,
        (side, scale): (&Side, &Scale),
        array: &'a ArrayRef,
        values: &RowValues<'_>,
    ) -> Result<Vec<Value<'a>>, Problem> {
        let markers: Vec<Value<'_>> = self
            .markers
            .iter()
            .filter(|_| !side.is_derived())
            .filter_map(|marker| scale.bound(marker).ok())
            .collect();
        let mut cells = scale.values(array);
        for cell in &mut cells {
            if let (Scale::Spelt, Value::Text(text)) = (scale, &*cell) {
                let whole = without_zero_decimals(text.trim()).parse().ok().map(Value::Whole);
                *cell = whole.or_else(|| values.number_in(text).map(Value::number)).ok_or_else(|| {
                    Problem::Unsupported(format!(
                        "'{text}' is not a number, so it can't be tested by [[where]] {}",
                        self.comparison
                    ))
                })?;
            }
            if markers.contains(cell) {
                *cell = Value::Null;
            }
        }
        Ok(cells)
    }

    /// Its verdict on each of so many row `groups`. `statistics` gives those of the column at a place.
    pub fn verdicts<'a>(
        &self,
        groups: usize,
        statistics: impl Fn(usize) -> &'a Statistics,
    ) -> Result<Vec<Verdict>, Problem> {
        let stored = |(side, scale): (&Side, _)| {
            if let Side::Stored(place) = *side { Some((place, scale)) } else { None }
        };
        let Some(stored) = self.columns().map(stored).collect::<Option<Vec<(usize, &Scale)>>>() else {
            return Ok(vec![Verdict::Unknown; groups]);
        };
        let mut arrays = Vec::new();
        for &(place, scale) in &stored {
            arrays.push([scale.plain(&statistics(place).least)?, scale.plain(&statistics(place).greatest)?]);
        }
        let columns = stored.into_iter().zip(&arrays).map(|((place, scale), ends)| {
            // A NaN or a marker counts as a null, and the statistics don't show it.
            let hides_nulls = matches!(scale, Scale::Real(_)) || !self.markers.is_empty();
            (ends.each_ref().map(|end| scale.values(end)), &statistics(place).has_nulls, hides_nulls)
        });
        let columns: Vec<_> = columns.collect();
        let of_group = |group: usize| {
            self.verdict(|column, bound| {
                let ([least, greatest], has_nulls, hides_nulls) = &columns[column];
                let orders = orders_within(&least[group], &greatest[group], bound).unwrap_or(Orders::ANY);
                if has_nulls[group] || *hides_nulls { orders.or(Orders::NULL) } else { orders }
            })
        };
        Ok((0..groups).map(of_group).collect())
    }
}

/// How the values from `least` to `greatest` may compare with a `bound`, if that can be told.
fn orders_within(least: &Value<'_>, greatest: &Value<'_>, bound: &Value<'_>) -> Option<Orders> {
    let ends = (least.order(bound)?, greatest.order(bound)?);
    match (least, greatest, bound) {
        // The statistics of text go by its bytes, and we don't.
        (Value::Text(least), Value::Text(greatest), Value::Text(bound)) if least != greatest => {
            match Time::parse(bound) {
                None => (bound < least || bound > greatest).then_some(Orders::UNEQUAL),
                Some(bound) => {
                    let time = bound.gregorian()?;
                    let zone = bound.offset;
                    let (first, beyond) = days_between(least, greatest)?;
                    let slack = TimeDelta::days(2 * i64::from(zone.is_some()));
                    let first = (first - slack).and_hms_opt(0, 0, 0)?.cmp(&time);
                    Some(Orders::between(
                        first,
                        if beyond + slack <= time.date() { Ordering::Less } else { Ordering::Greater },
                    ))
                }
            }
        }
        _ => (ends.0 <= ends.1).then(|| Orders::between(ends.0, ends.1)),
    }
}

/// The first day of the times whose bytes lie between two ISO dates, and the day after the last. A time between
/// them may lack its leading zeros, so only what both start with is relied on.
fn days_between(least: &str, greatest: &str) -> Option<(NaiveDate, NaiveDate)> {
    let date = |text: &str| {
        let date = NaiveDate::parse_from_str(text.get(..10)?, "%Y-%m-%d").ok()?;
        (date.to_string() == text[..10]).then_some(date)
    };
    let (first, last) = (date(least)?, date(greatest)?);
    match least.bytes().zip(greatest.bytes()).take_while(|(a, b)| a == b).count() {
        9.. => Some((first, last.succ_opt()?)),
        8 => first.with_day(1).map(|start| (start, start + Months::new(1))),
        5.. => first.with_ordinal(1).map(|start| (start, start + Months::new(12))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_of_text_rule_out_no_value_that_they_hold() {
        let values = [
            "2025-12-31",
            "2026-03-01",
            "2026-03-02 23:00:00-05:00",
            "2026-03-03",
            "2026-03-10",
            "2026-03-2",
            "2026-03-31",
            "2026-04-01",
            "2026-1-5",
            "2026-11-30",
            "007",
            "7",
            "p1",
            "p10",
            "p2",
        ];
        let text = |value: &'static str| Value::Text(value.into());
        let mut narrowed = 0;
        for (least, greatest, bound) in
            values.iter().flat_map(|a| values.iter().flat_map(move |b| values.map(|c| (*a, *b, c))))
        {
            let Some(orders) = orders_within(&text(least), &text(greatest), &text(bound)) else { continue };
            for value in values.into_iter().filter(|value| (least..=greatest).contains(value)) {
                assert_eq!(
                    orders.or(text(value).order(&text(bound)).unwrap().into()),
                    orders,
                    "{value} in {least}..{greatest}, {bound}"
                );
                narrowed += usize::from(least != greatest && orders == Orders::LESS);
            }
        }
        assert!(narrowed > 10);
    }
}
