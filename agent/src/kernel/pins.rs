//! The pin directory.
//!
//! ```text
//! v1/np_*          the maps of layout version 1
//! shared/np_*      the secret and the connections, which every version shares
//! links/tc-2       the links on the interface with index 2
//! links/xdp-2
//! links/filter-2   an empty directory: without TCX, TC has no links, and this marks our filter
//! ```

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use nodepulse_common::layout::VERSION;

use super::hook_id::HookId;

const SHARED: &str = "shared";
const LINKS: &str = "links";
/// How often a lock that another process holds is tried again.
const LOCK_RETRY: Duration = Duration::from_millis(100);

/// A pin directory that this process alone writes to.
pub struct PinDir {
    root: PathBuf,
    /// The kernel ends the lock with the process, however that ends.
    lock: File,
}

/// Fails unless `path`, or the nearest directory above it that exists, is in a BPF file system.
pub fn require_bpffs(path: &Path) -> anyhow::Result<()> {
    let file_system = path.ancestors().find_map(|path| statfs(path).ok());
    ensure!(
        file_system.is_some_and(|stat| stat.filesystem_type() == BPF_FS_MAGIC),
        "{} is not in a BPF file system: run `mount -t bpf bpf /sys/fs/bpf`, mount the host's into the pod, \
         or set --pin-dir",
        path.display()
    );
    Ok(())
}

/// Where a map is pinned: with those that are `shared` between layout versions, or with this version's.
pub(super) fn map_path(root: &Path, name: &str, shared: bool) -> PathBuf {
    let directory = if shared { root.join(SHARED) } else { root.join(version_dir()) };
    directory.join(name)
}

/// The name of the directory for this layout version's maps.
fn version_dir() -> String {
    format!("v{VERSION}")
}

/// The layout version whose maps a directory holds, going by its name.
fn layout_version(directory: &Path) -> Option<u32> {
    directory.file_name()?.to_str()?.strip_prefix('v')?.parse().ok()
}

/// The hooks that have a pin, in no particular order.
pub(super) fn pinned_hooks(root: &Path) -> Vec<HookId> {
    entries(&root.join(LINKS)).filter_map(|path| HookId::from_pin_name(path.file_name()?.to_str()?)).collect()
}

impl PinDir {
    /// Makes the directory and locks it. `None` means that another process holds it.
    pub fn lock(root: &Path) -> anyhow::Result<Option<Self>> {
        require_bpffs(root)?;
        let lock = make_dir(root).and_then(|()| File::open(root));
        let lock = lock.with_context(|| format!("cannot open {}: run as root", root.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { root: root.into(), lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", root.display())),
        }
    }

    /// Waits until no other process holds the directory.
    pub async fn wait_for(root: &Path) -> anyhow::Result<Self> {
        let mut announced = false;
        loop {
            if let Some(pins) = Self::lock(root)? {
                return Ok(pins);
            }
            if !announced {
                announced = true;
                tracing::info!(
                    pin_dir = root.to_string_lossy().as_ref(),
                    "another agent holds the pin directory; waiting for it to leave"
                );
            }
            tokio::time::sleep(LOCK_RETRY).await;
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Makes and locks the directory again, if somebody has removed it. `false` means that another process was first.
    pub(super) fn reclaim(&mut self) -> anyhow::Result<bool> {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        if fs::metadata(&self.root).map(identity).ok() != Some(identity(self.lock.metadata()?)) {
            let Some(again) = Self::lock(&self.root)? else { return Ok(false) };
            *self = again;
        }
        Ok(true)
    }

    /// Makes the directories that maps and links are pinned in.
    pub(super) fn prepare(&self) -> io::Result<()> {
        [version_dir().as_str(), SHARED, LINKS].iter().try_for_each(|name| make_dir(&self.root.join(name)))
    }

    pub(super) fn hook_path(&self, hook: HookId) -> PathBuf {
        self.root.join(LINKS).join(hook.pin_name())
    }

    /// Unpins the maps of the layout versions that `chosen` picks. Programs that use them run on.
    pub(super) fn remove_versions(&self, chosen: impl Fn(u32) -> bool) -> io::Result<()> {
        entries(&self.root)
            .filter(|path| layout_version(path).is_some_and(&chosen))
            .try_for_each(|path| remove_maps(&path))
    }

    /// Unpins every map, and removes the directories that this leaves empty.
    pub(super) fn remove(self) -> io::Result<()> {
        self.remove_versions(|_| true)?;
        remove_maps(&self.root.join(SHARED))?;
        let _ = fs::remove_dir(self.root.join(LINKS));
        let _ = fs::remove_dir(&self.root);
        Ok(())
    }
}

/// Unpins our maps in a directory, and removes it if that leaves it empty. It may have been shared with others by
/// mistake, so only our names are removed.
fn remove_maps(directory: &Path) -> io::Result<()> {
    let is_ours = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"np_"));
    entries(directory).filter(is_ours).try_for_each(fs::remove_file)?;
    let _ = fs::remove_dir(directory);
    Ok(())
}

/// What a directory holds, or nothing if it cannot be read.
fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Makes a directory that only root can enter, since the maps hold the cookie's secret.
fn make_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::hook_id::HookKind;

    /// A pin directory in an ordinary file system, with empty files for pins.
    fn pin_dir(root: &Path, files: &[&str]) -> PinDir {
        for file in files {
            let path = root.join(file);
            make_dir(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        PinDir { root: root.into(), lock: File::open(root).unwrap() }
    }

    #[test]
    fn a_map_is_pinned_under_its_layout_version_unless_it_is_shared() {
        let root = Path::new("/pins");
        assert_eq!(map_path(root, "np_flows", true), Path::new("/pins/shared/np_flows"));
        assert_eq!(map_path(root, "np_lease", false), PathBuf::from(format!("/pins/v{VERSION}/np_lease")));
    }

    #[test]
    fn only_the_chosen_layout_versions_are_unpinned() {
        let root = tempfile::tempdir().unwrap();
        let kept = ["v1/np_lease", "shared/np_flows", "links/tc-2", "vendor/np_lease"];
        pin_dir(root.path(), &kept);
        let pins = pin_dir(root.path(), &["v2/np_lease", "v10/np_lease"]);

        pins.remove_versions(|version| version != 1).unwrap();
        assert!(kept.iter().all(|file| root.path().join(file).exists()));
        assert!(!root.path().join("v2").exists() && !root.path().join("v10").exists());
    }

    #[test]
    fn removal_spares_the_pins_of_others() {
        let root = tempfile::tempdir().unwrap();
        pin_dir(root.path(), &["v1/np_lease", "v1/theirs", "shared/np_flows"]).remove().unwrap();
        assert_eq!(entries(root.path()).collect::<Vec<_>>(), [root.path().join("v1")]);
        assert_eq!(entries(&root.path().join("v1")).collect::<Vec<_>>(), [root.path().join("v1/theirs")]);
    }

    #[test]
    fn hooks_are_found_by_their_pins() {
        let root = tempfile::tempdir().unwrap();
        assert!(pinned_hooks(root.path()).is_empty());

        let pins = pin_dir(root.path(), &["links/xdp-2", "links/theirs-2"]);
        let filter = HookId::new(HookKind::Filter, 3);
        fs::create_dir(pins.hook_path(filter)).unwrap();
        let mut found = pinned_hooks(root.path());
        found.sort();
        assert_eq!(found, [filter, HookId::new(HookKind::Xdp, 2)]);
    }
}
