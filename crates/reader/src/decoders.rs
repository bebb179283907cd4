//! Calls into other libraries' decoders, which turn errors into text and can panic on damaged bytes.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::Problem;

thread_local! {
    static BEHIND_DECODER: Cell<Option<Problem>> = const { Cell::new(None) };
    /// Whether the last panic on this thread began in this crate's source.
    static IS_OUR_PANIC: Cell<bool> = const { Cell::new(false) };
}

/// Notes why a read on a decoder's behalf failed. A failing disk would otherwise pass for a damaged file.
pub(crate) fn behind_decoder(problem: Problem) -> io::Error {
    let error = io::Error::other(problem.to_string());
    BEHIND_DECODER.set(Some(problem));
    error
}

/// Only the panic hook learns where a panic began, so this puts one in front of the program's own.
fn watch_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let our_folder = file!().trim_end_matches("decoders.rs");
        let earlier_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            IS_OUR_PANIC.set(info.location().is_some_and(|place| place.file().starts_with(our_folder)));
            earlier_hook(info);
        }));
    });
}

/// Runs `decode`, and takes a panic in another library for a damaged file. A panic in our own code is a fault of
/// ours whatever the bytes are, so it goes on.
pub(crate) fn catch_panic<T>(decode: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
    watch_panics();
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    let failed_read = BEHIND_DECODER.take();
    let outcome = outcome.unwrap_or_else(|payload| {
        if IS_OUR_PANIC.get() {
            panic::resume_unwind(payload);
        }
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Err(Problem::damaged(text.unwrap_or("it cannot be decoded")))
    });
    failed_read.map_or(outcome, Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_panic_of_another_library_is_a_damaged_file() {
        let theirs = catch_panic(|| Ok(arrow_buffer::Buffer::from([0_u8; 2]).slice(3)));
        assert!(matches!(theirs, Err(Problem::Damaged(_))), "{theirs:?}");
        let ours = || catch_panic(|| catch_panic(|| Ok(Vec::<u8>::new()[0])));
        assert!(panic::catch_unwind(ours).is_err());
    }
}
