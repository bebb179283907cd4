//! Keeping users' text from running as a formula when a spreadsheet opens our CSV.

use std::borrow::Cow;

/// `text`, with a `'` before it if a spreadsheet would run it.
///
/// Text that starts with a sign or an `@` is left alone if it can call nothing, so that negative numbers
/// and ids such as `-abc123` or `@name` stay what they are.
pub(crate) fn as_text(text: &str) -> Cow<'_, str> {
    let start =
        text.trim_start_matches(|character: char| character.is_whitespace() || character.is_control());
    let mut characters = start.chars();
    let is_inert = |rest: &str| {
        rest.chars().all(|character| character.is_alphanumeric() || " _-.,%".contains(character))
    };
    // Spreadsheets for East Asian locales also take the full-width forms.
    let would_run = match characters.next() {
        Some('=' | '＝') => true,
        Some('+' | '-' | '@' | '＋' | '－' | '＠') => {
            !is_inert(characters.as_str()) && start.parse::<f64>().is_err()
        }
        _ => false,
    };
    if would_run { format!("'{text}").into() } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_run_is_marked() {
        for formula in ["=1+1", "\t=A1", "@SUM(A1:A9)", "-2+3", "+cmd|' /C calc'!A0", "＝1"] {
            assert_eq!(as_text(formula), format!("'{formula}"));
        }
        for inert in ["-abc123", "@name", "-1.5e+10", "-1,5", "+49 30 1234", "-", "a=b", ""] {
            assert_eq!(as_text(inert), inert);
        }
    }
}
