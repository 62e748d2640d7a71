//! A cgroup for a lab node's pods, so that a tap sees none of the machine's own traffic.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
};

const NAME: &str = "nodepulse-lab-";

pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes one below our own.
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let listed = fs::read_to_string("/proc/self/cgroup").expect("our cgroups");
        let own = listed.lines().find_map(|line| line.strip_prefix("0::/")).expect("the lab needs cgroup v2");
        let parent = nodepulse::kernel::cgroup_root(None).expect("the lab needs cgroup v2").join(own);
        sweep(&parent);
        let path = parent.join(format!("{NAME}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&path).expect("making a cgroup");
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// A cgroup is the one thing that a killed lab leaves behind, empty.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).expect("our cgroup").flatten() {
        let name = entry.file_name();
        let maker = name.to_str().and_then(|name| name.strip_prefix(NAME)?.split('-').next());
        if maker.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
