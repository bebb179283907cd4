//! An upload that can outlive its process.

/// An object whose bytes are all in its store, but which no reader sees until it is completed.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct HeldUpload {
    pub(super) id: String,
    /// What the store calls each part.
    pub(super) parts: Vec<String>,
}
