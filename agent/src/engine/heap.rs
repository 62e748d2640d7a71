//! Giving freed memory back to the kernel.

/// A new list of all objects is built beside the old one. glibc keeps the pages of that, unless it is asked for them.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no library wraps `malloc_trim`"))]
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, and any thread may call it at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
