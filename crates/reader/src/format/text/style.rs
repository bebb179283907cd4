//! Kinds of text that say at their start where their table is.

use super::records::{Dialect, Records};
use crate::options::Delimiter;

/// Lines split at spaces, in which a quote is a character like any other.
pub(super) const WORDS: Dialect = Dialect { delimiter: Delimiter::Whitespace, quote: None };

/// The kinds of table, where they differ in more than their dialect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Plain,
    /// A word and its numbers in each line, as word2vec, fastText and GloVe write them.
    WordVectors,
    /// A table between `!..table_begin` and `!..table_end`, as in GEO's series matrix.
    Fenced,
    /// GCT, with so many columns that describe each gene, and so many lines that describe each sample.
    Gct {
        labels: usize,
        notes: usize,
    },
}

/// Whether `line` is GEO's mark for the start or the end of its table, by its `ending`.
pub(super) fn is_fence(line: &[u8], ending: &str) -> bool {
    // A spreadsheet pads the line with delimiters.
    let mark = line.split(|&byte| byte.is_ascii_whitespace() || byte == b',' || byte == b';').next();
    mark.is_some_and(|mark| mark.starts_with(b"!") && mark.ends_with(ending.as_bytes()))
}

/// The number of lines up to a mark that starts the table, and whether there may be one further on.
pub(super) fn find_fence(bytes: &[u8]) -> (Option<usize>, bool) {
    let mut lines = Records { bytes, dialect: WORDS, at: 0, line: 1 };
    while let Some(&first) = bytes.get(lines.at) {
        if !(b"!^#".contains(&first) || first.is_ascii_whitespace()) {
            return (None, false);
        } else if is_fence(&bytes[lines.at..], "table_begin") {
            return (Some(lines.line as usize), false);
        }
        lines.skip_line();
    }
    (None, true)
}

/// The style of a GCT file, from its line of the version and its line of sizes.
pub(super) fn gct_style(bytes: &[u8]) -> Option<Style> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(1 << 16)]);
    let mut lines = start.split(['\n', '\r']).filter(|line| !line.is_empty());
    let mut fields =
        || Some(Vec::from_iter(lines.next()?.split(['\t', ' ', ',']).filter(|field| !field.is_empty())));
    let (version, sizes) = (fields()?, fields()?);
    let sizes = sizes.iter().map(|size| size.parse::<u32>().ok()).collect::<Option<Vec<_>>>()?;
    match (&version[..], &sizes[..]) {
        (["#1.2"], [_, _]) => Some(Style::Gct { labels: 2, notes: 0 }),
        (["#1.3"], [_, _]) => Some(Style::Gct { labels: 1, notes: 0 }),
        (["#1.3"], &[_, _, labels, notes]) => {
            Some(Style::Gct { labels: 1 + labels as usize, notes: notes as usize })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gct_states_its_notes_even_after_a_spreadsheet_has_padded_it() {
        assert!(gct_style(b"#1.2\t\t\r\n20\t6\t\r\nName") == Some(Style::Gct { labels: 2, notes: 0 }));
        assert!(gct_style(b"#1.3\n20\t6\t3\t2\nid") == Some(Style::Gct { labels: 4, notes: 2 }));
        assert!(
            gct_style(b"#1.2\n0.5\t6\n").is_none() && gct_style(b"#1.3 of the survey\n20\t6\n").is_none()
        );
    }
}
