//! Finding the manifest files, and turning their bytes into text.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use flate2::{
    Compression,
    bufread::{DeflateDecoder, DeflateEncoder},
};

/// The limit on the size of all manifests together.
pub const MAX_BYTES: u64 = 64 << 20;
/// The limit on the directory entries that are looked at, manifests or not.
const MAX_ENTRIES: usize = 20_000;
const MAX_FOLDER_DEPTH: usize = 8;

/// The manifest files at a path, with enough about each to tell that it has changed.
#[derive(Clone, Debug, Default)]
pub struct FileIndex {
    pub is_folder: bool,
    /// That one, and those below it.
    pub folders: Vec<PathBuf>,
    /// How many directory entries they have, manifests or not.
    pub entries: usize,
    files: BTreeMap<PathBuf, FileVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    size: u64,
    ctime_seconds: i64,
    ctime_nanoseconds: i64,
}

/// Other entries than manifests may come and go.
impl PartialEq for FileIndex {
    fn eq(&self, other: &Self) -> bool {
        self.files == other.files
    }
}

impl FileIndex {
    /// Indexes a file, or the YAML and JSON files in a folder and below it.
    pub fn scan(path: &Path) -> anyhow::Result<Self> {
        let metadata = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut index = Self { is_folder: metadata.is_dir(), ..Self::default() };
        if index.is_folder {
            index.add_folder(path, 0)?;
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

    fn add_folder(&mut self, folder: &Path, depth: usize) -> anyhow::Result<()> {
        ensure!(depth <= MAX_FOLDER_DEPTH, "{}: folders are nested over {MAX_FOLDER_DEPTH} deep", folder.display());
        let unreadable = || format!("cannot read {}", folder.display());
        self.folders.push(folder.into());
        for entry in fs::read_dir(folder).with_context(unreadable)? {
            self.entries += 1;
            ensure!(self.entries <= MAX_ENTRIES, "{}: over {MAX_ENTRIES} files", folder.display());
            let entry = entry.with_context(unreadable)?;
            // Hidden files include editors' lock files, and the copies inside a ConfigMap volume.
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let path = entry.path();
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            if path.is_dir() {
                self.add_folder(&path, depth + 1)?;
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

    /// This index, with each file that differs from the `previous` scan as it is in `loaded`.
    pub fn settled(&self, previous: &Self, loaded: &Self) -> Self {
        let version = |path: &PathBuf| {
            let from = if self.files.get(path) == previous.files.get(path) { self } else { loaded };
            Some((path.clone(), *from.files.get(path)?))
        };
        Self { files: self.paths().chain(loaded.paths()).filter_map(version).collect(), ..self.clone() }
    }

    /// A file that has lost all of its bytes, as one does at the start of `kubectl get > file`.
    pub fn emptied_since(&self, earlier: &Self) -> Option<&PathBuf> {
        let had_bytes = |path: &&PathBuf| earlier.files.get(*path).is_some_and(|version| version.size > 0);
        self.files.iter().filter(|(_, version)| version.size == 0).map(|(path, _)| path).find(had_bytes)
    }
}

/// The files of a folder as they were read, so that one which keeps changing holds up no other. They are compressed, since
/// they can be larger than all that the agent makes of them.
#[derive(Clone, Default)]
pub struct Texts(HashMap<PathBuf, (FileVersion, Arc<[u8]>)>);

impl Texts {
    /// Gives and keeps a file's text, in the version that `index` has.
    pub fn read(&mut self, path: &Path, index: &FileIndex, earlier: &Self) -> anyhow::Result<String> {
        let version = *index.files.get(path).context("a file that is not in the index")?;
        if let Some(kept @ (_, compressed)) = earlier.0.get(path).filter(|(kept, _)| *kept == version) {
            self.0.insert(path.into(), kept.clone());
            return Ok(io::read_to_string(DeflateDecoder::new(&compressed[..]))?);
        }
        let text = read_text(path, version.size)?;
        if index.is_folder {
            let mut compressed = Vec::new();
            DeflateEncoder::new(text.as_bytes(), Compression::fast()).read_to_end(&mut compressed)?;
            self.0.insert(path.into(), (version, compressed.into()));
        }
        Ok(text)
    }
}

fn read_text(path: &Path, expected_size: u64) -> anyhow::Result<String> {
    let mut bytes = Vec::with_capacity(expected_size as usize + 1);
    let read = fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size as u64 <= MAX_BYTES, "{}: over the limit of 64 MiB", path.display());
    Ok(decode(bytes))
}

/// Decodes UTF-8, or the UTF-16 that PowerShell writes. Bytes of other encodings can only stand in comments and in
/// values that the agent does not read, so they are replaced.
pub fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |to_unit: fn([u8; 2]) -> u16| {
        let (pairs, _odd_byte) = bytes.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(to_unit).collect();
        String::from_utf16_lossy(&units)
    };
    // UTF-16 starts with a byte order mark, or else with a character that has a zero byte.
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
    };
    // Files that were joined have a byte order mark each.
    let tidied = [("\u{feff}", ""), ("\r\n", "\n"), ("\r", "\n")].into_iter();
    tidied.fold(text, |text, (from, to)| if text.contains(from) { text.replace(from, to) } else { text })
}
