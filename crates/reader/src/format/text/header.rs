//! Telling titles, the header and the first row apart.

use std::collections::{BTreeMap, HashMap, HashSet};

use eigenstream_block::Place;

use super::content::{Content, classify};
use super::labels::FirstRow;
use super::number::{Cell, Spelling};
use super::records::Field;
use crate::error::Problem;
use crate::options::{Delimiter, TextOptions};

const FLAGS: &str = "give [[header]] if it has the column names, or [[no_header]] if it is data";

/// A record of the sample.
pub(super) struct Record<'a> {
    pub start: usize,
    pub line: u64,
    pub fields: Vec<Field<'a>>,
}

impl Record<'_> {
    pub fn is_comment(&self) -> bool {
        is_comment(&self.fields)
    }

    fn filled(&self) -> impl Iterator<Item = &Field<'_>> {
        self.fields.iter().filter(|field| !field.is_empty())
    }
}

/// `# text` and `## text`, and any lone field that starts with `#`. `#N/A` and `#12` are values.
pub(super) fn is_comment(fields: &[Field<'_>]) -> bool {
    let first = fields[0].trimmed();
    let spreadsheet_error =
        first.ends_with(b"!") || first.ends_with(b"?") || first.eq_ignore_ascii_case(b"#n/a");
    let is_marked = match first {
        [b'#', b' ', ..] | [b'#'] => true,
        [b'#', b'#', rest @ ..] => rest.iter().any(|&byte| byte != b'#'),
        [b'#', ..] => fields.len() == 1 && !spreadsheet_error,
        _ => false,
    };
    is_marked && !fields[0].is_quoted()
}

/// The commonest number of fields in the later half of `records`, and the records there that have it.
pub(super) fn typical_rows<'r, 'a>(records: &'r [Record<'a>]) -> (usize, Vec<&'r Record<'a>>) {
    let mut rows: Vec<&Record<'a>> = records.iter().filter(|record| !record.is_comment()).collect();
    rows.drain(..rows.len() / 2);
    let mut counts = BTreeMap::new();
    for row in rows.iter() {
        *counts.entry(row.fields.len()).or_insert(0) += 1;
    }
    let width = counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(width, _)| width);
    rows.retain(|row| row.fields.len() == width);
    (width, rows)
}

pub(super) struct Heading {
    pub names: Vec<String>,
    pub has_names: bool,
    /// The leading columns without a name, which hold row labels.
    pub labels: usize,
    /// The index of the first record after it.
    pub first_row: usize,
    pub guess: Option<String>,
}

/// The rows that a candidate for the header is compared with.
struct Table<'r, 'a> {
    /// Without the empty fields that a delimiter at the end of every row makes.
    width: usize,
    rows: Vec<&'r Record<'a>>,
    content: Vec<Content>,
    spelling: &'r Spelling,
    delimiter: Delimiter,
}

