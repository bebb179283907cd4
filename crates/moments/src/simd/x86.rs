//! AVX2 and AVX-512 vectors.

use std::arch::x86_64::*;

use super::vector::{Isa, Multiply, Strided, Tile, Vector, VectorJob, WIDE_TILE, outer_product};

pub(super) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
}

pub(super) fn has_avx512() -> bool {
    has_avx2()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

#[target_feature(enable = "avx2,fma,bmi1,popcnt")]
pub(super) fn run_avx2(job: impl VectorJob) {
    job.run::<Avx2>();
}

#[target_feature(enable = "bmi1,popcnt,avx512f,avx512bw,avx512dq,avx512vl")]
pub(super) fn run_avx512(job: impl VectorJob) {
    job.run::<Avx512<false>>();
}

#[target_feature(enable = "bmi1,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
pub(super) fn run_avx512_vnni(job: impl VectorJob) {
    job.run::<Avx512<true>>();
}

#[target_feature(enable = "bmi1,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vpopcntdq")]
pub(super) fn run_counting_bits(work: impl FnOnce()) {
    work();
}

struct Avx2;

impl Isa for Avx2 {
    type Single = Single256;
    type Double = Double256;
    type Pairs = Pairs256;
}

struct Avx512<const VNNI: bool>;

impl<const VNNI: bool> Isa for Avx512<VNNI> {
    type Single = Single512;
    type Double = Double512;
    type Pairs = Pairs512<VNNI>;
}

#[derive(Clone, Copy)]
struct Single256(__m256);
#[derive(Clone, Copy)]
struct Double256(__m256d);
#[derive(Clone, Copy)]
struct Pairs256(__m256i);
#[derive(Clone, Copy)]
struct Single512(__m512);
#[derive(Clone, Copy)]
struct Double512(__m512d);
#[derive(Clone, Copy)]
struct Pairs512<const VNNI: bool>(__m512i);

/// Calls intrinsics that touch no memory.
macro_rules! registers {
    ($body:expr) => {
        // SAFETY: these vector types are reached only through the `run_*` functions above, whose
        // callers have detected the instructions.
        unsafe { $body }
    };
}

/// The items of [`Multiply`] that differ between vectors only in an intrinsic's name.
macro_rules! moves {
    ($cell:ty, $lanes:literal, $columns:literal, $splat:ident, $load:ident, $store:ident) => {
        type Cell = $cell;
        const LANES: usize = $lanes;
        const TILE_COLUMNS: usize = $columns;

        #[inline(always)]
        fn splat(cell: $cell) -> Self {
            Self(registers!($splat(cell)))
        }

        #[inline(always)]
        unsafe fn load(from: *const $cell) -> Self {
            // SAFETY: the caller vouches for the memory, and `run_*` for the instruction.
            Self(unsafe { $load(from.cast()) })
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut $cell) {
            // SAFETY: the caller vouches for the memory, and `run_*` for the instruction.
            unsafe { $store(to.cast(), self.0) }
        }
    };
}

/// Methods that are one intrinsic each. x86's minimum and maximum give their second operand for NaN.
macro_rules! lanewise {
    ($($method:ident($($operand:ident),*) = $intrinsic:ident;)*) => {$(
        #[inline(always)]
        fn $method(self, $($operand: Self),*) -> Self {
            Self(registers!($intrinsic(self.0, $($operand.0),*)))
        }
    )*};
}

/// [`Multiply::add_to`] and its scaled form, given the vector as float64 parts and the offset of each.
macro_rules! widen {
    ($wide:ident, |$vector:ident, $gap:pat_param| $parts:expr) => {
        #[inline(always)]
        unsafe fn add_to(self, to: *mut f64, $gap: usize) {
            let $vector = self.0;
            // SAFETY: the caller vouches for the memory, and `run_*` for the instructions.
            unsafe {
                for (part, offset) in $parts {
                    $wide::load(to.add(offset)).add($wide(part)).store(to.add(offset));
                }
            }
        }

        #[inline(always)]
        unsafe fn add_scaled_to(self, to: *mut f64, $gap: usize, units: &[f64], factor: f64) {
            let $vector = self.0;
            // SAFETY: the caller vouches for the memory, and `run_*` for the instructions.
            unsafe {
                for (index, (part, offset)) in $parts.into_iter().enumerate() {
                    let scaled =
                        $wide(part).mul_add($wide::read(&units[index * $wide::LANES..]), $wide::zero());
                    scaled.mul_add($wide::splat(factor), $wide::load(to.add(offset))).store(to.add(offset));
                }
            }
        }
    };
}

/// [`Multiply::add_outer_product`] and its wide form for AVX2. A whole tile needs all 16 registers, and left to itself
/// the compiler spills a sum, even from a tile of two vectors, which costs a third of the speed. So that one step is assembly.
macro_rules! whole_tile {
    ($vector:ty, $cell:ty, $broadcast:literal, $fma:literal) => {
        #[inline(always)]
        unsafe fn add_outer_product<const VECTORS: usize>(tile: &mut Tile<Self, VECTORS>, vectors: Strided<$cell>, cells: Strided<$cell>) {
            #[inline]
            #[target_feature(enable = "avx2,fma")]
            #[rustfmt::skip]
            unsafe fn step<const SPACING: usize>(sums: &mut [$vector; 12], (vectors, stride): Strided<$cell>, cells: *const $cell) {
                // SAFETY: it reads what the caller vouches for, and changes only its operands.
                unsafe {
                    std::arch::asm!(
                        "vmovups {a}, [{vectors}]", "vmovups {b}, [{vectors} + {stride}]", "vmovups {c}, [{vectors} + 2 * {stride}]",
                        concat!($broadcast, " {x}, [{cells}]"),
                        concat!($fma, " {0}, {a}, {x}"), concat!($fma, " {1}, {b}, {x}"), concat!($fma, " {2}, {c}, {x}"),
                        concat!($broadcast, " {x}, [{cells} + {spacing}]"),
                        concat!($fma, " {3}, {a}, {x}"), concat!($fma, " {4}, {b}, {x}"), concat!($fma, " {5}, {c}, {x}"),
                        concat!($broadcast, " {x}, [{cells} + 2 * {spacing}]"),
                        concat!($fma, " {6}, {a}, {x}"), concat!($fma, " {7}, {b}, {x}"), concat!($fma, " {8}, {c}, {x}"),
                        concat!($broadcast, " {x}, [{cells} + 3 * {spacing}]"),
                        concat!($fma, " {9}, {a}, {x}"), concat!($fma, " {10}, {b}, {x}"), concat!($fma, " {11}, {c}, {x}"),
                        inout(ymm_reg) sums[0].0, inout(ymm_reg) sums[1].0, inout(ymm_reg) sums[2].0,
                        inout(ymm_reg) sums[3].0, inout(ymm_reg) sums[4].0, inout(ymm_reg) sums[5].0,
                        inout(ymm_reg) sums[6].0, inout(ymm_reg) sums[7].0, inout(ymm_reg) sums[8].0,
                        inout(ymm_reg) sums[9].0, inout(ymm_reg) sums[10].0, inout(ymm_reg) sums[11].0,
                        a = out(ymm_reg) _, b = out(ymm_reg) _, c = out(ymm_reg) _, x = out(ymm_reg) _,
                        vectors = in(reg) vectors, stride = in(reg) stride * size_of::<$cell>(),
                        cells = in(reg) cells, spacing = const SPACING,
                        options(readonly, nostack, preserves_flags),
                    );
                }
            }
            #[inline]
            #[target_feature(enable = "avx2,fma")]
            #[rustfmt::skip]
            unsafe fn step_of_two(sums: &mut [$vector; 12], (vectors, stride): Strided<$cell>, cells: *const $cell) {
                // SAFETY: as above.
                unsafe {
                    std::arch::asm!(
                        "vmovups {a}, [{vectors}]", "vmovups {b}, [{vectors} + {stride}]",
                        concat!($broadcast, " {x}, [{cells}]"), concat!($broadcast, " {y}, [{cells} + {spacing}]"),
                        concat!($fma, " {0}, {a}, {x}"), concat!($fma, " {1}, {b}, {x}"), concat!($fma, " {2}, {a}, {y}"), concat!($fma, " {3}, {b}, {y}"),
                        concat!($broadcast, " {x}, [{cells} + 2 * {spacing}]"), concat!($broadcast, " {y}, [{cells} + 3 * {spacing}]"),
                        concat!($fma, " {4}, {a}, {x}"), concat!($fma, " {5}, {b}, {x}"), concat!($fma, " {6}, {a}, {y}"), concat!($fma, " {7}, {b}, {y}"),
                        inout(ymm_reg) sums[0].0, inout(ymm_reg) sums[1].0, inout(ymm_reg) sums[2].0, inout(ymm_reg) sums[3].0,
                        inout(ymm_reg) sums[4].0, inout(ymm_reg) sums[5].0, inout(ymm_reg) sums[6].0, inout(ymm_reg) sums[7].0,
                        a = out(ymm_reg) _, b = out(ymm_reg) _, x = out(ymm_reg) _, y = out(ymm_reg) _,
                        vectors = in(reg) vectors, stride = in(reg) stride * size_of::<$cell>(),
                        cells = in(reg) cells, spacing = const size_of::<$cell>(),
                        options(readonly, nostack, preserves_flags),
                    );
                }
            }
            // SAFETY: the caller vouches for the memory, and `run_avx2` for the instructions.
            unsafe {
                match (tile.as_flattened_mut().first_chunk_mut(), cells.1 * size_of::<$cell>()) {
                    (Some(sums), _) if VECTORS == 2 && cells.1 == 1 => step_of_two(sums, vectors, cells.0),
                    (Some(sums), 32) if VECTORS == 3 => step::<32>(sums, vectors, cells.0),
                    (Some(sums), _) if VECTORS == 3 && cells.1 == 1 => step::<{ size_of::<$cell>() }>(sums, vectors, cells.0),
                    _ => outer_product(tile, vectors, cells, Self::TILE_COLUMNS),
                }
            }
        }

        #[inline(always)]
        unsafe fn add_wide_product<const VECTORS: usize>(tile: &mut Tile<Self, VECTORS>, vectors: Strided<$cell>, cells: Strided<$cell>) {
            #[inline]
            #[target_feature(enable = "avx2,fma")]
            #[rustfmt::skip]
            unsafe fn step(sums: &mut [$vector; 12], vectors: *const $cell, (cells, spacing): Strided<$cell>) {
                // SAFETY: it reads what the caller vouches for, and changes only its operands.
                unsafe {
                    std::arch::asm!(
                        "vmovups {a}, [{vectors}]", "vmovups {b}, [{vectors} + 32]",
                        concat!($broadcast, " {x}, [{cells}]"), concat!($broadcast, " {y}, [{cells} + {spacing}]"),
                        concat!($fma, " {0}, {a}, {x}"), concat!($fma, " {1}, {b}, {x}"), concat!($fma, " {2}, {a}, {y}"), concat!($fma, " {3}, {b}, {y}"),
                        concat!($broadcast, " {x}, [{cells} + 2 * {spacing}]"), concat!($broadcast, " {y}, [{cells} + {thrice}]"),
                        concat!($fma, " {4}, {a}, {x}"), concat!($fma, " {5}, {b}, {x}"), concat!($fma, " {6}, {a}, {y}"), concat!($fma, " {7}, {b}, {y}"),
                        concat!($broadcast, " {x}, [{cells} + 4 * {spacing}]"), concat!($broadcast, " {y}, [{cells} + {five_times}]"),
                        concat!($fma, " {8}, {a}, {x}"), concat!($fma, " {9}, {b}, {x}"), concat!($fma, " {10}, {a}, {y}"), concat!($fma, " {11}, {b}, {y}"),
                        inout(ymm_reg) sums[0].0, inout(ymm_reg) sums[1].0, inout(ymm_reg) sums[2].0,
                        inout(ymm_reg) sums[3].0, inout(ymm_reg) sums[4].0, inout(ymm_reg) sums[5].0,
                        inout(ymm_reg) sums[6].0, inout(ymm_reg) sums[7].0, inout(ymm_reg) sums[8].0,
                        inout(ymm_reg) sums[9].0, inout(ymm_reg) sums[10].0, inout(ymm_reg) sums[11].0,
                        a = out(ymm_reg) _, b = out(ymm_reg) _, x = out(ymm_reg) _, y = out(ymm_reg) _,
                        vectors = in(reg) vectors, cells = in(reg) cells, spacing = in(reg) spacing * size_of::<$cell>(),
                        thrice = in(reg) 3 * spacing * size_of::<$cell>(), five_times = in(reg) 5 * spacing * size_of::<$cell>(),
                        options(readonly, nostack, preserves_flags),
                    );
                }
            }
            // SAFETY: the caller vouches for the memory, and `run_avx2` for the instructions.
            unsafe {
                match tile.as_flattened_mut().first_chunk_mut() {
                    Some(sums) if VECTORS == 2 && vectors.1 == Self::LANES => step(sums, vectors.0, cells),
                    _ => outer_product(tile, vectors, cells, WIDE_TILE),
                }
            }
        }
    };
}

impl Multiply for Single256 {
    whole_tile!(Single256, f32, "vbroadcastss", "vfmadd231ps");
    widen!(Double256, |all, _| [
        (_mm256_cvtps_pd(_mm256_castps256_ps128(all)), 0),
        (_mm256_cvtps_pd(_mm256_extractf128_ps::<1>(all)), 4)
    ]);
    moves!(f32, 8, 4, _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps);
    lanewise! { mul_add(factor, sum) = _mm256_fmadd_ps; }
}

impl Vector for Single256 {
    lanewise! { add(other) = _mm256_add_ps; min(bound) = _mm256_min_ps; max(bound) = _mm256_max_ps; }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        registers!({
            let low = _mm256_unpacklo_ps(self.0, other.0);
            let high = _mm256_unpackhi_ps(self.0, other.0);
            (Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high)))
        })
    }
}

