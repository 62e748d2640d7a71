//! Running other programs, and the places that they work in.

use std::{
    env,
    ffi::OsString,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};

/// Cargo's flags for the crates that have tests. Building them together keeps their dependencies' features the same.
pub const HOST_CRATES: [&str; 4] = ["--locked", "--workspace", "--exclude=nodepulse-ebpf", "--exclude=nodepulse-fuzz"];

pub fn workspace() -> PathBuf {
    let manifest_dir = env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&manifest_dir).parent().map(Into::into).unwrap_or_default()
}

pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Where tools go that no package manager installs. Every checkout shares it.
pub fn tools_dir() -> PathBuf {
    let default = || env::home_dir().unwrap_or_default().join(".local/share");
    env::var_os("XDG_DATA_HOME").map_or_else(default, PathBuf::from).join("nodepulse")
}

/// `PATH`, with the administrator's directories and our own tools after it.
pub fn path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin:");
    path.push(tools_dir().join("bin"));
    path
}

/// Whether a program is on [`path`].
pub fn has(program: &str) -> bool {
    env::split_paths(&path()).any(|directory| directory.join(program).is_file())
}

pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// Tells the user what happens next.
pub fn step(text: &str) {
    eprintln!("==> {text}");
}

/// A program to be run in the workspace, with [`path`].
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace()).env("PATH", path());
    command
}

pub fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = command(&env::var("CARGO").unwrap_or_else(|_| "cargo".into()));
    // What cargo set for xtask itself would make build scripts that watch these variables run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo.args(arguments);
    cargo
}

/// The words that run what follows them as root, with these variables set.
pub fn as_root(variables: &[(&str, OsString)]) -> anyhow::Result<Vec<String>> {
    ensure!(is_root() || has("sudo"), "this step needs root, and there is no sudo");
    let sudo = (!is_root()).then(|| "sudo".into());
    let variables = variables.iter().map(|(name, value)| format!("{name}={}", value.display()));
    Ok(sudo.into_iter().chain(["env".into(), format!("PATH={}", path().display())]).chain(variables).collect())
}

/// A command that runs its arguments as root.
pub fn root_command(variables: &[(&str, OsString)]) -> anyhow::Result<Command> {
    let words = as_root(variables)?;
    let mut command = command(&words[0]);
    command.args(&words[1..]);
    Ok(command)
}

/// Runs a command that must succeed.
pub fn run(command: &mut Command) -> anyhow::Result<()> {
    let status = command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(status.success(), "`{}` failed: {status}", describe(command));
    Ok(())
}

/// Runs a command that must succeed, and gives what it printed.
pub fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "`{}` failed: {}", describe(command), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// A command line for an error message, less the long `PATH`.
fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy());
    words.filter(|word| !word.contains("PATH=")).collect::<Vec<_>>().join(" ")
}