pub(super) fn find(
    records: &[Record<'_>],
    delimiter: Delimiter,
    spelling: &Spelling,
    options: &TextOptions,
) -> Result<Heading, Problem> {
    let (width, rows) = typical_rows(records);
    let used =
        |place: &usize| records.iter().any(|row| row.fields.len() == width && !row.fields[*place].is_empty());
    let width = (0..width).rfind(used).map_or(0, |last| last + 1);
    let content =
        (0..width).map(|place| classify(rows.iter().map(|row| &row.fields[place]), spelling)).collect();
    let table = Table { width, rows, content, spelling, delimiter };

    let titles = if options.skip_rows.is_some() {
        0
    } else {
        records.iter().take_while(|record| table.is_title(record)).count()
    };
    let (above, rest) = records.split_at(titles);
    // A header can pass for a title: it may be short, or written as a comment.
    let last_title = above.last().filter(|title| table.could_name_columns(title)).map(|_| titles - 1);
    let header = match (options.header_rows, rest.first()) {
        (Some(0), _) => None,
        (_, None) => titles.checked_sub(1).filter(|&last| !records[last].is_comment()),
        (Some(_), Some(first)) if table.is_header(first).unwrap_or(true) => Some(titles),
        (Some(_), _) => last_title.or(Some(titles)),
        (None, Some(first)) => match table.is_header(first) {
            Ok(true) => Some(titles),
            Err(problem) if last_title.is_none() => return Err(problem),
            _ => last_title,
        },
    };

    let skipped = |count: usize| {
        (count > 0)
            .then(|| format!("the table starts at line {}", records.get(count).map_or(0, |first| first.line)))
    };
    let guess = |what: String, titles: usize| {
        let guesses: Vec<String> =
            skipped(titles).into_iter().chain(options.header_rows.is_none().then_some(what)).collect();
        (!guesses.is_empty()).then(|| guesses.join(", "))
    };
    let Some(header) = header else {
        // Above a table without a header, only what can't be a row is passed over.
        let is_no_row = |title: &&Record<'_>| {
            title.is_comment()
                || (title.fields.len() < width && title.filled().all(|field| table.cell(field) == Cell::Word))
        };
        let first_row = above.iter().take_while(is_no_row).count();
        let names = (0..width).map(|place| place.to_string()).collect();
        return Ok(Heading {
            names,
            has_names: false,
            labels: 0,
            first_row,
            guess: guess("there is no header".into(), first_row),
        });
    };
    let header = table.first_of_several(records, header, options.header_rows.unwrap_or(1));
    let (mut names, mut labels) = table.names(&records[header], header + 1 < records.len())?;
    let repeats = names.iter().collect::<HashSet<_>>().len() < names.len();
    let second = records.get(header + 1).filter(|second| table.is_second_header(second));
    let header_rows = match (options.header_rows, second) {
        (Some(rows), _) => rows,
        (None, None) => 1,
        (None, Some(_)) if repeats => 2,
        (None, Some(second)) => {
            return Err(Problem::Ambiguous(format!(
                "line {} has no number, like a row of units or a second header; give [[header_rows=2]] if the names are above it, or [[skip_rows={}]] if it has them",
                second.line,
                second.line - 1
            )));
        }
    };
    let mut first_row = header.saturating_add(header_rows).min(records.len());
    if repeats && header_rows > 1 {
        for lower in &records[header + 1..first_row] {
            join_repeated(&mut names, lower);
        }
        // Below several rows of names, pandas gives the names of its index a line of their own.
        let index = records.get(first_row).map_or(Vec::new(), |record| table.index_names(record));
        first_row += usize::from(!index.is_empty());
        labels = labels.max(index.len());
        for (name, given) in names.iter_mut().zip(index) {
            *name = given;
        }
    }
    let what = if header_rows > 1 { "the first two rows are a header" } else { "the first row is a header" };
    Ok(Heading { names, has_names: true, labels, first_row, guess: guess(what.into(), header) })
}

/// Adds the field of `lower` to each name that stands more than once, as in `flow_north`.
fn join_repeated(names: &mut [String], lower: &Record<'_>) {
    let mut counts = HashMap::<String, usize>::new();
    for name in names.iter() {
        *counts.entry(name.clone()).or_default() += 1;
    }
    for (name, field) in names.iter_mut().zip(&lower.fields) {
        if counts[name] > 1 && !field.is_empty() {
            *name = format!("{name}_{}", String::from_utf8_lossy(field.trimmed()));
        }
    }
}

impl Table<'_, '_> {
    fn cell(&self, field: &Field<'_>) -> Cell {
        self.spelling.read(field.trimmed())
    }

