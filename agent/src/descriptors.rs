//! How the process's file descriptors are shared out, so that no use of them starves the watches or the admin port.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the limit on open files to the hard limit. In standalone mode, each health port needs a descriptor.
pub fn raise_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this fails, the shares are of the lower limit.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// How many descriptors the listeners of all health ports may use together.
pub fn for_listeners() -> usize {
    limit() / 2
}

/// How many descriptors the connections of one HTTP server may use. There are six servers at most, which leaves an
/// eighth of the limit for all else.
pub fn for_server() -> usize {
    limit() / 16
}

fn limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| usize::try_from(soft).unwrap_or(usize::MAX))
}
