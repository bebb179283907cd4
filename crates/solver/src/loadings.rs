//! The last step of the wide routes, whose components come from products with the rows.

use faer::{Mat, MatMut, MatRef};
use rayon::prelude::*;

use crate::choose::Keep;
use crate::dense::normalise;
use crate::error::SolveError;
use crate::rank::Noise;
use crate::reflections::Reflections;
use crate::request::Accuracy;
use crate::spectrum::{CHECK_RATIO, PROBES, Spectrum};
use crate::tail::Tail;
use crate::tall::{add_combination, inner, orthonormalise, orthonormalise_in_order};

impl Spectrum {
    /// Applies the rank rule to components whose loadings are known only now, and then cuts them down
    /// to those that `keep` asks for.
    pub fn drop_rounding(&mut self, noise: &Noise, keep: Keep) {
        let width = noise.variances().len();
        let found = self.variances.len();
        self.components.par_chunks_exact_mut(width).zip(&mut self.variances).for_each(
            |(component, variance)| {
                if *variance > 0.0 && normalise(component) == 0.0 {
                    *variance = 0.0;
                }
            },
        );
        let vectors = MatRef::from_column_major_slice(&self.components, width, found);
        let is_rounding = noise.rounding_among(&self.variances, vectors);
        let mut real = 0;
        for (index, is_rounding) in is_rounding.into_iter().enumerate() {
            if !is_rounding {
                if real < index {
                    self.components.copy_within(index * width..(index + 1) * width, real * width);
                }
                self.variances.swap(real, index);
                self.relative_errors.swap(real, index);
                real += 1;
            } else if self.variances[index] > 0.0 {
                self.tail = self.tail.join(Tail::of_rounding([self.variances[index]]));
                (self.variances[index], self.relative_errors[index]) = (0.0, 0.0);
                self.rank -= 1;
            }
        }
        let count = match keep {
            _ if keep.needs_smaller_variances() => found,
            _ => keep.count(&self.variances[..real], self.total_variance, width, 0.0).min(found),
        };
        if real < count {
            (self.rank, self.rank_is_whole) = (real, true);
        }
        self.truncate(count);
    }

    /// Makes nearly orthogonal components orthonormal, and fixes their signs. Beyond the rank, any unit
    /// vectors will do.
    pub fn orthonormalise(&mut self, accuracy: Accuracy) -> Result<(), SolveError> {
        let count = self.variances.len();
        let width = self.components.len() / count;
        let real = self.variances.partition_point(|&value| value > 0.0);
        self.components.par_chunks_exact_mut(width).take(real).for_each(|component| {
            normalise(component);
        });
        let (mut known, rest) =
            MatMut::from_column_major_slice_mut(&mut self.components, width, count).split_at_col_mut(real);
        if !are_orthonormal(known.as_ref(), accuracy) {
            orthonormalise_in_order(known.as_mut(), None)?;
        }
        if real < count {
            complete(known.as_ref(), rest)?;
        }
        self.fix_signs(accuracy);
        Ok(())
    }
}

/// Whether many `columns` are orthonormal to rounding already. Any overlap shows undiminished in a sum of them with
/// random signs, and checking a few such sums costs a small part of making them orthonormal.
fn are_orthonormal(columns: MatRef<'_, f64>, accuracy: Accuracy) -> bool {
    if columns.ncols() < 8 * PROBES {
        return false;
    }
    let mut random = fastrand::Rng::with_seed(0);
    let signs = Mat::from_fn(columns.ncols(), PROBES, |_, _| if random.bool() { 1.0 } else { -1.0 });
    let mut sums = Mat::zeros(columns.nrows(), PROBES);
    add_combination(sums.as_mut(), columns, signs.as_ref(), 1.0);
    let errors = inner(columns, sums.as_ref()) - signs;
    // This is the limit of every solver's check, and far below what the data's own type can show.
    let limit =
        (CHECK_RATIO * columns.nrows() as f64 * f64::EPSILON).min((1e-5 * accuracy.tolerance).max(1e-12));
    errors.col_iter().all(|column| column.iter().all(|error| error.abs() <= limit))
}

/// Fills `rest` with orthonormal columns that are orthogonal to the `known` ones.
fn complete(known: MatRef<'_, f64>, mut rest: MatMut<'_, f64>) -> Result<(), SolveError> {
    rest.fill(0.0);
    let support = known.nrows().min(2 * (known.ncols() + rest.ncols()));
    if known.ncols() > rest.ncols() {
        return orthonormalise(known, rest, 0).map(drop);
    }
    // Many long columns are far cheaper if only their first entries are used. Only those of `known` then matter.
    let mut head = known.subrows(0, support).to_owned();
    if head.ncols() > 0 {
        orthonormalise(Mat::zeros(support, 0).as_ref(), head.as_mut(), 1)?;
    }
    let reflections = Reflections::new(head.as_ref());
    let mut axes = Mat::zeros(support, rest.ncols());
    for (column, axis) in
        (0..rest.ncols()).zip((0..support).filter(|axis| !reflections.pivots.contains(axis)))
    {
        axes[(axis, column)] = 1.0;
    }
    rest.subrows_mut(0, support).copy_from(reflections.times(axes));
    Ok(())
}