impl Multiply for Double256 {
    whole_tile!(Double256, f64, "vbroadcastsd", "vfmadd231pd");
    widen!(Double256, |all, _| [(all, 0)]);
    moves!(f64, 4, 4, _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd);
    lanewise! { mul_add(factor, sum) = _mm256_fmadd_pd; }
}

impl Vector for Double256 {
    lanewise! { add(other) = _mm256_add_pd; min(bound) = _mm256_min_pd; max(bound) = _mm256_max_pd; }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        registers!({
            let low = _mm256_unpacklo_pd(self.0, other.0);
            let high = _mm256_unpackhi_pd(self.0, other.0);
            (Self(_mm256_permute2f128_pd::<0x20>(low, high)), Self(_mm256_permute2f128_pd::<0x31>(low, high)))
        })
    }
}

impl Multiply for Pairs256 {
    widen!(Double256, |all, _| [
        (_mm256_cvtepi32_pd(_mm256_castsi256_si128(all)), 0),
        (_mm256_cvtepi32_pd(_mm256_extracti128_si256::<1>(all)), 4)
    ]);
    moves!(i32, 8, 4, _mm256_set1_epi32, _mm256_loadu_si256, _mm256_storeu_si256);
    // The product needs a register of its own before it is added, and three vectors leave none.
    const TILE_VECTORS: usize = 2;
    // More units can add than multiply.
    const CROSSES_ROWS: bool = true;

