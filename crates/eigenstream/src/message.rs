//! Text for a person, in which options are mentioned by their identity.
//!
//! The library writes an option as `[[name]]` or `[[name=value]]`, and each front end spells it in its
//! own way: as a flag, as a Python parameter or, by default, as what a Rust program calls.

/// The options that a message can mention, each with the method or the field that sets it in Rust.
const OPTIONS: [(&str, &[&str]); 7] = [
    (
        "with_",
        &[
            "cache",
            "calibrate",
            "clip",
            "column_weights",
            "columns",
            "columns_from",
            "components",
            "confidence",
            "exclude",
            "exclude_features",
            "features",
            "filled",
            "group_by",
            "keep",
            "log1p",
            "mask_var",
            "memory",
            "method",
            "missing",
            "na",
            "normalize",
            "normalize_output",
            "outliers",
            "prune",
            "prune_window",
            "regress",
            "robust",
            "rotate",
            "row_total",
            "sample",
            "scale",
            "skip_new_groups",
            "skip_small_groups",
            "solver",
            "stale",
            "standardize",
            "threads",
            "top_variable",
            "variable_by",
            "variable_within",
            "variance",
            "verbatim",
            "weights",
            "where_feature",
        ],
    ),
    (
        "TextOptions::",
        &[
            "decimal",
            "delimiter",
            "encoding",
            "first_index",
            "header_rows",
            "label_weights",
            "quote",
            "skip_footer",
            "skip_rows",
            "width",
        ],
    ),
    (
        "OpenOptions::",
        &[
            "allow_absent",
            "autosomes",
            "exclude_rows",
            "logged",
            "plain_files",
            "raw",
            "repeated_times",
            "rows",
            "table_version",
        ],
    ),
    ("ArrayOptions::", &["annotations", "row_axes", "transpose", "units"]),
    ("FitOptions::", &["seed", "gradient_iterations", "gradient_step", "gradient_tolerance"]),
    ("BatchLimits::", &["max_missing", "max_outliers", "max_shift"]),
    ("ReportOptions::", &["color"]),
];

/// The options that have another name in Rust.
const RENAMED: [(&str, &str); 16] = [
    ("align", "Model::align"),
    ("array", "ArrayOptions::name"),
    ("counts", "with_weights"),
    ("dtype", "ScoreType"),
    ("group", "Groups::model"),
    ("header", "TextOptions::header_rows = 1"),
    ("ids", "write_report_with_ids"),
    ("no_center", "with_center(false)"),
    ("no_header", "TextOptions::header_rows = 0"),
    ("output", "output path"),
    ("passes", "with_max_passes"),
    ("shard", "Shard"),
    ("to", "ExportFormat"),
    ("tol", "with_tolerance"),
    ("unshrink", "Model::unshrunk"),
    ("where", "OpenOptions::conditions"),
];

/// An error's text or a hint. It displays with options as Rust spells them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(pub(crate) String);

/// An option in a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mention<'a> {
    /// Its name, as in [`Options::from_values`](crate::Options::from_values).
    pub name: &'a str,
    /// The value that the message suggests for it.
    pub value: Option<&'a str>,
}

fn rust_name(name: &str) -> Option<String> {
    let listed =
        OPTIONS.iter().find(|(_, names)| names.contains(&name)).map(|(prefix, _)| format!("{prefix}{name}"));
    listed.or_else(|| RENAMED.iter().find(|(known, _)| *known == name).map(|(_, spelt)| spelt.to_string()))
}

fn in_rust(Mention { name, value }: Mention<'_>) -> String {
    let name = rust_name(name).unwrap_or_default();
    let Some((first, rest)) = value.and_then(|value| value.split_at_checked(1)) else { return name };
    match name.starts_with("with_") {
        true => format!("{name}({}{rest})", first.to_uppercase()),
        false => format!("{name} = {first}{rest}"),
    }
}

