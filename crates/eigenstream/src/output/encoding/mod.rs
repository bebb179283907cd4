//! Results as the columns and bytes of each output format.

pub(super) mod carried;
pub(super) mod columns;
pub(super) mod encoder;
pub(super) mod format;
pub(super) mod netcdf;