    #[inline(always)]
    unsafe fn add_crossed_products<const VECTORS: usize>(
        tile: &mut Tile<Self, VECTORS>,
        (vectors, stride): Strided<i32>,
        cells: *const i32,
    ) {
        // SAFETY: the caller vouches for the memory, and `run_avx2` for the instructions.
        unsafe {
            let mut loaded = [[Self::zero(); 2]; VECTORS];
            for (index, rows) in loaded.iter_mut().enumerate() {
                let first = vectors.add(index * stride);
                *rows = [Self::load(first), Self::load(first.add(Self::LANES))];
            }
            for (column, sums) in tile[..Self::TILE_COLUMNS].iter_mut().enumerate() {
                let upper = Self::splat(*cells.add(column));
                let lower = Self::splat(*cells.add(Self::LANES + column));
                for (sum, [first, second]) in sums.iter_mut().zip(loaded) {
                    let left = Self(_mm256_add_epi16(first.0, lower.0));
                    *sum = left.mul_add(Self(_mm256_add_epi16(second.0, upper.0)), *sum);
                }
            }
        }
    }

    #[inline(always)]
    fn less_excess(self, of_lanes: &[i32], across: i32) -> Self {
        Self(registers!(_mm256_sub_epi32(
            self.0,
            _mm256_add_epi32(Self::read(of_lanes).0, Self::splat(across).0)
        )))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, sum: Self) -> Self {
        Self(registers!(_mm256_add_epi32(_mm256_madd_epi16(self.0, factor.0), sum.0)))
    }
}