    /// A record's fields, without the `#` that NumPy puts before a header.
    fn uncommented<'a>(&self, record: &Record<'a>) -> Vec<Field<'a>> {
        let mut fields = record.fields.clone();
        match fields[0].trimmed() {
            [b'#'] if self.delimiter == Delimiter::Whitespace && fields.len() > 1 => drop(fields.remove(0)),
            [b'#', b' ', rest @ ..] if !fields[0].is_quoted() => fields[0].raw = rest,
            _ => {}
        }
        fields
    }

    /// The fields of `record` that stand in numeric columns, and what they hold.
    fn numeric_cells<'a>(&self, fields: &[Field<'a>]) -> Vec<(usize, Field<'a>, Cell)> {
        let is_numeric = |place: &usize| {
            matches!(self.content[*place], Content::Numbers | Content::Booleans | Content::Vectors(_))
        };
        let shift = usize::from(fields.len() + 1 == self.width);
        let placed = (shift..self.width).zip(fields).filter(|(place, _)| is_numeric(place));
        placed.map(|(place, field)| (place, *field, self.cell(field))).collect()
    }

    /// A comment, or a line that starts with a word and fills little of the table's width.
    fn is_title(&self, record: &Record<'_>) -> bool {
        let filled = record.filled().count();
        let words = record.filled().filter(|field| self.cell(field) == Cell::Word).count();
        let is_sparse =
            filled < self.width && (filled <= 2 || (filled == words && 2 * filled <= self.width + 1));
        let is_prose = self.delimiter == Delimiter::Whitespace
            && !(self.width - self.width.min(1)..=self.width).contains(&filled);
        record.is_comment()
            || ((is_sparse || is_prose)
                && record.filled().next().is_some_and(|first| self.cell(first) == Cell::Word))
    }

    fn could_name_columns(&self, title: &Record<'_>) -> bool {
        let fields = self.uncommented(title);
        let cells = self.numeric_cells(&fields);
        let words = cells.iter().filter(|(.., cell)| *cell == Cell::Word).count();
        let fits =
            if title.is_comment() { fields.len() == self.width } else { fields.len() + 1 >= self.width };
        fits && !cells.iter().any(|(.., cell)| cell.is_numeric()) && 2 * words >= cells.len()
    }

    /// Where a header of `count` rows starts, given the row that looks most like one. Its upper rows
    /// are often sparse enough to have passed for titles, and a row of data must not take their place.
    fn first_of_several(&self, records: &[Record<'_>], mut header: usize, count: usize) -> usize {
        let has_numbers = |record: &Record<'_>| {
            self.numeric_cells(&record.fields).iter().any(|(.., cell)| cell.is_numeric())
        };
        let is_upper_row = |record: &Record<'_>| {
            !record.is_comment()
                && record.fields.len() >= self.width
                && (record.filled().count() > 1 || record.fields[0].is_empty())
        };
        while count > 1
            && header > 0
            && is_upper_row(&records[header - 1])
            && records.get(header.saturating_add(count - 1)).is_some_and(has_numbers)
        {
            header -= 1;
        }
        header
    }

    /// The words that start `record`, if all its other fields are empty.
    fn index_names(&self, record: &Record<'_>) -> Vec<String> {
        let words = record.fields.iter().take_while(|field| self.cell(field) == Cell::Word);
        let names: Vec<String> = words.map(|field| String::from_utf8_lossy(field.trimmed()).into()).collect();
        if names.len() == record.filled().count() { names } else { Vec::new() }
    }

    fn is_second_header(&self, record: &Record<'_>) -> bool {
        let cells = self.numeric_cells(&record.fields);
        let words = cells
            .iter()
            .filter(|(_, field, cell)| *cell == Cell::Word && !field.trimmed()[0].is_ascii_digit())
            .count();
        // Units are often in brackets, and `-` for none. Lone words are more often a bad cell.
        let is_unit =
            |field: &Field<'_>| matches!(field.trimmed(), [b'(', .., b')'] | [b'[', .., b']'] | b"-");
        let are_units = record.fields.len() > 1 && record.filled().all(is_unit);
        !record.is_comment() && (words > 1 || are_units) && !cells.iter().any(|(.., cell)| cell.is_numeric())
    }

    fn is_header(&self, record: &Record<'_>) -> Result<bool, Problem> {
        let cells = self.numeric_cells(&record.fields);
        let words: Vec<&Field<'_>> =
            cells.iter().filter(|(.., cell)| *cell == Cell::Word).map(|(_, field, _)| field).collect();
        let numbers: Vec<(usize, f64)> = cells
            .iter()
            .filter_map(
                |&(place, _, cell)| {
                    if let Cell::Number(number) = cell { Some((place, number)) } else { None }
                },
            )
            .collect();
        let ambiguous =
            |what: String| Err(Problem::Ambiguous(format!("{}: {what}; {FLAGS}", Place::Line(record.line))));
        let misspelt =
            |word: &&&Field<'_>| word.trimmed().first().is_some_and(|byte| b"0123456789+-.".contains(byte));
        // pandas names columns 0, 1, 2, ..., also after an index that has no name.
        let counts_up = numbers.len() > 1
            && numbers.iter().zip(0..).all(|((_, number), index)| *number == f64::from(index));
        let is_whole = |field: &Field<'_>| field.trimmed().iter().all(u8::is_ascii_digit);
        let all_whole =
            |row: &Record<'_>| numbers.iter().all(|&(place, _)| row.fields.get(place).is_some_and(is_whole));
        let others = || self.rows.iter().filter(|row| row.start != record.start);
        let stands_out = others().next().is_some()
            && all_whole(record)
            && 20 * others().filter(|row| all_whole(row)).count() < others().count();
        let index_is_unnamed = record.fields[0].is_empty() && others().all(|row| !row.fields[0].is_empty());

        let first_row = self.first_row(&numbers, record);
        match words.first() {
            _ if cells.is_empty() => Ok(true),
            Some(_)
                if numbers.is_empty() && (words.len() > 1 || !words.iter().any(|word| misspelt(&word))) =>
            {
                Ok(true)
            }
            Some(_)
                if !words.iter().any(|word| misspelt(&word))
                    && (counts_up || words.len() > numbers.len()) =>
            {
                Ok(true)
            }
            Some(word) => {
                let word = words.iter().find(misspelt).unwrap_or(word);
                ambiguous(format!("'{}' is not a number, though it stands among numbers", word.excerpt()))
            }
            None if index_is_unnamed && (counts_up || numbers == [(1, 0.0)]) => Ok(true),
            None if counts_up && stands_out => Ok(true),
            None if (counts_up && numbers.len() > 2) || first_row.runs_in_order(stands_out) => {
                ambiguous("its numbers run in order like column labels (years, say, or wavelengths)".into())
            }
            None if all_whole(record) && first_row.holds_ids(stands_out || index_is_unnamed) => {
                ambiguous("its whole numbers are unlike the rows below, and may be the ids of samples".into())
            }
            None if stands_out && self.width == 1 && numbers == [(0, 0.0)] => {
                ambiguous("a lone 0 may be the name that pandas gives a column".into())
            }
            None => Ok(false),
        }
    }

    /// The numbers of the first row `record`, beside those in the same columns of the other rows.
    fn first_row(&self, numbers: &[(usize, f64)], record: &Record<'_>) -> FirstRow {
        let value = |row: &Record<'_>, place: usize| {
            if let Cell::Number(number) = self.cell(&row.fields[place]) { number } else { f64::NAN }
        };
        let others = self.rows.iter().filter(|row| row.start != record.start);
        FirstRow {
            first: numbers.iter().map(|(_, number)| *number).collect(),
            others: others.map(|row| numbers.iter().map(|&(place, _)| value(row, place)).collect()).collect(),
        }
    }

    /// The names in `header`, and how many leading columns have none.
    fn names(&self, header: &Record<'_>, has_rows: bool) -> Result<(Vec<String>, usize), Problem> {
        let place = Place::Line(header.line);
        let not_utf8 = || Problem::Row {
            place,
            column: None,
            complaint: "the header is not UTF-8; give [[encoding]], such as windows-1252".into(),
        };
        let name = |field: &Field<'_>| field.text().map(|text| text.trim().to_owned()).ok_or_else(not_utf8);
        let mut names = self.uncommented(header).iter().map(name).collect::<Result<Vec<_>, _>>()?;
        while names.len() > self.width && names.last().is_some_and(String::is_empty) {
            names.pop();
        }
        if has_rows && names.len() + 1 == self.width {
            // R leaves out the name of its row labels, which are words, or quoted, or count up.
            let labels: Vec<&Field<'_>> = self.rows.iter().map(|row| &row.fields[0]).collect();
            let may_be_decimals = self.width == 2 && self.delimiter == Delimiter::Byte(b',');
            let counted = labels
                .iter()
                .map(|label| label.text()?.trim().parse::<u64>().ok())
                .collect::<Option<Vec<_>>>();
            let count_up =
                counted.is_some_and(|counted| counted.is_sorted_by(|a, b| a < b)) && !may_be_decimals;
            if !(count_up
                || labels.iter().all(|label| label.is_quoted())
                || self.content[0] == Content::Words)
            {
                return Err(Problem::Ambiguous(format!(
                    "{place}: the header has {} names for rows of {} fields; name every column, or if the commas are decimal marks, give [[delimiter=;]] [[decimal=,]]",
                    names.len(),
                    self.width
                )));
            }
            names.insert(0, String::new());
        }
        let labels = names.iter().take_while(|name| name.is_empty()).count();
        for (place, name) in names.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
            *name = format!("Unnamed: {place}");
        }
        Ok((names, labels))
    }
}
