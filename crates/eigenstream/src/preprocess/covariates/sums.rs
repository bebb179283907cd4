//! The sums from which least squares is solved: of the terms with one another, and with each feature.

use eigenstream_block::{Block, Layout};
use eigenstream_moments::InstructionSet;
use serde::{Deserialize, Serialize};

use super::design::{Design, DesignRow, Kind};
use crate::error::{Error, Result};

/// The weighted sums of one level or one term.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Slot {
    /// Its products with each term. The first of them is its own sum, which for a level is its weight.
    pub with_terms: Vec<f64>,
    /// Its products with each feature. The constant's are left 0, since those of the levels add up to them.
    pub with_features: Vec<f64>,
    /// For each term and feature, the part of `with_terms` from rows that lack the feature. It is empty without gaps.
    pub in_gaps: Vec<Vec<f64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CovariateSums {
    pub design: Design,
    pub(super) levels: Vec<Slot>,
    pub(super) terms: Vec<Slot>,
    /// What is subtracted from each feature, so that an offset costs no digits.
    pub(super) shift: Vec<f64>,
    /// Whether that is all 0, as it is where the first row was sparse.
    is_unshifted: bool,
    /// Each feature's squares about that.
    pub(super) squares: Vec<f64>,
}

fn add_multiple(sums: &mut [f64], factor: f64, values: &[f64]) {
    InstructionSet::best().add_multiple(sums, factor, values);
}

impl Slot {
    /// Its product with a `term`, over the rows that have a `feature`, or else over all.
    pub fn with_term(&self, term: usize, feature: Option<usize>) -> f64 {
        let lost = feature.and_then(|feature| self.in_gaps.get(term)?.get(feature));
        self.with_terms[term] - lost.unwrap_or(&0.0)
    }

    fn gaps_of(&mut self, term: usize) -> &mut Vec<f64> {
        self.in_gaps.resize(self.with_terms.len(), Vec::new());
        self.in_gaps[term].resize(self.with_features.len(), 0.0);
        &mut self.in_gaps[term]
    }

    /// Adds a multiple of `other`, whose terms have these `places` here.
    fn add(&mut self, factor: f64, other: &Self, places: &[usize]) {
        add_multiple(&mut self.with_features, factor, &other.with_features);
        for (term, &place) in places.iter().enumerate() {
            self.with_terms[place] += factor * other.with_terms[term];
            if let Some(lost) = other.in_gaps.get(term).filter(|lost| !lost.is_empty()) {
                add_multiple(self.gaps_of(place), factor, lost);
            }
        }
    }

    /// Follows the adding of a `distance` to a `term` in every row.
    fn move_term(&mut self, term: usize, distance: f64) {
        self.with_terms[term] += distance * self.with_terms[0];
        if let Some(lost) = self.in_gaps.first().filter(|lost| !lost.is_empty()).cloned() {
            add_multiple(self.gaps_of(term), distance, &lost);
        }
    }
}

impl CovariateSums {
    pub fn new(design: Design, width: usize) -> Self {
        let mut sums = Self {
            design,
            levels: Vec::new(),
            terms: Vec::new(),
            shift: vec![0.0; width],
            is_unshifted: true,
            squares: vec![0.0; width],
        };
        sums.make_room();
        sums
    }

    pub fn width(&self) -> usize {
        self.shift.len()
    }

    /// The total weight of its rows.
    pub fn weight(&self) -> f64 {
        self.terms[0].with_terms[0]
    }

    pub fn has_gaps(&self) -> bool {
        !self.terms[0].in_gaps.is_empty()
    }

    /// About the memory of sums with so many `slots`, which are levels and terms.
    pub fn bytes_for(slots: usize, width: usize) -> u64 {
        (slots as u64 + 2) * (8 * width as u64 + 200)
    }

    pub fn bytes(&self) -> u64 {
        let of_slot = |slot: &Slot| slot.with_terms.len() + slot.in_gaps.iter().map(Vec::len).sum::<usize>();
        Self::bytes_for(self.design.len(), self.width())
            + 8 * self.levels.iter().chain(&self.terms).map(of_slot).sum::<usize>() as u64
    }

