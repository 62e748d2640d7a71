//! Packages of conda-forge, each in an environment of its own under the tools' directory.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use super::apt;
use crate::shell::{self, has, step};

const RATTLER: &str = "py-rattler==0.30.0";

/// Installs a package unless it is there, and gives its environment's directory.
pub fn install(package: &str) -> anyhow::Result<PathBuf> {
    let prefix = shell::tools_dir().join("conda").join(package.replace('=', "-"));
    if !prefix.join("installed").exists() {
        step(&format!("Installing {package} from conda-forge, into {}", prefix.display()));
        let _ = fs::remove_dir_all(&prefix);
        if has("micromamba") {
            let flags = ["create", "--yes", "--quiet", "-c", "conda-forge", "-p"];
            shell::run(shell::command("micromamba").args(flags).arg(&prefix).arg(package))?;
        } else {
            shell::run(python_with_rattler()?.args(["-c", include_str!("conda_install.py"), package]).arg(&prefix))?;
        }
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

/// Debian has no conda, but it has Python, for which conda's makers publish their library.
fn python_with_rattler() -> anyhow::Result<Command> {
    let folder = shell::tools_dir().join(RATTLER.replace("==", "-"));
    let python = || shell::command(&folder.join("bin/python").to_string_lossy());
    if !folder.join("installed").exists() {
        if !shell::command("/usr/bin/python3")
            .args(["-c", "import ensurepip"])
            .output()
            .is_ok_and(|output| output.status.success())
        {
            apt::install(&["python3-venv", "ca-certificates"])?;
        }
        step(&format!("Installing {RATTLER} with pip, into {}", folder.display()));
        shell::run(shell::command("/usr/bin/python3").args(["-m", "venv", "--clear"]).arg(&folder))?;
        shell::run(python().args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", RATTLER]))?;
        fs::write(folder.join("installed"), "")?;
    }
    Ok(python())
}
