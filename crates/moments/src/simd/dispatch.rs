//! The choice of instructions at run time.

use super::vector::{Isa, VectorJob};

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl InstructionSet {
    /// Plain Rust, which the others are tested against.
    pub const PORTABLE: Self = Self(Kind::Portable);

    /// All that this processor has, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let candidates = [
            (Kind::Portable, true),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx2, super::x86::has_avx2()),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx512, super::x86::has_avx512()),
            #[cfg(target_arch = "x86_64")]
            (Kind::Avx512Vnni, super::x86::has_avx512() && is_x86_feature_detected!("avx512vnni")),
            #[cfg(target_arch = "aarch64")]
            (Kind::Neon, std::arch::is_aarch64_feature_detected!("neon")),
        ];
        candidates.into_iter().filter_map(|(kind, present)| present.then_some(Self(kind)))
    }

    /// The fastest that this processor has.
    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self::PORTABLE)
    }

    /// The usual name.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512Vnni => "AVX-512 VNNI",
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => "NEON",
        }
    }

    /// How many cells of type `C` a vector holds.
    pub(crate) fn lanes<C>(self) -> usize {
        let bytes = match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 | Kind::Avx512Vnni => 64,
            _ => 32,
        };
        bytes / size_of::<C>()
    }

    /// Whether products of 16-bit pairs are faster here than those of float32.
    pub(crate) fn has_fast_pairs(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return matches!(self.0, Kind::Avx2 | Kind::Avx512Vnni);
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    /// Runs plain loops, for the compiler to vectorise with these instructions. The closure and all that it calls must
    /// be `#[inline(always)]`.
    pub(crate) fn vectorised(self, work: impl FnOnce()) {
        struct Plain<F>(F);
        impl<F: FnOnce()> VectorJob for Plain<F> {
            #[inline(always)]
            fn run<I: Isa>(self) {
                self.0()
            }
        }
        self.run(Plain(work));
    }

    /// The same for loops that count bits, which some processors with AVX-512 can do a vector at a time.
    pub(crate) fn counting_bits(self, work: impl FnOnce()) {
        #[cfg(target_arch = "x86_64")]
        if self.0 == Kind::Avx512Vnni && is_x86_feature_detected!("avx512vpopcntdq") {
            // SAFETY: only `available` makes this kind, after detecting the other features.
            return unsafe { super::x86::run_counting_bits(work) };
        }
        self.vectorised(work);
    }

    pub(crate) fn run<J: VectorJob>(self, job: J) {
        match self.0 {
            Kind::Portable => job.run::<super::portable::Portable>(),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: only `available` makes this kind, after detecting the features.
            Kind::Avx2 => unsafe { super::x86::run_avx2(job) },
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 | Kind::Avx512Vnni => {
                if J::MULTIPLIES_PAIRS && self.0 == Kind::Avx512Vnni {
                    // SAFETY: as above.
                    unsafe { super::x86::run_avx512_vnni(job) }
                } else {
                    // SAFETY: as above, and either kind has these features.
                    unsafe { super::x86::run_avx512(job) }
                }
            }
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => job.run::<super::neon::Neon>(),
        }
    }
}
