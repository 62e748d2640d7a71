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
};

use anyhow::{Context, ensure};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use nodepulse_common::layout::VERSION;

const SHARED: &str = "shared";
const LINKS: &str = "links";

/// A pin directory that this process alone writes to.
pub struct PinDir {
    root: PathBuf,
    /// The kernel ends the lock with the process, however that ends.
    lock: File,
}

/// Fails unless `path`, or the nearest directory above it that exists, is in a BPF file system.
pub fn require_bpffs(path: &Path) -> anyhow::Result<()> {
    ensure!(
        path.ancestors().find_map(|path| statfs(path).ok()).is_some_and(|stat| stat.filesystem_type() == BPF_FS_MAGIC),
        "{} is not in a BPF file system: run `mount -t bpf bpf /sys/fs/bpf`, mount the host's into the pod, \
         or set --pin-dir",
        path.display()
    );
    Ok(())
}

pub(super) fn map_path(root: &Path, name: &str, shared: bool) -> PathBuf {
    root.join(if shared { SHARED.into() } else { format!("v{VERSION}") }).join(name)
}

/// What is pinned in `links`: its kind, and the index of its interface.
pub(super) fn links(root: &Path) -> Vec<(String, u32)> {
    let link = |path: PathBuf| {
        let (kind, index) = path.file_name()?.to_str()?.split_once('-')?;
        Some((matches!(kind, "tc" | "xdp" | "filter").then(|| kind.into())?, index.parse().ok()?))
    };
    entries(&root.join(LINKS)).filter_map(link).collect()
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
            if !std::mem::replace(&mut announced, true) {
                tracing::info!(
                    pin_dir = root.to_string_lossy().as_ref(),
                    "another agent holds the pin directory; waiting for it to leave"
                );
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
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

    pub(super) fn prepare(&self) -> io::Result<()> {
        [format!("v{VERSION}").as_str(), SHARED, LINKS].iter().try_for_each(|name| make_dir(&self.root.join(name)))
    }

    pub(super) fn link_path(&self, kind: &str, index: u32) -> PathBuf {
        self.root.join(LINKS).join(format!("{kind}-{index}"))
    }

    /// Unpins the maps of the layout versions that `chosen` picks. Programs that use them run on.
    pub(super) fn remove_versions(&self, chosen: impl Fn(u32) -> bool) -> io::Result<()> {
        let version = |path: &Path| path.file_name()?.to_str()?.strip_prefix('v')?.parse().ok();
        entries(&self.root).filter(|path| version(path).is_some_and(&chosen)).try_for_each(|path| remove_maps(&path))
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

/// The directory may have been shared with others by mistake, so only our names are removed.
fn remove_maps(directory: &Path) -> io::Result<()> {
    let is_ours = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"np_"));
    entries(directory).filter(is_ours).try_for_each(fs::remove_file)?;
    let _ = fs::remove_dir(directory);
    Ok(())
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The maps hold the cookie's secret, so the directories are root's alone.
fn make_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
