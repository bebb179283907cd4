//! An option for reading is applied to some file, or it is refused.

use crate::error::{Problem, ReadError};
use crate::options::OpenOptions;
use crate::source::Source;

/// What the options of delimited text apply to.
const DELIMITED: &str = "delimited text, such as CSV";

impl Source {
    pub(crate) fn refuse_unused(&self, options: &OpenOptions) -> Result<(), ReadError> {
        let OpenOptions { text, array, .. } = options;
        let of_some_formats = [
            ("delimiter", text.delimiter.is_some(), DELIMITED),
            ("quote", text.quote.is_some(), DELIMITED),
            ("decimal", text.decimal.is_some(), DELIMITED),
            ("no_header", text.header_rows == Some(0), DELIMITED),
            ("header", text.header_rows == Some(1), DELIMITED),
            ("header_rows", text.header_rows > Some(1), DELIMITED),
            ("skip_footer", text.skip_footer > Some(0), DELIMITED),
            ("skip_rows", text.skip_rows > Some(0), "the lines of delimited or libsvm text"),
            ("encoding", text.encoding.is_some(), "text"),
            ("first_index", text.first_index.is_some(), "libsvm text"),
            ("label_weights", text.label_weights.is_some(), "libsvm text"),
            ("width", text.width.is_some(), "libsvm text and [[raw]]"),
            ("annotations", array.annotations.is_some(), "a table that is read with [[transpose]]"),
            ("repeated_times", options.repeated_times, "fields with a time"),
            ("autosomes", options.autosomes.is_some(), "genotypes in PLINK's binary files"),
        ];
        let of_any_rows = [
            ("array", array.name.is_some()),
            ("row_axes", !array.row_axes.is_empty()),
            ("transpose", array.transpose),
            ("units", array.units.is_some()),
            ("logged", options.logged.is_some()),
            ("rows", options.rows.is_some()),
            ("exclude_rows", options.exclude_rows.is_some()),
            ("allow_absent", options.allow_absent),
        ];
        let is_binding = |name: &str| !options.if_applicable.iter().any(|default| default == name);
        let is_taken = |name: &str| self.files.iter().any(|file| file.table.options().contains(&name));
        let unused = of_some_formats
            .iter()
            .find(|&&(name, is_given, _)| is_given && is_binding(name) && !is_taken(name));
        let complaint = if self.files.is_empty() {
            let given = of_any_rows.iter().find(|&&(name, is_given)| is_given && is_binding(name));
            let name = given.map(|(name, _)| name).or(unused.map(|(name, ..)| name));
            name.map(|name| {
                format!("[[{name}]] applies when rows are read, and those of a state are already summed")
            })
        } else {
            unused.map(|(name, _, what)| {
                format!("[[{name}]] applies only to {what}, and this input is not that")
            })
        };
        complaint.map_or(Ok(()), |complaint| Err(self.blame(Problem::Unsupported(complaint))))
    }
}
