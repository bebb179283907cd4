//! A model in FAISS's own serialisation.

use crate::files::float_bytes;
use crate::model::Model;

fn sizes(from: usize, to: usize) -> Vec<u8> {
    [from, to].map(|size| (size as i32).to_le_bytes()).concat()
}

/// The tag, "has a bias", the two vectors with their lengths, the shape, and "is trained".
fn linear(model: &Model) -> Vec<u8> {
    let vector = |bytes: Vec<u8>| [(bytes.len() as u64 / 4).to_le_bytes().to_vec(), bytes].concat();
    let matrix = vector(float_bytes(model.matrix_of_inputs(), true));
    let bias = vector(float_bytes(model.scores_of(|_| 0.0), true));
    [b"LTra\x01", &matrix[..], &bias, &sizes(model.input_features().width(), model.n_components()), &[1]]
        .concat()
}

/// The tag, the norm, the shape, and "is trained".
fn unit_length(width: usize) -> Vec<u8> {
    [b"VNrm", &2_f32.to_le_bytes()[..], &sizes(width, width), &[1]].concat()
}

/// The tag, the width, no vectors, two unused sizes, "is trained", and the metric.
fn index_header(tag: &[u8; 4], width: usize, metric: i32) -> Vec<u8> {
    [
        tag,
        &(width as i32).to_le_bytes()[..],
        &[0_u64, 1 << 20, 1 << 20].map(u64::to_le_bytes).concat(),
        &[1],
        &metric.to_le_bytes(),
    ]
    .concat()
}

/// One transform, or else an empty flat index behind them all, since only an index can hold a chain.
pub(super) fn transforms(model: &Model) -> Vec<u8> {
    let width = model.input_features().width();
    let count = model.n_components();
    let steps = [
        model.is_normalized().then(|| unit_length(width)),
        Some(linear(model)),
        model.is_output_normalized().then(|| unit_length(count)),
    ];
    let mut chain = Vec::from_iter(steps.into_iter().flatten());
    if chain.len() == 1 {
        return chain.remove(0);
    }
    // Scores of length 1 are compared by their products, and others by their distances.
    let (flat, metric) = if model.is_output_normalized() { (b"IxFI", 0) } else { (b"IxF2", 1) };
    let len = (chain.len() as i32).to_le_bytes();
    let no_vectors = 0_u64.to_le_bytes();
    [
        &index_header(b"IxPT", width, metric)[..],
        &len,
        &chain.concat(),
        &index_header(flat, count, metric),
        &no_vectors,
    ]
    .concat()
}
