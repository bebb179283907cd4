//! Text and numbers as they go into a page.

/// Text of the user's, cut to `most` characters, so that it stays text in an element or an attribute.
pub(super) fn text(given: &str, most: usize) -> String {
    let is_cut = given.chars().nth(most).is_some();
    let mut escaped = String::new();
    for character in given.chars().take(most - usize::from(is_cut)) {
        match character {
            '&' | '<' | '>' | '"' | '\'' => escaped += &format!("&#{};", u32::from(character)),
            // These would turn the direction of the page's own text after them.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => escaped.push('\u{fffd}'),
            _ => escaped.push(if character.is_control() { ' ' } else { character }),
        }
    }
    if is_cut { escaped + "…" } else { escaped }
}

/// Four significant digits, without trailing zeros.
pub(super) fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value).clamp(-1.797e308, 1.797e308);
    if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) {
        (rounded + 0.0).to_string()
    } else {
        format!("{rounded:e}")
    }
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.*}%", if share < 0.01 { 2 } else { 1 }, 100.0 * share)
}

/// A count, written with commas between the thousands.
pub(super) fn count(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", self::count(count / 1000), count % 1000)
    }
}

/// A table of cells that are markup already.
pub(super) fn table(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heads: String = heads.iter().map(|head| format!("<th>{head}</th>")).collect();
    let rows: String = rows.map(|cells| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"))).collect();
    format!("<div class=\"scroll\"><table><tr>{heads}</tr>\n{rows}</table></div>\n")
}
