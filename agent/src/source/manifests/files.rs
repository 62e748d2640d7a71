//! Finding the manifest files, and turning their bytes into text.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

/// The limit on the size of all manifests together.
pub const MAX_BYTES: u64 = 64 << 20;
/// The limit on the directory entries that are looked at, manifests or not.
const MAX_ENTRIES: usize = 20_000;
const MAX_FOLDER_DEPTH: usize = 8;

/// The manifest files at a path, with enough about each to tell that it has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileIndex {
    pub is_folder: bool,
    files: BTreeMap<PathBuf, FileVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    size: u64,
    ctime_seconds: i64,
    ctime_nanoseconds: i64,
}

impl FileIndex {
    /// Indexes a file, or the YAML and JSON files in a folder and below it.
    pub fn scan(path: &Path) -> anyhow::Result<Self> {
        let metadata = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut index = Self { is_folder: metadata.is_dir(), files: BTreeMap::new() };
        if index.is_folder {
            index.add_folder(path, 0, &mut 0)?;
        } else {
            index.add_file(path.into(), &metadata)?;
        }
        let size: u64 = index.files.values().map(|version| version.size).sum();
        ensure!(size <= MAX_BYTES, "{}: {size} bytes of manifests is over the limit of 64 MiB", path.display());
        Ok(index)
    }

    fn add_file(&mut self, path: PathBuf, metadata: &fs::Metadata) -> anyhow::Result<()> {
        ensure!(
            metadata.is_file(),
            "{} is not a regular file, so it cannot be read again when it changes",
            path.display()
        );
        let version = FileVersion {
            inode: metadata.ino(),
            size: metadata.len(),
            ctime_seconds: metadata.ctime(),
            ctime_nanoseconds: metadata.ctime_nsec(),
        };
        self.files.insert(path, version);
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, depth: usize, entries_seen: &mut usize) -> anyhow::Result<()> {
        ensure!(depth <= MAX_FOLDER_DEPTH, "{}: folders are nested over {MAX_FOLDER_DEPTH} deep", folder.display());
        let unreadable = || format!("cannot read {}", folder.display());
        for entry in fs::read_dir(folder).with_context(unreadable)? {
            *entries_seen += 1;
            ensure!(*entries_seen <= MAX_ENTRIES, "{}: over {MAX_ENTRIES} files", folder.display());
            let entry = entry.with_context(unreadable)?;
            // Hidden files include editors' lock files, and the copies inside a ConfigMap volume.
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let path = entry.path();
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            if path.is_dir() {
                self.add_folder(&path, depth + 1, entries_seen)?;
            } else if ["yaml", "yml", "json"].iter().any(|known| extension == *known) {
                let metadata = fs::metadata(&path).with_context(|| format!("cannot read {}", path.display()))?;
                self.add_file(path, &metadata)?;
            }
        }
        Ok(())
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys()
    }

    /// A file that has lost all of its bytes, as one does at the start of `kubectl get > file`.
    pub fn emptied_since(&self, earlier: &Self) -> Option<&PathBuf> {
        let had_bytes = |path: &&PathBuf| earlier.files.get(*path).is_some_and(|version| version.size > 0);
        self.files.iter().filter(|(_, version)| version.size == 0).map(|(path, _)| path).find(had_bytes)
    }
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size as u64 <= MAX_BYTES, "{}: over the limit of 64 MiB", path.display());
    Ok(decode(&bytes))
}

/// Decodes UTF-8, or the UTF-16 that PowerShell writes. Bytes of other encodings can only stand in comments and in
/// values that the agent does not read, so they are replaced.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |to_unit: fn([u8; 2]) -> u16| {
        let (pairs, _odd_byte) = bytes.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(to_unit).collect();
        String::from_utf16_lossy(&units)
    };
    // UTF-16 starts with a byte order mark, or else with a character that has a zero byte.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Files that were joined have a byte order mark each.
    text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n")
}
