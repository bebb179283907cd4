//! How one cell is stored, and making a plain little-endian number of it.

use eigenstream_block::NumberType;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Element {
    pub number_type: NumberType,
    pub is_big_endian: bool,
    /// Whether it is a byte that stands for true unless it is 0. Image libraries write 255 for true.
    pub is_boolean: bool,
}

impl Element {
    pub const BOOLEAN: Self = Self { is_boolean: true, ..Self::little_endian(NumberType::U8) };

    pub const fn little_endian(number_type: NumberType) -> Self {
        Self { number_type, is_big_endian: false, is_boolean: false }
    }

    /// Whether the stored bytes are the numbers already.
    pub fn is_plain(self) -> bool {
        !self.is_big_endian && !self.is_boolean
    }

    /// Turns stored `cells` into little-endian numbers.
    pub fn decode(self, cells: &mut [u8]) {
        if self.is_boolean {
            for cell in cells {
                *cell = (*cell).min(1);
            }
        } else if self.is_big_endian {
            swap_bytes(self.number_type, cells);
        }
    }
}

/// Changes the byte order of some numbers.
pub(super) fn swap_bytes(number_type: NumberType, bytes: &mut [u8]) {
    fn reverse<const N: usize>(bytes: &mut [u8]) {
        for number in bytes.as_chunks_mut::<N>().0.iter_mut() {
            number.reverse();
        }
    }
    match number_type.size() {
        2 => reverse::<2>(bytes),
        4 => reverse::<4>(bytes),
        8 => reverse::<8>(bytes),
        _ => {}
    }
}
