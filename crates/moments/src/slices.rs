//! Arithmetic on slices.

/// Adds `more` to the start of `all`.
#[inline(always)]
pub(crate) fn add_to<T: Copy + std::ops::AddAssign>(all: &mut [T], more: &[T]) {
    for (all, more) in all.iter_mut().zip(more) {
        *all += *more;
    }
}
