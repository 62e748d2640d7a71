//! Finding the cgroup that the tap and the meter attach to.

use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

/// The cgroup v2 directory at the path that is `given`, or else at the usual one. On a host that also mounts
/// cgroup v1, it is the subdirectory `unified`.
pub fn cgroup_root(given: Option<&Path>) -> anyhow::Result<PathBuf> {
    let root = given.unwrap_or(Path::new("/sys/fs/cgroup"));
    let is_v2 = |path: &PathBuf| statfs(path).is_ok_and(|stat| stat.filesystem_type() == CGROUP2_SUPER_MAGIC);
    [root.into(), root.join("unified")].into_iter().find(is_v2).with_context(|| {
        format!(
            "{} is not a cgroup v2 directory, which mirroring and adaptive weights need: mount the host's into the pod, and set --cgroup-root",
            root.display()
        )
    })
}
