//! Mapped windows of a file. Touched pages count as resident, so windows are small and short-lived.

use std::fs::File;
use std::ops::Deref;

use memmap2::{Mmap, MmapOptions};

use crate::error::Problem;

#[derive(Debug)]
pub(crate) enum Window {
    Mapped(Mapped),
    /// Bytes that are in memory anyway.
    Held(bytes::Bytes),
}

#[derive(Debug)]
pub(crate) struct Mapped {
    // Dropped before the map, whose addresses may then be reused.
    #[cfg(unix)]
    watch: watch::Watch,
    map: Mmap,
}

impl Mapped {
    pub fn new(file: &File, offset: u64, len: usize) -> Result<Self, Problem> {
        // SAFETY: another program may change the file under the map. The bytes are only ever read as
        // numbers, or copied before they are checked. The fingerprint check after each partition discards
        // what was made of them, and `watch` survives a file that is cut short.
        let map = unsafe { MmapOptions::new().offset(offset).len(len).map(file)? };
        Ok(Self {
            #[cfg(unix)]
            watch: watch::Watch::new(&map)?,
            map,
        })
    }
}

impl Window {
    /// Checks that every byte that was read came from the file.
    pub fn verify(&self) -> Result<(), Problem> {
        #[cfg(unix)]
        if matches!(self, Self::Mapped(mapped) if mapped.watch.faulted()) {
            return Err(Problem::Io(std::io::Error::from_raw_os_error(libc::EIO)));
        }
        Ok(())
    }

    /// Stops the pages that were read from counting as resident.
    pub fn release(&self) {
        #[cfg(unix)]
        if let Self::Mapped(mapped) = self {
            // SAFETY: the map is read-only, so its pages come back from the file unchanged.
            let _ = unsafe { mapped.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}

impl Deref for Window {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(mapped) => &mapped.map,
            Self::Held(bytes) => bytes,
        }
    }
}

/// Reading a mapped page that the file no longer has raises SIGBUS. The handler here puts zeros in
/// the window's place and notes the fault, so that the read ends in an error and not in a crash.
/// A fault at any other address goes to the handler that was there before.
#[cfg(unix)]
mod watch {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicBool, AtomicUsize};

    use crate::error::Problem;

    #[derive(Debug)]
    struct Slot {
        taken: AtomicBool,
        start: AtomicUsize,
        end: AtomicUsize,
        faulted: AtomicBool,
    }

    static SLOTS: [Slot; 4096] = [const {
        Slot {
            taken: AtomicBool::new(false),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            faulted: AtomicBool::new(false),
        }
    }; _];
    static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

    #[derive(Debug)]
    pub struct Watch(&'static Slot);

    impl Watch {
        pub fn new(bytes: &[u8]) -> Result<Self, Problem> {
            PREVIOUS.get_or_init(install);
            let slot = SLOTS.iter().find(|slot| !slot.taken.swap(true, SeqCst));
            let slot = slot.ok_or_else(|| {
                Problem::TooLarge("too many files are mapped at once; lower [[threads]]".into())
            })?;
            // SAFETY: `sysconf` only reads a constant.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
            slot.faulted.store(false, SeqCst);
            slot.start.store(bytes.as_ptr().addr() / page * page, SeqCst);
            slot.end.store(bytes.as_ptr().addr() + bytes.len(), SeqCst);
            Ok(Self(slot))
        }

        pub fn faulted(&self) -> bool {
            self.0.faulted.load(SeqCst)
        }
    }

    impl Drop for Watch {
        fn drop(&mut self) {
            self.0.end.store(0, SeqCst);
            self.0.taken.store(false, SeqCst);
        }
    }

    fn install() -> libc::sigaction {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that
        // `SA_SIGINFO` calls for.
        unsafe {
            let (mut ours, mut previous): (libc::sigaction, libc::sigaction) =
                (std::mem::zeroed(), std::mem::zeroed());
            ours.sa_sigaction = on_fault as *const () as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &ours, &mut previous);
            previous
        }
    }

    extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel passes a valid `info`.
        let address = unsafe { (*info).si_addr() }.addr();
        for slot in &SLOTS {
            let (end, start) = (slot.end.load(SeqCst), slot.start.load(SeqCst));
            if (start..end).contains(&address) && slot.end.load(SeqCst) == end {
                slot.faulted.store(true, SeqCst);
                let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
                // SAFETY: the range is a live window's own, since the faulting thread is reading it,
                // and `mmap` is a bare system call.
                if unsafe { libc::mmap(start as *mut c_void, end - start, libc::PROT_READ, flags, -1, 0) }
                    != libc::MAP_FAILED
                {
                    return;
                }
            }
        }
        if let Some(previous) = PREVIOUS.get() {
            pass_on(previous, signal, info, context);
        }
    }

    /// Gives a signal that is not ours to the `previous` action. This handler stays installed, since
    /// the program may survive the signal and go on reading.
    fn pass_on(previous: &libc::sigaction, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: `previous` came from `sigaction`, so its flags say which signature its handler has. The
        // kernel passes a valid `info`, and both system calls may be made in a handler.
        unsafe {
            let was_sent = (*info).si_code <= 0;
            match previous.sa_sigaction {
                libc::SIG_IGN if was_sent => {}
                // The default action ends the process, as soon as this handler returns.
                libc::SIG_DFL | libc::SIG_IGN => {
                    libc::signal(signal, libc::SIG_DFL);
                    libc::raise(signal);
                }
                handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                    std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
                }
                handler => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
            }
        }
    }
}
