//! Keeps the allocator from holding on to memory.
#![expect(unsafe_code, reason = "glibc's tuning calls have no safe wrapper")]

/// glibc would give each thread an arena, and keep ever larger blocks once one had been freed.
pub fn be_frugal() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these take no pointers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        // Or each sweep would hand back its working space, and the next fault it in again.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

/// Returns free memory to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this takes no pointers.
    unsafe {
        libc::malloc_trim(0);
    }
}
