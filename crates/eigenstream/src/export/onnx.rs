//! An ONNX graph, written as the few protobuf fields that it needs. Their numbers are those of
//! onnx.proto.

use eigenstream_block::NumberType;
use eigenstream_moments::Missing;

use super::to_bytes;
use crate::model::Model;

const IR_VERSION: u64 = 7;
const OPSET: u64 = 13;
const FLOAT: u64 = 1;
const DOUBLE: u64 = 11;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    fn number(self, field: u64, number: u64) -> Self {
        self.varint(field << 3).varint(number)
    }

    fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend_from_slice(bytes.as_ref());
        message
    }
}

/// A chain of steps from `x` on.
struct Graph {
    message: Message,
    last: String,
    is_single: bool,
}

impl Graph {
    fn element_type(&self) -> u64 {
        if self.is_single { FLOAT } else { DOUBLE }
    }

    fn add(&mut self, field: u64, part: Message) {
        self.message = std::mem::take(&mut self.message).bytes(field, part.0);
    }

    fn constant(&mut self, name: &str, shape: &[usize], values: impl IntoIterator<Item = f64>) {
        let tensor = shape.iter().fold(Message::default(), |tensor, &size| tensor.number(1, size as u64));
        self.add(
            5,
            tensor.number(2, self.element_type()).bytes(8, name).bytes(9, to_bytes(values, self.is_single)),
        );
    }

    /// An empty input stands for the result so far.
    fn step(&mut self, operator: &str, inputs: &[&str], output: &str) {
        let node = inputs.iter().fold(Message::default(), |node, &input| {
            node.bytes(1, if input.is_empty() { &self.last } else { input })
        });
        self.add(1, node.bytes(2, output).bytes(4, operator));
        self.last = output.into();
    }

    /// Declares an input (11) or an output (12) of any number of rows.
    fn declare(&mut self, field: u64, name: &str, width: usize) {
        let new = Message::default;
        let shape = new().bytes(1, new().bytes(2, "rows").0).bytes(1, new().number(1, width as u64).0);
        let tensor = new().number(1, self.element_type()).bytes(2, shape.0);
        self.add(field, new().bytes(1, name).bytes(2, new().bytes(1, tensor.0).0));
    }
}

pub(super) fn graph(model: &Model, is_single: bool) -> Result<Vec<u8>, String> {
    let (width, count) = (model.n_features(), model.n_components());
    if width * (count + 2) * if is_single { 4 } else { 8 } > i32::MAX as usize - (1 << 20) {
        return Err("an ONNX file holds at most 2 GB; keep fewer components with -k".into());
    }
    let mut graph = Graph { message: Message::default().bytes(2, "pca"), last: "x".into(), is_single };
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
    if model.missing() == Missing::Mean {
        let rows = graph.last.clone();
        graph.constant("fill", &[width], model.fill().iter().copied());
        graph.step("IsNaN", &[&rows], "gaps");
        graph.step("Where", &["gaps", "fill", &rows], "filled");
    }
    if model.is_normalized() {
        graph.step("LpNormalization", &[""], "unit");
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
    graph.declare(11, "x", width);
    graph.declare(12, "y", count);
    let opset = Message::default().number(2, OPSET);
    Ok(Message::default()
        .number(1, IR_VERSION)
        .bytes(2, "eigenstream")
        .bytes(7, graph.message.0)
        .bytes(8, opset.0)
        .0)
}
