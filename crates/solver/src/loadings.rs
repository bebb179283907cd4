//! The last step of the wide routes, whose components come from products with the rows.

use faer::MatMut;

use crate::covariance::along;
use crate::tall::{orthonormalise, orthonormalise_in_order};
use crate::{Accuracy, SolveError, Spectrum};

impl Spectrum {
    /// Makes nearly orthogonal components orthonormal, and fixes their signs. One that has no more
    /// variance than its columns' `noise` goes beyond the rank, where any unit vector will do.
    pub fn settle(&mut self, noise: &[f64], accuracy: Accuracy) -> Result<(), SolveError> {
        let (width, count, mut real) = (noise.len(), self.variances.len(), 0);
        for index in 0..count {
            let (variance, component) =
                (self.variances[index], &mut self.components[index * width..][..width]);
            if variance > 0.0
                && crate::dense::normalise(component) > 0.0
                && variance > along(component, noise)
            {
                self.components.copy_within(index * width..(index + 1) * width, real * width);
                self.variances.swap(real, index);
                self.relative_errors.swap(real, index);
                real += 1;
            } else if variance > 0.0 {
                (self.variances[index], self.relative_errors[index]) = (0.0, 0.0);
            }
        }
        let (mut known, mut rest) =
            MatMut::from_column_major_slice_mut(&mut self.components, width, count).split_at_col_mut(real);
        orthonormalise_in_order(known.as_mut())?;
        if real < count {
            (self.rank, self.rank_is_whole) = (real, true);
            rest.fill(0.0);
            orthonormalise(known.as_ref(), rest, 0)?;
        }
        self.fix_signs(accuracy);
        Ok(())
    }
}
