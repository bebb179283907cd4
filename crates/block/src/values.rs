//! Numbers of one type in borrowed bytes.

use std::ops::Range;

use crate::number::{Number, NumberType};

/// The bytes that move between memory and the cache together.
pub const CACHE_LINE: usize = 64;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Asks for the lines that hold `count` values from `start` on, which need not be valid.
#[inline(always)]
pub fn prefetch_run<T>(start: *const T, count: usize) {
    for offset in (0..count * size_of::<T>()).step_by(CACHE_LINE) {
        prefetch(start.cast::<u8>().wrapping_add(offset));
    }
}

/// Numbers of one type, little-endian, at any alignment.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    bytes: &'a [u8],
    number_type: NumberType,
}

impl<'a> Values<'a> {
    /// Views `bytes` as numbers. Panics unless they hold a whole number of them.
    pub fn new(bytes: &'a [u8], number_type: NumberType) -> Self {
        assert_eq!(bytes.len() % number_type.size(), 0, "the bytes end inside a number");
        Self { bytes, number_type }
    }

    /// Views a slice.
    pub fn of<N: Number>(numbers: &'a [N]) -> Self {
        // SAFETY: `Number` is sealed to types without padding, and the borrow keeps its lifetime.
        let bytes = unsafe { std::slice::from_raw_parts(numbers.as_ptr().cast(), size_of_val(numbers)) };
        Self { bytes, number_type: N::TYPE }
    }

    /// The stored bytes.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The type of every number.
    pub fn number_type(&self) -> NumberType {
        self.number_type
    }

    /// How many numbers there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() / self.number_type.size()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The numbers at `range`.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let size = self.number_type.size();
        Self { bytes: &self.bytes[range.start * size..range.end * size], ..*self }
    }

    /// Appends the numbers to `to`, each as the nearest float64.
    #[inline(always)]
    pub fn widen_into(&self, to: &mut Vec<f64>) {
        with_number!(self.number_type, N => {
            to.extend(self.bytes.as_chunks::<{ size_of::<N>() }>().0.iter().map(|bytes| N::read(bytes).to_f64()))
        });
    }

    /// The number at `index`, as the nearest float64.
    #[inline]
    pub fn get(&self, index: usize) -> f64 {
        with_number!(self.number_type, N => N::read(&self.bytes[index * size_of::<N>()..]).to_f64())
    }
}
