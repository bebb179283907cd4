//! The vector operations that packing and the kernels are written in, and the run-time choice of
//! the instructions behind them.
//!
//! The vector types are private to this module. Other code meets them only as the `Isa` parameter
//! of a [`VectorJob`], which [`InstructionSet::run`] starts after the processor has been asked. That is
//! what makes their safe methods sound.

mod dispatch;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use self::dispatch::InstructionSet;
pub(crate) use self::vector::{
    Cell, Isa, MAX_LANES, MAX_TILE_COLUMNS, Multiply, Real, Tile, Vector, VectorJob, WIDE_TILE,
    out_of_registers,
};