impl Message {
    /// The text, with each option as `spell` writes it.
    ///
    /// ```
    /// use eigenstream::Pca;
    ///
    /// let error = Pca::new().with_components(0).accumulator().push_rows(&[1.0], 1).unwrap_err();
    /// assert_eq!(error.to_string(), "with_components must be at least 1");
    /// assert_eq!(error.message().spelt(|option| option.name.to_uppercase()), "COMPONENTS must be at least 1");
    /// ```
    pub fn spelt(&self, spell: impl Fn(Mention<'_>) -> String) -> String {
        let mut parts = self.0.split("[[");
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (inside, rest) = part.split_once("]]").unwrap_or_default();
            let (name, value) =
                inside.split_once('=').map_or((inside, None), |(name, value)| (name, Some(value)));
            // Brackets around anything else are the user's own text.
            text += &match rust_name(name) {
                Some(_) => spell(Mention { name, value }) + rest,
                None => format!("[[{part}"),
            };
        }
        text
    }

    /// The message without advice to give an option that the caller `lacks`. What it says about a new fit stays.
    pub fn without_advice(&self, lacks: impl Fn(&str) -> bool) -> Self {
        let can_be_followed = |advice: &&str| {
            let mentioned = advice.split("[[").skip(1).filter_map(|part| part.split(['=', ']']).next());
            let is_of_a_fit = advice.split(' ').any(|word| word == "fit");
            is_of_a_fit || !mentioned.filter(|name| rust_name(name).is_some()).any(&lacks)
        };
        let mut clauses = self.0.split("; ");
        let mut kept = Vec::from_iter(clauses.next().map(String::from));
        let alternatives =
            |clause: &str| Vec::from_iter(clause.split(", or ").filter(can_be_followed)).join(", or ");
        kept.extend(clauses.map(alternatives).filter(|clause| !clause.is_empty()));
        Self(kept.join("; "))
    }
}

/// A note of a run, whose options are not spelt yet.
impl From<String> for Message {
    fn from(note: String) -> Self {
        Self(note)
    }
}

impl std::fmt::Display for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.spelt(in_rust))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_spelt_and_other_brackets_stay() {
        let message = Message("'[[1, 2]]' in '[[a': use [[missing=drop]], [[quote=none]] or [[tol]]".into());
        assert_eq!(
            message.to_string(),
            "'[[1, 2]]' in '[[a': use with_missing(Drop), TextOptions::quote = none or with_tolerance"
        );
    }

    #[test]
    fn advice_that_cannot_be_followed_is_left_out() {
        let shortened = |text: &str| Message(text.into()).without_advice(|name| name == "exclude").0;
        assert_eq!(
            shortened("a gap; use [[missing=drop]], or [[exclude]] it"),
            "a gap; use [[missing=drop]]"
        );
        assert_eq!(shortened("'a; [[b]]' is text; use [[exclude]]"), "'a; [[b]]' is text");
        for whole in ["[[exclude]] is wrong; so is this", "it is empty; fit again with [[exclude]]"] {
            assert_eq!(shortened(whole), whole);
        }
    }

    #[test]
    fn every_option_that_the_source_mentions_is_known() {
        let mut folders = vec![std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..")];
        let mut mentions = 0;
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| extension == "rs")
                    && !path.ends_with("message.rs")
                {
                    let source = std::fs::read_to_string(&path).unwrap();
                    let code = source.lines().filter(|line| !line.trim().starts_with("//"));
                    for after in code.flat_map(|line| line.split("[[").skip(1)) {
                        let end =
                            after.find(|c: char| !c.is_ascii_lowercase() && !c.is_ascii_digit() && c != '_');
                        let (name, rest) = after.split_at(end.unwrap_or(0));
                        if name.starts_with(char::is_alphabetic)
                            && (rest.starts_with("]]") || rest.starts_with('='))
                        {
                            assert!(rust_name(name).is_some(), "{name} in {path:?}");
                            mentions += 1;
                        }
                    }
                }
            }
        }
        assert!(mentions > 100);
    }
}
