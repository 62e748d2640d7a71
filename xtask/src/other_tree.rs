//! Building another source tree than the checkout: the last release, or what `cargo install` fetches.

use std::{fs, path::PathBuf};

use crate::shell;

/// A new target directory, with a copy of the dependencies that the checkout's debug build has compiled.
///
/// Our own crates are left out: cargo judges them by their files' times, and would take one tree's for another's.
pub fn target_dir() -> anyhow::Result<PathBuf> {
    let target = shell::target_dir().join("other-tree");
    let _ = fs::remove_dir_all(&target);
    for folder in ["debug/.fingerprint", "debug/build", "debug/deps"] {
        let entries = fs::read_dir(shell::target_dir().join(folder))?.collect::<Result<Vec<_>, _>>()?;
        let dependencies = entries.iter().filter(|entry| !entry.file_name().to_string_lossy().contains("nodepulse"));
        fs::create_dir_all(target.join(folder))?;
        shell::run(
            shell::command("cp").arg("--archive").args(dependencies.map(fs::DirEntry::path)).arg(target.join(folder)),
        )?;
    }
    Ok(target)
}
