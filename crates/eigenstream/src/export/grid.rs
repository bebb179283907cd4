//! The grid that a model's features lie on, rebuilt from their names.

use std::collections::{HashMap, HashSet};

use eigenstream_reader::{FeatureAxis, Features};

use crate::model::Model;

/// A grid may have this many cells for each of its known ones. Points that lie further apart are listed instead.
const MOST_CELLS_EACH: usize = 50;

pub(super) struct Grid {
    /// The name and the labels of each axis.
    pub axes: Vec<(String, Vec<String>)>,
    /// The further coordinates, such as the latitudes of a curved grid, with a label for each cell.
    pub further: Vec<(String, Vec<String>)>,
    /// Each feature's cell, counted in C order.
    pub cells: Vec<usize>,
}

/// The distinct labels of an `axis`. Numbers rise or fall as the first two do, and other labels come as they first do.
fn labels_of<'a>(axis: &FeatureAxis<'a>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    let distinct = FeatureAxis {
        name: axis.name,
        labels: axis.labels.iter().copied().filter(|label| seen.insert(*label)).collect(),
    };
    let Some(numbers) = distinct.numbers() else { return distinct.labels };
    let mut order = Vec::from_iter(0..numbers.len());
    order.sort_by(|&a, &b| numbers[a].total_cmp(&numbers[b]));
    if numbers.len() > 1 && numbers[0] > numbers[1] {
        order.reverse();
    }
    order.into_iter().map(|place| distinct.labels[place]).collect()
}

impl Grid {
    pub fn of(model: &Model) -> Self {
        // The cells without values belong to the grid too, and show as land.
        let all = Features::named(model.features().names.iter().chain(model.empty_columns()));
        Self::of_coordinates(&all.coordinates(), model.n_features()).unwrap_or_else(|| Self::of_list(model))
    }

    /// The grid of the first of some `coordinates` that tell all cells apart. The first `width` cells are the features.
    fn of_coordinates(coordinates: &[FeatureAxis<'_>], width: usize) -> Option<Self> {
        let count = coordinates.first()?.labels.len();
        let mut axes = Vec::new();
        let mut cells = vec![0; count];
        let mut size = 1_usize;
        for axis in coordinates {
            let labels = labels_of(axis);
            // An axis of one step, such as a depth, is kept wherever it stands.
            if labels.len() > 1 && HashSet::<&usize>::from_iter(&cells).len() == count {
                break;
            }
            size = size.checked_mul(labels.len()).filter(|&size| size <= MOST_CELLS_EACH * count)?;
            let places: HashMap<&str, usize> = labels.iter().copied().zip(0..).collect();
            cells
                .iter_mut()
                .zip(&axis.labels)
                .for_each(|(cell, label)| *cell = *cell * labels.len() + places[label]);
            axes.push((axis.name.to_owned(), labels.into_iter().map(Into::into).collect()));
        }
        let spread = |axis: &FeatureAxis<'_>| {
            let mut labels = vec![f64::NAN.to_string(); size];
            cells.iter().zip(&axis.labels).for_each(|(&cell, &label)| labels[cell] = label.into());
            (axis.name.to_owned(), labels)
        };
        let further = coordinates[axes.len()..].iter().map(spread).collect();
        cells.truncate(width);
        Some(Self { axes, further, cells })
    }

    /// The features one after another, with any coordinates and symbols beside their names.
    fn of_list(model: &Model) -> Self {
        let coordinates = model.features().coordinates().into_iter();
        let further =
            coordinates.map(|axis| (axis.name.into(), axis.labels.into_iter().map(Into::into).collect()));
        Self {
            axes: vec![("feature".into(), model.features().names.clone())],
            further: further
                .chain(model.symbols().map(|symbols| ("symbol".into(), symbols.into())))
                .collect(),
            cells: (0..model.n_features()).collect(),
        }
    }

    pub fn size(&self) -> usize {
        self.axes.iter().map(|(_, labels)| labels.len()).product()
    }
}