    /// Whether its parts have the sizes of rows with this `width`, as those of a damaged file may not.
    pub fn is_sound(&self, width: usize) -> bool {
        let fits = |slot: &Slot| {
            let gaps_fit = slot.in_gaps.iter().all(|lost| lost.is_empty() || lost.len() == width);
            slot.with_terms.len() == self.terms.len() && slot.with_features.len() == width && gaps_fit
        };
        self.design.is_sound()
            && (self.design.levels, self.design.terms) == (self.levels.len(), self.terms.len())
            && (self.shift.len(), self.squares.len()) == (width, width)
            && self.levels.iter().chain(&self.terms).all(fits)
    }

    /// Gives each level and each term of the design its slot.
    fn make_room(&mut self) {
        let Design { levels, terms, .. } = self.design;
        let width = self.width();
        let empty =
            || Slot { with_terms: vec![0.0; terms], with_features: vec![0.0; width], in_gaps: Vec::new() };
        if self.terms.len() < terms {
            self.levels.iter_mut().chain(&mut self.terms).for_each(|slot| slot.with_terms.resize(terms, 0.0));
        }
        self.levels.resize_with(levels, empty);
        self.terms.resize_with(terms, empty);
    }

    /// Adds a `block` that has been screened.
    pub fn add(&mut self, block: &Block<'_>) -> Result<()> {
        self.design.require_facts(block)?;
        let mut design = DesignRow::default();
        let mut cells = Vec::new();
        let mut gaps = Vec::new();
        for row in 0..block.rows() {
            self.design.learn(block, row, &mut design)?;
            self.make_room();
            let weight = block.weights().map_or(1.0, |weights| weights.get(row));
            let listed = self.shifted_row(block, row, weight, &mut cells, &mut gaps);

            let add = |slot: &mut Slot, value: f64, is_constant: bool| {
                let factor = weight * value;
                for &(term, other) in &design.terms {
                    slot.with_terms[term] += factor * other;
                    if !gaps.is_empty() {
                        let lost = slot.gaps_of(term);
                        gaps.iter().for_each(|&feature| lost[feature] += factor * other);
                    }
                }
                match listed {
                    _ if is_constant => {}
                    None => add_multiple(&mut slot.with_features, factor, &cells),
                    Some(listed) => {
                        for (&feature, cell) in listed.iter().zip(&cells) {
                            slot.with_features[feature as usize] += factor * cell;
                        }
                    }
                }
            };
            add(&mut self.levels[design.levels[0].0], 1.0, false);
            for &(term, value) in &design.terms {
                add(&mut self.terms[term], value, term == 0);
            }
        }
        Ok(())
    }