impl Multiply for Single512 {
    widen!(Double512, |all, gap| [
        (_mm512_cvtps_pd(_mm512_castps512_ps256(all)), 0),
        (_mm512_cvtps_pd(_mm512_extractf32x8_ps::<1>(all)), gap)
    ]);
    moves!(f32, 16, 8, _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps);
    lanewise! { mul_add(factor, sum) = _mm512_fmadd_ps; }
}

impl Vector for Single512 {
    lanewise! { add(other) = _mm512_add_ps; min(bound) = _mm512_min_ps; max(bound) = _mm512_max_ps; }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        registers!({
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            (
                Self(_mm512_permutex2var_ps(self.0, low, other.0)),
                Self(_mm512_permutex2var_ps(self.0, high, other.0)),
            )
        })
    }
}

impl Multiply for Double512 {
    widen!(Double512, |all, _| [(all, 0)]);
    moves!(f64, 8, 8, _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd);
    lanewise! { mul_add(factor, sum) = _mm512_fmadd_pd; }
}

impl Vector for Double512 {
    lanewise! { add(other) = _mm512_add_pd; min(bound) = _mm512_min_pd; max(bound) = _mm512_max_pd; }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        registers!({
            let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
            let high = _mm512_add_epi64(low, _mm512_set1_epi64(4));
            (
                Self(_mm512_permutex2var_pd(self.0, low, other.0)),
                Self(_mm512_permutex2var_pd(self.0, high, other.0)),
            )
        })
    }
}

