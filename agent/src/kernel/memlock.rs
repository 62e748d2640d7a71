//! The limit on locked memory, which kernels before Linux 5.11 count BPF maps against.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

/// Lifts the limit, or without `CAP_SYS_RESOURCE` raises it as far as allowed. Newer kernels do not look at it.
pub(super) fn raise_limit() {
    if setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY).is_err()
        && let Ok((_, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK)
    {
        // If this fails too, so does the first map, with an error that names the limit.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard);
    }
}
