use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

/// The cgroup that is `given`, or else where cgroup v2 is mounted: alone, or beside the hierarchies of version 1.
pub fn cgroup_root(given: Option<&Path>) -> anyhow::Result<PathBuf> {
    let usual = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let candidates = if given.is_some() { given.as_slice() } else { &usual };
    let is_v2 = |path: &&&Path| statfs(**path).is_ok_and(|stat| stat.filesystem_type() == CGROUP2_SUPER_MAGIC);
    candidates.iter().find(is_v2).map(Into::into).with_context(|| {
        format!(
            "{} is not a cgroup v2 directory, which mirroring needs: mount the host's into the pod, and set --cgroup-root",
            candidates[0].display()
        )
    })
}
