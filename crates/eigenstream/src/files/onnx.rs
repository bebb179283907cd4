//! An ONNX graph, written as the few protobuf fields that it needs. Their numbers are those of onnx.proto.

const IR_VERSION: u64 = 7;

const OPSET: u64 = 13;

const FLOAT: u64 = 1;

const INT64: u64 = 7;
const DOUBLE: u64 = 11;

#[derive(Default)]
struct Protobuf(Vec<u8>);

impl Protobuf {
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
pub(crate) struct Graph {
    message: Protobuf,
    /// The name of the result so far.
    pub last: String,
    is_single: bool,
}

impl Graph {
    /// An empty graph of float32, or else of float64.
    pub fn new(is_single: bool) -> Self {
        Self { message: Protobuf::default().bytes(2, "pca"), last: "x".into(), is_single }
    }

    /// The file of a graph from `x`, with rows of `inputs` values, to `y`, with rows of `outputs`.
    pub fn finish(mut self, inputs: usize, outputs: usize) -> Vec<u8> {
        self.declare(11, "x", inputs);
        self.declare(12, "y", outputs);
        let opset = Protobuf::default().number(2, OPSET);
        Protobuf::default()
            .number(1, IR_VERSION)
            .bytes(2, "eigenstream")
            .bytes(7, self.message.0)
            .bytes(8, opset.0)
            .0
    }
    fn element_type(&self) -> u64 {
        if self.is_single { FLOAT } else { DOUBLE }
    }

    fn add(&mut self, field: u64, part: Protobuf) {
        self.message = std::mem::take(&mut self.message).bytes(field, part.0);
    }

    pub fn constant(&mut self, name: &str, shape: &[usize], values: impl IntoIterator<Item = f64>) {
        let tensor = shape.iter().fold(Protobuf::default(), |tensor, &size| tensor.number(1, size as u64));
        self.add(
            5,
            tensor
                .number(2, self.element_type())
                .bytes(8, name)
                .bytes(9, float_bytes(values, self.is_single)),
        );
    }

    /// Adds a constant of the places of some columns.
    pub fn places(&mut self, name: &str, places: &[usize]) {
        let tensor = Protobuf::default().number(1, places.len() as u64).number(2, INT64).bytes(8, name);
        self.add(
            5,
            tensor.bytes(9, Vec::from_iter(places.iter().flat_map(|&place| (place as i64).to_le_bytes()))),
        );
    }

    /// Adds the operator that takes the columns at some `places` of the `rows`.
    pub fn gather(&mut self, rows: &str, places: &str, output: &str) {
        // The attribute has a name, a value, and the type of a whole number.
        let axis = Protobuf::default().bytes(1, "axis").number(3, 1).number(20, 2);
        self.add(
            1,
            Protobuf::default()
                .bytes(1, rows)
                .bytes(1, places)
                .bytes(2, output)
                .bytes(4, "Gather")
                .bytes(5, axis.0),
        );
        self.last = output.into();
    }

    /// Adds an operator. An empty input stands for the result so far.
    pub fn step(&mut self, operator: &str, inputs: &[&str], output: &str) {
        let node = inputs.iter().fold(Protobuf::default(), |node, &input| {
            node.bytes(1, if input.is_empty() { &self.last } else { input })
        });
        self.add(1, node.bytes(2, output).bytes(4, operator));
        self.last = output.into();
    }

    /// Declares an input (11) or an output (12) of any number of rows.
    fn declare(&mut self, field: u64, name: &str, width: usize) {
        let new = Protobuf::default;
        let shape = new().bytes(1, new().bytes(2, "rows").0).bytes(1, new().number(1, width as u64).0);
        let tensor = new().number(1, self.element_type()).bytes(2, shape.0);
        self.add(field, new().bytes(1, name).bytes(2, new().bytes(1, tensor.0).0));
    }
}

pub(crate) fn float_bytes(values: impl IntoIterator<Item = f64>, is_single: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in values {
        if is_single { bytes.extend((value as f32).to_le_bytes()) } else { bytes.extend(value.to_le_bytes()) }
    }
    bytes
}
