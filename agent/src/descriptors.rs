//! How the process's descriptors are shared out, so that no use of them starves the watches or the admin port.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Takes all that the process is allowed. Standalone, each health port needs one.
pub fn raise_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // The shares below fit the lower limit too.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// For the listeners of all health ports.
pub fn for_listeners() -> usize {
    limit() / 2
}

/// For the connections of one server. There are six servers at most, which leaves an eighth for all else.
pub fn for_server() -> usize {
    limit() / 16
}

fn limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| usize::try_from(soft).unwrap_or(usize::MAX))
}
