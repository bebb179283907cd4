//! The axes of an array as rows and features, and the options that choose them.

use crate::error::Problem;
use crate::options::ArrayOptions;

/// The axes in the order of the matrix: those of the rows, and then those of the features.
#[derive(Clone, Debug)]
pub(crate) struct Axes {
    pub order: Vec<usize>,
    /// How many of them are rows. With none, the whole array is one row.
    pub of_rows: usize,
}

impl Axes {
    /// For an array with this `count` of axes, which may have `names`. Its rows are the first axis unless an option says otherwise.
    pub fn new(count: usize, names: &[String], options: &ArrayOptions) -> Result<Self, Problem> {
        Self::with_default(count, names, options, || Ok(Some(0)))
    }

    /// The same, with the rows that `default` finds where no option is given. The options speak of the array as it is
    /// stored, so `transpose` alone always turns its first axis into the features.
    pub fn with_default(
        count: usize,
        names: &[String],
        options: &ArrayOptions,
        default: impl FnOnce() -> Result<Option<usize>, Problem>,
    ) -> Result<Self, Problem> {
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
        let mut rows = match &options.row_axes[..] {
            [] if options.transpose => vec![0],
            [] => Vec::from_iter(default()?),
            [only] if only.trim() == "none" && !names.contains(only) => Vec::new(),
            given => given.iter().map(find).collect::<Result<_, _>>()?,
        };
        let mut features: Vec<usize> = (0..count).filter(|axis| !rows.contains(axis)).collect();
        if rows.len() + features.len() > count {
            return Err(Problem::Unsupported("[[row_axes]] names an axis twice".into()));
        } else if options.transpose {
            (rows, features) = (features, rows);
        }
        if rows.is_empty() && options.transpose {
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
