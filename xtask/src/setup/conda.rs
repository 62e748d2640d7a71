//! Packages of conda-forge, each in an environment of its own under the tools' directory.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use crate::shell::{self, step};

/// Installs a package unless it is there, and gives its environment's directory.
pub fn install(package: &str) -> anyhow::Result<PathBuf> {
    let prefix = shell::tools_dir().join("conda").join(package.replace('=', "-"));
    if !prefix.join("installed").exists() {
        step(&format!("Installing {package} with micromamba, into {}", prefix.display()));
        let _ = fs::remove_dir_all(&prefix);
        let mut micromamba = shell::command("micromamba");
        shell::run(
            micromamba.args(["create", "--yes", "--quiet", "-c", "conda-forge", "-p"]).arg(&prefix).arg(package),
        )?;
        fs::write(prefix.join("installed"), "")?;
    }
    Ok(prefix)
}

/// Installs a package, and links one of its programs into the tools' `bin`.
pub fn install_program(package: &str, program: &str) -> anyhow::Result<()> {
    let prefix = install(package)?;
    let bin = shell::tools_dir().join("bin");
    fs::create_dir_all(&bin)?;
    let _ = fs::remove_file(bin.join(program));
    Ok(symlink(prefix.join("bin").join(program), bin.join(program))?)
}