/// Adds to `sum` the products of pairs of 16-bit integers. The compiler splits most calls of the intrinsic into a
/// multiplication and an addition, to shorten a chain that the many sums of a tile hide anyway.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn vpdpwssd(mut sum: __m512i, left: __m512i, right: __m512i) -> __m512i {
    // SAFETY: the function's target features have the instruction, which touches only these registers.
    unsafe {
        std::arch::asm!(
            "vpdpwssd {sum}, {left}, {right}",
            sum = inout(zmm_reg) sum,
            left = in(zmm_reg) left,
            right = in(zmm_reg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

impl<const VNNI: bool> Multiply for Pairs512<VNNI> {
    widen!(Double512, |all, gap| [
        (_mm512_cvtepi32_pd(_mm512_castsi512_si256(all)), 0),
        (_mm512_cvtepi32_pd(_mm512_extracti32x8_epi32::<1>(all)), gap)
    ]);
    moves!(i32, 16, 8, _mm512_set1_epi32, _mm512_loadu_si512, _mm512_storeu_si512);

    #[inline(always)]
    fn mul_add(self, factor: Self, sum: Self) -> Self {
        Self(registers!(if VNNI {
            vpdpwssd(sum.0, self.0, factor.0)
        } else {
            _mm512_add_epi32(_mm512_madd_epi16(self.0, factor.0), sum.0)
        }))
    }
}
