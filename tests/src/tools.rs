//! Finding and running other programs. The agent's unprivileged tests include this file too.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

/// The path of a program that is on `PATH`, or that `cargo xtask setup` has installed.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain([installed_tools()]);
    let found = directories.map(|directory| directory.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH: `cargo xtask setup` installs it"))
}

/// Where `cargo xtask setup` puts the programs that no package manager installs.
fn installed_tools() -> PathBuf {
    let default = || env::home_dir().unwrap_or_default().join(".local/share");
    env::var_os("XDG_DATA_HOME").map_or_else(default, PathBuf::from).join("nodepulse/bin")
}

/// The root of the project's files.
pub fn checkout() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// Runs a command that must succeed, and gives its output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{command:?} failed: {stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout.into_owned()
}
