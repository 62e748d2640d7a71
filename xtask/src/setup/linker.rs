//! `bpf-linker`, built against an LLVM of rustc's own major version, since it reads rustc's bitcode.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use super::apt;
use crate::{
    shell::{self, step},
    toolchain::{self, LINKER_VERSION},
};

/// Installs the linker, unless one that fits is there.
pub fn ensure() -> anyhow::Result<()> {
    let version = toolchain::rustc(&["-vV"]);
    let major = version.split("LLVM version: ").nth(1).and_then(|version| version.split('.').next());
    let major = major.context("rustc does not name its LLVM version")?;

    // A linker that someone else installed is taken as it is. Ours is built again when rustc's LLVM moves on.
    let stamp = shell::tools_dir().join("linker-llvm");
    if toolchain::has_linker() && fs::read_to_string(&stamp).ok().is_none_or(|built_for| built_for == major) {
        return Ok(());
    }

    let prefix = match rustc_llvm() {
        Some(library) => own_prefix(&library, major)?,
        None => {
            let package = format!("llvm-{major}-dev");
            apt::install(&[&package]).with_context(|| format!("LLVM {major} is missing: install {package}"))?;
            format!("/usr/lib/llvm-{major}").into()
        }
    };
    step(&format!("Installing bpf-linker {LINKER_VERSION} with cargo, for LLVM {major} (about a minute)"));
    let mut install = shell::cargo(&["install", "--locked", "--force", "--no-default-features", "--features"]);
    install.arg(format!("llvm-{major}")).arg(format!("bpf-linker@{LINKER_VERSION}")).env("LLVM_PREFIX", prefix);
    shell::run(&mut install)
        .with_context(|| format!("bpf-linker is missing: it needs a version that supports LLVM {major}"))?;
    ensure!(toolchain::has_linker(), "bpf-linker is installed, but cargo's bin directory is not on PATH");
    fs::create_dir_all(shell::tools_dir())?;
    Ok(fs::write(stamp, major)?)
}

/// The LLVM library that rustup ships with rustc.
fn rustc_llvm() -> Option<PathBuf> {
    let is_library =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libLLVM.so."));
    fs::read_dir(toolchain::sysroot().join("lib")).ok()?.flatten().map(|entry| entry.path()).find(is_library)
}

/// A directory laid out as the linker's build expects, with a copy of the library that outlasts toolchain updates.
fn own_prefix(library: &Path, major: &str) -> anyhow::Result<PathBuf> {
    let prefix = shell::tools_dir().join(format!("llvm-{major}"));
    let lib = prefix.join("lib");
    let name = library.file_name().context("the library has no name")?;
    let _ = fs::remove_dir_all(&prefix);
    fs::create_dir_all(&lib)?;
    fs::hard_link(library, lib.join(name)).or_else(|_| fs::copy(library, lib.join(name)).map(drop))?;
    symlink(name, lib.join("libLLVM.so"))?;
    Ok(prefix)
}
