//! JSON Lines: an object on each line, whose fields are the columns.

mod fields;
mod syntax;
mod table;

pub(super) use self::syntax::parse_leniently;
use super::table::{Candidate, Format};

pub(super) const JSON_LINES: Format = Format::new("JSON Lines", is_json_lines, table::open);

fn is_json_lines(file: &Candidate<'_>) -> bool {
    let start = file.head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file.head).trim_ascii_start();
    let starts_an_object =
        start.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""));
    file.options.raw.is_none() && (starts_an_object || ["jsonl", "ndjson"].contains(&file.extension))
}
