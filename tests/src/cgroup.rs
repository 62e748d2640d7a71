//! Cgroups for a lab node, so that a tap sees none of the machine's own traffic.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

const NAME: &str = "nodepulse-lab-";

/// A cgroup that is removed when this is dropped.
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes a cgroup below this process's own, in cgroup v2.
    pub fn new() -> Self {
        let listed = fs::read_to_string("/proc/self/cgroup").expect("our cgroups");
        let own = listed.lines().find_map(|line| line.strip_prefix("0::/")).expect("the lab needs cgroup v2");
        Self::below(&nodepulse::kernel::cgroup_root(None).expect("the lab needs cgroup v2").join(own))
    }

    /// Makes a cgroup below `parent`, which may be of either version.
    pub fn below(parent: &Path) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        sweep(parent);
        let path = parent.join(format!("{NAME}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The ids of the processes in this cgroup and below it.
    pub fn processes(&self) -> Vec<i32> {
        let read = |cgroup: &PathBuf| fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        deepest_first(&self.0).iter().map(read).collect::<String>().lines().flat_map(str::parse).collect()
    }

    /// Waits for processes that have been killed to end, and removes the cgroup.
    pub fn remove_once_empty(&self) {
        let started = Instant::now();
        while !remove(&self.0) && started.elapsed() < Duration::from_secs(60) {
            sleep(Duration::from_millis(20));
        }
    }
}

/// A cgroup and all those below it.
fn deepest_first(cgroup: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| deepest_first(&child.path())).chain([cgroup.into()]).collect()
}

/// Removes a cgroup and those below it, as far as they are empty. Says whether it is gone.
fn remove(root: &Path) -> bool {
    for cgroup in deepest_first(root) {
        // runc freezes a container while it updates it, and in version 1 a frozen process outlasts SIGKILL.
        let _ = fs::write(cgroup.join("freezer.state"), "THAWED");
        let _ = fs::remove_dir(cgroup);
    }
    !root.exists()
}

/// Removes the empty cgroups that killed labs have left behind.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).expect("our cgroup").flatten() {
        let name = entry.file_name();
        let maker = name.to_str().and_then(|name| name.strip_prefix(NAME)?.split('-').next());
        if maker.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            remove(&entry.path());
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.0);
    }
}
