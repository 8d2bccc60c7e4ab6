//! The binary's allocator: mimalloc, with an error in place of an abort when memory is refused.
//!
//! State spills well before that. This is for what it cannot foresee.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::io::{Cursor, Write};

use mimalloc::MiMalloc;

pub(crate) struct Allocator;

// SAFETY: every call goes to mimalloc unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that mimalloc needs.
        or_exit(unsafe { MiMalloc.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        or_exit(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        or_exit(unsafe { MiMalloc.realloc(block, layout, new_size) }, new_size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[inline]
fn or_exit(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() { exit_out_of_memory(bytes) } else { block }
}

/// It must not allocate.
#[cold]
fn exit_out_of_memory(bytes: usize) -> ! {
    let mut text = Cursor::new([0; 512]);
    _ = write!(text, "error: out of memory: {bytes} more bytes would pass the limit of ");
    _ = match process_limit_bytes() {
        Some(limit) => write!(text, "{} mb on this process; raise it with `ulimit`", limit >> 20),
        None => write!(text, "this machine's memory; add some"),
    };
    _ = writeln!(
        text,
        ", or lower 'floodmark.state.max-memory' so that more state goes to disk. The last checkpoint is still good."
    );
    // SAFETY: the bytes written are within `text`. Ending at once is as safe as the crash that checkpoints survive.
    unsafe {
        libc::write(libc::STDERR_FILENO, text.get_ref().as_ptr().cast(), text.position() as usize);
        libc::_exit(crate::FAILED_RUN.into())
    }
}

fn process_limit_bytes() -> Option<libc::rlim_t> {
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call only writes to `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur
    });
    limits.into_iter().filter(|&limit| limit != libc::RLIM_INFINITY).min()
}
