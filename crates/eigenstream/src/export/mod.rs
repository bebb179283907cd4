//! The projection for other tools, with its scaling and whitening folded in.

mod faiss;
mod formats;
mod grid;
mod loadings;
mod netcdf;
mod onnx;

pub use self::formats::{ExportFormat, ExportOptions};
