//! The projection for other tools, with its scaling and whitening folded in.

mod formats;
mod onnx;

pub use self::formats::{ExportFormat, ExportOptions};
