//! Results as the columns and bytes of each output format.

pub(super) mod carried;
pub(super) mod columns;
#[cfg_attr(not(feature = "formats"), path = "no_encoder.rs")]
pub(super) mod encoder;
pub(super) mod failure;
pub(super) mod format;
pub(super) mod netcdf;
