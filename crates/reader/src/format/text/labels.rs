//! Whether a first row of numbers may be column labels, such as years, wavelengths or sample ids.
//! Such a row is an error until the user says what it is.

/// The numbers of a first row, and those in the same columns of some later rows.
pub(super) struct FirstRow {
    pub first: Vec<f64>,
    pub others: Vec<Vec<f64>>,
}

fn is_ordered(values: &[f64]) -> bool {
    values.is_sorted_by(|a, b| a < b) || values.is_sorted_by(|a, b| a > b)
}

fn is_evenly_spaced(values: &[f64]) -> bool {
    values.len() > 3
        && values
            .windows(3)
            .all(|run| (run[0] - 2.0 * run[1] + run[2]).abs() <= 1e-3 * (run[1] - run[0]).abs())
}

/// Whether all have the same number of digits, and at least three.
fn are_equally_long(values: &[f64]) -> bool {
    let digits = |value: &f64| value.log10().floor();
    values.iter().all(|value| *value >= 100.0 && digits(value) == digits(&values[0]))
}

impl FirstRow {
    /// Whether each number lies further outside its column's range than that range is wide.
    fn is_far(&self) -> bool {
        let is_outside = |(index, number): (usize, &f64)| {
            let column = || self.others.iter().map(|row| row[index]);
            let low = column().fold(f64::INFINITY, f64::min);
            let high = column().fold(f64::NEG_INFINITY, f64::max);
            *number < low - (high - low) || *number > high + (high - low)
        };
        self.others.len() > 4 && self.first.iter().enumerate().all(is_outside)
    }

    /// Whether the numbers run in order, and also differ from the other rows in step or in size.
    /// `stands_out` says that they differ in kind, by being whole.
    pub fn runs_in_order(&self, stands_out: bool) -> bool {
        let Self { first, others } = self;
        let are_years = first.iter().all(|year| year.fract() == 0.0 && (1800.0..2200.0).contains(year));
        let is_rare = |test: fn(&[f64]) -> bool| {
            test(first) && 2 * others.iter().filter(|row| test(row)).count() < others.len()
        };
        let by_chance = first.len() < 4 && !are_years;
        first.len() > 1
            && is_ordered(first)
            && (is_rare(is_evenly_spaced)
                || (first.len() > 11 || are_years) && is_rare(is_ordered)
                || !by_chance && (stands_out || self.is_far()))
    }

    /// Whether the numbers, which are whole, are all different, and unlike the other rows in kind, in
    /// size or in having one length.
    pub fn holds_ids(&self, stands_out: bool) -> bool {
        let mut sorted = self.first.clone();
        sorted.sort_by(f64::total_cmp);
        let alone_in_length = self.others.len() >= 20
            && are_equally_long(&self.first)
            && !self.others.iter().any(|row| are_equally_long(row));
        match sorted.len() {
            _ if !sorted.is_sorted_by(|a, b| a < b) => false,
            0 => false,
            1 => stands_out && self.is_far(),
            2 => self.is_far() || (stands_out && alone_in_length),
            _ => self.is_far() || stands_out || alone_in_length,
        }
    }
}
