//! The system's allocator, with huge pages for very large buffers.
//!
//! Linux often gives those only on request. Without them, a wide fit waits longer for the first touch of its blocks
//! and its basis, and for each jump from one long row to the next.

use std::alloc::{GlobalAlloc, Layout, System};

/// From this size on, glibc gives each allocation a mapping of its own, so the advice ends with it.
const LARGE: usize = 32 << 20;

/// The allocator of the binary and of the Python module.
pub struct Allocator;

#[inline]
fn advised(start: *mut u8, len: usize) -> *mut u8 {
    if len >= LARGE && !start.is_null() {
        ask_for_huge_pages(start, len);
    }
    start
}

#[cfg(target_os = "linux")]
fn ask_for_huge_pages(start: *mut u8, len: usize) {
    // SAFETY: `sysconf` only reads a constant, and this advice changes no byte. It covers the whole mapping, since
    // `realloc` would have to copy one that was split.
    unsafe {
        let lead = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise(start.wrapping_sub(lead).cast(), lead + len, libc::MADV_HUGEPAGE);
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages(_: *mut u8, _: usize) {}

// SAFETY: each call goes to the system's allocator as it is, and its result comes back as it is.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: the caller vouches that this allocator, and so the system's, made it with that layout.
        advised(unsafe { System.realloc(start, layout, len) }, len)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as for `realloc`.
        unsafe { System.dealloc(start, layout) }
    }
}
