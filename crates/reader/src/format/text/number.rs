//! Numbers as people and spreadsheets spell them.

use super::vector;
use crate::options::{Decimal, Delimiter};

/// The spellings of a missing value in pandas, R, SQL exports, SAS, the UCI files and Excel.
const MISSING: [&str; 13] =
    ["na", "n/a", "nan", "-nan", "null", "none", "<na>", "#n/a", "#na", "\\n", "?", ".", "-"];
/// What may group thousands besides the other mark: spaces of three kinds, and Swiss apostrophes.
const GROUPERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// What a cell holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell {
    Number(f64),
    Missing,
    Boolean(bool),
    /// A number under either mark, but not the same one.
    Ambiguous,
    /// A number under the mark that is not in use.
    OtherMark,
    /// A number dressed in a way that we don't undo, such as `12%`, `$5` or `(3.1)`.
    Dressed,
    /// A list of numbers in brackets, with its length.
    Vector(usize),
    Word,
}

impl Cell {
    /// Whether it shows its column to be meant as numbers.
    pub fn is_numeric(self) -> bool {
        !matches!(self, Self::Missing | Self::Boolean(_) | Self::Word)
    }
}

/// How one file spells numbers.
#[derive(Clone, Debug)]
pub(super) struct Spelling {
    /// Nothing where the start of the file does not tell. Each cell then has to tell by itself.
    pub decimal: Option<Decimal>,
    /// Whether `1.234` is taken with a decimal point even so. Semicolons hint that it may not be.
    pub trusts_points: bool,
    pub missing_values: Vec<String>,
}

impl Spelling {
    pub fn new(decimal: Option<Decimal>, delimiter: Delimiter, missing_values: &[String]) -> Self {
        let trusts_points =
            decimal.map_or(delimiter != Delimiter::Byte(b';'), |decimal| decimal == Decimal::Point);
        Self { decimal, trusts_points, missing_values: missing_values.to_vec() }
    }

    /// Reads trimmed text.
    pub fn read(&self, text: &[u8]) -> Cell {
        if text.is_empty() || self.missing_values.iter().any(|missing| missing.as_bytes() == text) {
            return Cell::Missing;
        }
        let plain = if self.trusts_points { fast_float2::parse(text).ok() } else { None };
        match plain.or_else(|| self.decimal.and_then(|decimal| parse(text, decimal))) {
            Some(number) if f64::is_nan(number) => return Cell::Missing,
            Some(number) => return Cell::Number(number),
            None => {}
        }
        match (parse(text, Decimal::Point), parse(text, Decimal::Comma)) {
            _ if MISSING.iter().any(|missing| missing.as_bytes().eq_ignore_ascii_case(text)) => Cell::Missing,
            (None, None) if text.eq_ignore_ascii_case(b"true") => Cell::Boolean(true),
            (None, None) if text.eq_ignore_ascii_case(b"false") => Cell::Boolean(false),
            (None, None) if is_dressed(text) => Cell::Dressed,
            (None, None) => vector::length(text).map_or(Cell::Word, Cell::Vector),
            // Points alone, in groups of three, are more often an address than a number.
            (None, Some(_)) if self.trusts_points && !text.contains(&b',') => Cell::Word,
            _ if self.decimal.is_some() => Cell::OtherMark,
            (Some(a), Some(b)) if a != b => Cell::Ambiguous,
            (Some(number), _) | (_, Some(number)) => Cell::Number(number),
        }
    }
}

/// The mark that `text` can only be read with, if it shows one.
pub(super) fn evidence(text: &[u8]) -> Option<Decimal> {
    match (parse(text, Decimal::Point), parse(text, Decimal::Comma)) {
        (Some(_), None) => Some(Decimal::Point),
        (None, Some(_)) if text.contains(&b',') => Some(Decimal::Comma),
        _ => None,
    }
}

/// Reads a number with this mark, where any thousands are grouped in proper threes.
fn parse(text: &[u8], decimal: Decimal) -> Option<f64> {
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let mut short = [0; 40];
    if let Some(copy) =
        short.get_mut(..text.len()).filter(|_| !text.contains(&(other as u8)) && !text.ends_with(b","))
    {
        for (to, &from) in copy.iter_mut().zip(text) {
            *to = if from == mark as u8 { b'.' } else { from };
        }
        // Fortran writes a D for the E of a double. Without a mark or a sign, as in 5D2, it may be an id.
        if let Some(at) = copy.iter().position(|byte| byte.eq_ignore_ascii_case(&b'd'))
            && (copy[..at].contains(&b'.') || matches!(copy.get(at + 1), Some(b'+' | b'-')))
        {
            copy[at] = b'e';
        }
        if let Ok(number) = fast_float2::parse(copy) {
            return Some(number);
        }
    }
    let text = std::str::from_utf8(text).ok()?;
    let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once(mark).unwrap_or((unsigned, "0"));
    let groups: Vec<&str> =
        whole.split(|character| character == other || GROUPERS.contains(&character)).collect();
    let in_threes = |first: &str| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3)
    };
    let is_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
    if !is_digits || whole.is_empty() || fraction.is_empty() || (groups.len() > 1 && !in_threes(groups[0])) {
        return None;
    }
    let sign = if text.starts_with(['-', '−']) { "-" } else { "" };
    fast_float2::parse(format!("{sign}{}.{fraction}", groups.concat())).ok()
}

fn is_dressed(text: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(text) else { return false };
    let core = text.trim_matches(|character: char| {
        character.is_whitespace() || "$€£¥₹%‰()<>≤≥~+-−–'=".contains(character)
    });

    let foreign_digits = !core.is_ascii()
        && core.chars().all(|character| character.is_numeric() || ".,．".contains(character));
    let reads = |decimal| parse(core.as_bytes(), decimal).is_some_and(f64::is_finite);
    foreign_digits || reads(Decimal::Point) || reads(Decimal::Comma)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_read_by_the_mark_in_use() {
        let read =
            |decimal, text: &str| Spelling::new(decimal, Delimiter::Byte(b';'), &[]).read(text.as_bytes());
        let (point, comma) = (Some(Decimal::Point), Some(Decimal::Comma));
        for (decimal, text, expected) in [
            (point, "-1,234,567.5", Cell::Number(-1234567.5)),
            (comma, "−1.234,5", Cell::Number(-1234.5)),
            (comma, "1\u{a0}234,5", Cell::Number(1234.5)),
            (comma, "1,5e-3", Cell::Number(0.0015)),
            (None, "0,125", Cell::Number(0.125)),
            (None, "2.5", Cell::Number(2.5)),
            (None, "1.125", Cell::Ambiguous),
            (point, "12,5", Cell::OtherMark),
            (comma, "0.125", Cell::OtherMark),
            (point, "12 %", Cell::Dressed),
            (point, "1.5D+03", Cell::Number(1500.0)),
            (point, "-2d-1", Cell::Number(-0.2)),
            (point, "5D2", Cell::Word),
            (point, "[1, 2.5]", Cell::Vector(2)),
            (point, "192.168.100.200", Cell::Word),
            (comma, "31.01.2024", Cell::Word),
            (point, "2024-01-31", Cell::Word),
            (comma, "1,", Cell::Word),
            (None, "NaN", Cell::Missing),
            (None, "#N/A", Cell::Missing),
        ] {
            assert_eq!(read(decimal, text), expected, "{text}");
        }
    }
}
