//! Finding rows of small whole numbers in a wider type, such as one-hot columns, counts or pixels saved as floats.
//!
//! The integer kernel multiplies those exactly, and faster than any other.

use std::ops::Range;

use eigenstream_block::{Block, Layout, Number, Values, with_number};

use crate::simd::{InstructionSet, Isa, VectorJob};
use crate::state::Moments;

/// With fewer columns, looking at each value would cost more than the products save.
const LEAST_WIDTH: usize = 64;
/// The values that are tested together. Other data fails within the first of them.
const TOGETHER: usize = 256;

/// Whether some `rows` of a `block` are whole numbers from 0 to 255, and packing them for `moments` keeps them as small
/// and as whole.
pub(crate) fn are_bytes(
    set: InstructionSet,
    block: &Block<'_>,
    rows: Range<usize>,
    moments: &Moments,
) -> bool {
    let all = |values: Values<'_>| {
        let mut passes = false;
        set.run(Test { values, passes: &mut passes });
        passes
    };
    // Packing may move a shift to anywhere within the range so far.
    let is_small =
        |j: usize| moments.minima[j] >= 0.0 && moments.maxima[j] <= 255.0 && moments.frame.scale[j] == 1.0;
    if block.width() < LEAST_WIDTH
        || !all(Values::of(&moments.frame.shift))
        || !(0..block.width()).all(is_small)
    {
        return false;
    }
    match block.layout() {
        Layout::Rows(values) => {
            rows.map(|row| row * block.stride()).all(|start| all(values.slice(start..start + block.width())))
        }
        Layout::Columns(columns) => columns.iter().all(|column| all(column.slice(rows.clone()))),
        Layout::Calls(_) | Layout::Sparse(_) => false,
    }
}

struct Test<'a> {
    values: Values<'a>,
    passes: &'a mut bool,
}

impl VectorJob for Test<'_> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        with_number!(self.values.number_type(), N => {
            for some in self.values.bytes().as_chunks::<{ size_of::<N>() }>().0.chunks(TOGETHER) {
                let mut all = true;
                for bytes in some {
                    all &= is_byte(N::read(bytes));
                }
                if !all {
                    return;
                }
            }
        });
        *self.passes = true;
    }
}

/// Adding a large power of two rounds a small number to a whole one, and unlike a cast it vectorises.
#[inline(always)]
fn is_byte<N: Number>(number: N) -> bool {
    if N::TYPE.is_narrow_float() {
        let value = number.to_f32();
        let rounder = (1 << 23) as f32;
        (0.0..=255.0).contains(&value) & (value + rounder - rounder == value)
    } else {
        let value = number.to_f64();
        let rounder = (1_u64 << 52) as f64;
        (0.0..=255.0).contains(&value) & (value + rounder - rounder == value)
    }
}
