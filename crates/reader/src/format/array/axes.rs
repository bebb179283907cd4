//! Which axes of an array are its rows.

use crate::error::Problem;
use crate::options::ArrayOptions;

/// The axes in the order of the matrix: those of the rows, and then those of the features.
#[derive(Clone, Debug)]
pub(crate) struct Axes {
    pub order: Vec<usize>,
    pub of_rows: usize,
}

impl Axes {
    /// For an array with this `count` of axes, which may have `names`.
    pub fn new(count: usize, names: &[String], options: &ArrayOptions) -> Result<Self, Problem> {
        let find = |given: &String| {
            let by_place = || {
                given
                    .trim()
                    .parse::<isize>()
                    .ok()
                    .map(|place| if place < 0 { place + count as isize } else { place } as usize)
            };
            names
                .iter()
                .position(|name| name == given.trim())
                .or_else(by_place)
                .filter(|&axis| axis < count)
                .ok_or_else(|| {
                    let named = if names.is_empty() {
                        String::new()
                    } else {
                        format!(", named {}", names.join(", "))
                    };
                    Problem::Unsupported(format!(
                        "[[row_axes]] names '{given}', but the array has the axes 0 to {}{named}",
                        count - 1
                    ))
                })
        };
        if count == 0 {
            return Err(Problem::Nothing("the array is a single number".into()));
        }
        let mut rows = if options.row_axes.is_empty() {
            vec![0]
        } else {
            options.row_axes.iter().map(find).collect::<Result<_, _>>()?
        };
        let mut features: Vec<usize> = (0..count).filter(|axis| !rows.contains(axis)).collect();
        if rows.len() + features.len() > count {
            return Err(Problem::Unsupported("[[row_axes]] names an axis twice".into()));
        } else if options.transpose {
            (rows, features) = (features, rows);
        }
        if rows.is_empty() {
            return Err(Problem::Nothing("after [[transpose]] the array has just one row".into()));
        }
        Ok(Self { of_rows: rows.len(), order: [rows, features].concat() })
    }

    /// The rows and the features of an array of this `shape`.
    pub fn matrix_shape(&self, shape: &[u64]) -> (u64, u64) {
        let count = |axes: &[usize]| axes.iter().fold(1, |all: u64, &axis| all.saturating_mul(shape[axis]));
        (count(&self.order[..self.of_rows]), count(&self.order[self.of_rows..]))
    }
}
