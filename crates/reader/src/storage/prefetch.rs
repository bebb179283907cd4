//! Reading ahead on Linux, so that the disk works while the workers compute.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

use memmap2::{Advice, MmapOptions};

const HUGE_PAGE: u64 = 2 << 20;
/// Mapped pages count as resident, so a long range is fetched a little at a time.
const STEP: u64 = 2 * HUGE_PAGE;
const LEAST: u64 = 128 << 10;
/// More than this ahead could leave the cache again before it is read.
const MOST: u64 = 256 << 20;

pub(super) fn fetch(file: &File, wanted: &[Range<u64>]) {
    // One read fetches so little as fast as we could ask for it.
    if wanted.iter().map(|range| range.end - range.start).sum::<u64>() < LEAST {
        return;
    }
    let sampled = [wanted.get(wanted.len() / 3), wanted.last()].into_iter().flatten();
    let mut probes =
        sampled.zip([1, 2]).map(|(range, thirds)| range.start + (range.end - range.start) / 3 * thirds);
    if probes.all(|offset| is_cached(file, offset)) {
        return;
    }
    let most = MOST / wanted.len() as u64;
    for range in wanted {
        let end = range.end.min(range.start + most);
        // Huge pages reach past a short range, which is no waste between many: those are the columns of a
        // row group, whose next rows will be wanted too.
        let is_long = end - range.start >= if wanted.len() >= 16 { LEAST } else { STEP };
        let start = if is_long { range.start / HUGE_PAGE * HUGE_PAGE } else { range.start };
        for piece in (start..end).step_by(STEP as usize).map(|start| start..end.min(start + STEP)) {
            if !is_long || load_as_huge_pages(file, &piece).is_err() {
                advise(file, &piece, libc::POSIX_FADV_WILLNEED);
            }
        }
    }
}

pub(super) fn forget(file: &File, spent: &[Range<u64>]) {
    for range in spent.iter().filter(|range| !range.is_empty()) {
        advise(file, range, libc::POSIX_FADV_DONTNEED);
    }
}

/// Asking for pages that are already in memory would cost a tenth of reading them.
fn is_cached(file: &File, offset: u64) -> bool {
    // SAFETY: the map is never read, so nothing that happens to the file can matter.
    let Ok(page) = (unsafe { MmapOptions::new().offset(offset >> 16 << 16).len(1).map(file) }) else {
        return false;
    };
    let mut resident = 0;
    // SAFETY: the address is the start of a live map, and one page needs one byte of answer.
    unsafe { libc::mincore(page.as_ptr().cast_mut().cast(), 1, &mut resident) == 0 && resident & 1 == 1 }
}

/// Waits for the bytes. Filling the cache in small pages takes a whole core to reach a third of a
/// fast disk's rate; in huge ones it costs next to nothing.
fn load_as_huge_pages(file: &File, range: &Range<u64>) -> std::io::Result<()> {
    // SAFETY: the map is never read, so nothing that happens to the file can matter.
    let map =
        unsafe { MmapOptions::new().offset(range.start).len((range.end - range.start) as usize).map(file)? };
    map.advise(Advice::HugePage)?;
    map.advise(Advice::PopulateRead)
}

fn advise(file: &File, range: &Range<u64>, advice: libc::c_int) {
    // SAFETY: advice touches no memory, and the descriptor is open.
    unsafe {
        libc::posix_fadvise(file.as_raw_fd(), range.start as _, (range.end - range.start) as _, advice)
    };
}
