//! A model as an ONNX graph, with every step of its preprocessing.

use eigenstream_block::NumberType;
use eigenstream_moments::Missing;

use crate::error::Result;
use crate::files::Graph;
use crate::model::Model;

pub(super) fn graph(model: &Model, is_single: bool) -> Result<Vec<u8>, String> {
    let (width, count) = (model.n_features(), model.n_components());
    if width * (count + 2) * if is_single { 4 } else { 8 } > i32::MAX as usize - (1 << 20) {
        return Err("an ONNX file holds at most 2 GB; keep fewer components with [[components]]".into());
    }
    let mut graph = Graph::new(is_single);
    let markers =
        model.preprocessing.pipeline.na.numbers_as(if is_single { NumberType::F32 } else { NumberType::F64 });
    if !markers.is_empty() {
        graph.constant("nan", &[], [f64::NAN]);
    }
    for (index, marker) in markers.into_iter().enumerate() {
        let [rows, name, found, marked] =
            [graph.last.clone(), format!("marker{index}"), format!("found{index}"), format!("marked{index}")];
        graph.constant(&name, &[], [marker]);
        graph.step("Equal", &[&rows, &name], &found);
        graph.step("Where", &[&found, "nan", &rows], &marked);
    }
    // Gaps are found before the steps, so that a value which a step refuses gives NaN and is not filled.
    let mut marked = graph.last.clone();
    let pipeline = model.row_pipeline();
    let inputs = model.input_features().width();
    for step in pipeline.steps() {
        step.add_to(&mut graph, inputs);
    }
    if let Some(places) = model.preparer().map_err(|error| error.message().0)?.places() {
        let rows = graph.last.clone();
        graph.places("places", places);
        graph.gather(&marked, "places", "marked_chosen");
        graph.gather(&rows, "places", "chosen");
        marked = "marked_chosen".into();
    }
    if model.missing() == Missing::Mean {
        let rows = graph.last.clone();
        graph.constant("fill", &[width], (0..width).map(|feature| model.fill(feature)));
        graph.step("IsNaN", &[&marked], "gaps");
        graph.step("Where", &["gaps", "fill", &rows], "filled");
    }
    if let Some(clip) = &pipeline.clip {
        clip.add_to(&mut graph);
    }

    // The mean comes off before the product, and what its type can't hold of it afterwards.
    let rounded = |mean: f64| if is_single { f64::from(mean as f32) } else { mean };
    let matrix: Vec<f64> = model.matrix().collect();
    graph.constant("mean", &[width], model.mean().iter().copied());
    graph.constant(
        "matrix",
        &[width, count],
        (0..width * count).map(|index| matrix[index % count * width + index / count]),
    );
    graph.constant("bias", &[count], model.scores_of(rounded));
    graph.step("Sub", &["", "mean"], "centred");
    graph.step("MatMul", &["", "matrix"], "product");
    graph.step("Add", &["", "bias"], if model.is_output_normalized() { "scores" } else { "y" });
    if model.is_output_normalized() {
        graph.step("LpNormalization", &[""], "y");
    }
    Ok(graph.finish(inputs, count))
}