    /// Puts a `row` less the shift into `cells`, with 0 for each of its `gaps`, and adds their squares. It returns
    /// their features if those are not all.
    fn shifted_row<'a>(
        &mut self,
        block: &Block<'a>,
        row: usize,
        weight: f64,
        cells: &mut Vec<f64>,
        gaps: &mut Vec<usize>,
    ) -> Option<&'a [u32]> {
        gaps.clear();
        let or_zero = |value: f64| if value.is_nan() { 0.0 } else { value };
        if let Layout::Sparse(sparse) = block.layout()
            && self.is_unshifted
        {
            cells.clear();
            for (feature, value) in sparse.cells(row) {
                gaps.extend(value.is_nan().then_some(feature));
                cells.push(or_zero(value));
                self.squares[feature] += weight * or_zero(value).powi(2);
            }
            return Some(sparse.row(row).0);
        }
        let mut copy = Vec::new();
        let values = block.row_values(row, &mut copy);
        if self.weight() == 0.0 {
            self.shift = (0..values.len()).map(|feature| or_zero(values.get(feature))).collect();
            self.is_unshifted = false;
        }
        cells.resize(values.len(), 0.0);
        if InstructionSet::best().shift_and_square(values, &self.shift, weight, &mut self.squares, cells) {
            *gaps = block.gaps_in(row);
        }
        None
    }

    /// The sum of each feature about its shift.
    pub(super) fn totals(&self) -> Vec<f64> {
        let mut totals = vec![0.0; self.width()];
        self.levels.iter().for_each(|level| add_multiple(&mut totals, 1.0, &level.with_features));
        totals
    }

    /// Restates the sums about another `shift`.
    fn move_shift(&mut self, shift: &[f64]) {
        if self.shift == shift {
            return;
        }
        let distances = Vec::from_iter(self.shift.iter().zip(shift).map(|(old, new)| old - new));
        for (feature, (total, distance)) in self.totals().into_iter().zip(&distances).enumerate() {
            self.squares[feature] +=
                distance * (2.0 * total + distance * self.terms[0].with_term(0, Some(feature)));
        }
        for slot in self.levels.iter_mut().chain(&mut self.terms[1..]) {
            for (feature, distance) in distances.iter().enumerate() {
                slot.with_features[feature] += distance * slot.with_term(0, Some(feature));
            }
        }
        self.shift = shift.into();
    }

    /// Follows the adding of a `distance` to a `term` in every row.
    fn move_term(&mut self, term: usize, distance: f64) {
        if distance != 0.0 {
            let constant = Slot { with_features: self.totals(), ..self.terms[0].clone() };
            self.terms[term].add(distance, &constant, &Vec::from_iter(0..self.design.terms));
            self.levels.iter_mut().chain(&mut self.terms).for_each(|slot| slot.move_term(term, distance));
        }
    }

    /// Adds the sums of `other` rows, which may have met other levels, and in another order.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        if other.weight() == 0.0 {
            return Ok(());
        } else if self.weight() == 0.0 {
            self.shift.clone_from(&other.shift);
            self.is_unshifted = other.is_unshifted;
        }
        other.move_shift(&self.shift);
        let mut level_places = vec![0; other.levels.len()];
        let mut term_places = vec![0; other.terms.len()];
        for (covariate, kind) in std::mem::take(&mut other.design.kinds).into_iter().enumerate() {
            if covariate == self.design.kinds.len() {
                self.design.add_covariate(if let Kind::Number { origin, .. } = kind {
                    Some(origin)
                } else {
                    None
                });
            }
            let (theirs, places) = match (&self.design.kinds[covariate], kind) {
                (Kind::Number { term: place, origin: ours }, Kind::Number { term, origin }) => {
                    other.move_term(term, origin - ours);
                    term_places[term] = *place;
                    continue;
                }
                (Kind::Levels(_), Kind::Levels(theirs)) => (theirs, &mut level_places),
                (Kind::Terms(_), Kind::Terms(theirs)) => (theirs, &mut term_places),
                _ => {
                    return Err(Error::Incompatible(format!(
                        "'{}' of [[regress]] holds numbers in some rows and text in others; give it one type",
                        self.design.names[covariate]
                    )));
                }
            };
            // New levels get their places in the order in which they came, however the rows were cut.
            let mut theirs = Vec::from_iter(theirs);
            theirs.sort_by_key(|(_, place)| *place);
            for (level, place) in theirs {
                places[place] = self.design.place_of(covariate, &level)?;
            }
        }
        self.design.levels = self.design.levels.max(1);
        self.make_room();
        add_multiple(&mut self.squares, 1.0, &other.squares);
        for (slot, place) in other.levels.iter().zip(level_places) {
            self.levels[place].add(1.0, slot, &term_places);
        }
        for (slot, &place) in other.terms.iter().zip(&term_places) {
            self.terms[place].add(1.0, slot, &term_places);
        }
        Ok(())
    }

    /// The sums in which feature `j` is the old `order[j]`.
    pub fn reordered(&self, order: &[usize]) -> Self {
        let pick =
            |values: &Vec<f64>| Vec::from_iter(order.iter().filter_map(|&old| values.get(old).copied()));
        let slot = |slot: &Slot| Slot {
            with_terms: slot.with_terms.clone(),
            with_features: pick(&slot.with_features),
            in_gaps: slot.in_gaps.iter().map(pick).collect(),
        };
        Self {
            design: self.design.clone(),
            levels: self.levels.iter().map(slot).collect(),
            terms: self.terms.iter().map(slot).collect(),
            shift: pick(&self.shift),
            is_unshifted: self.is_unshifted,
            squares: pick(&self.squares),
        }
    }
}
