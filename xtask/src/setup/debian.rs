//! Packages of any Debian suite and architecture. They are unpacked, never installed, and apt keeps their lists apart
//! from the machine's own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};

use super::apt;
use crate::{
    shell::{self, step},
    target::Target,
};

/// One suite for one architecture, at the mirrors that the machine itself uses.
pub struct Suite {
    /// Holds apt's lists and cache, and is removed when this is dropped.
    folder: PathBuf,
    target: Target,
}

impl Suite {
    pub fn open(codename: &str, target: Target) -> anyhow::Result<Self> {
        let mut sources = String::new();
        for (label, suffix) in [("Debian", ""), ("Debian-Security", "-security")] {
            sources.extend(apt::mirror(label)?.map(|mirror| format!("deb {mirror} {codename}{suffix} main\n")));
        }
        ensure!(!sources.is_empty(), "this machine's apt has no mirror of Debian");

        let suite = Self { folder: shell::tools_dir().join(format!("apt-{}", std::process::id())), target };
        for folder in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(suite.folder.join(folder))?;
        }
        fs::write(suite.folder.join("sources.list"), sources)?;
        fs::write(suite.folder.join("status"), "")?;
        step(&format!("Listing the packages of Debian {codename} for {}", target.debian_name()));
        // One unreachable repository fails this, though the other's list is good.
        suite.command("apt-get").args(["update", "-qq"]).status()?;
        Ok(suite)
    }

    /// Of the packages that match a regular expression, the one with the highest numbers in its name.
    pub fn newest(&self, pattern: &str) -> anyhow::Result<String> {
        let found = shell::output(self.command("apt-cache").args(["search", "--names-only", pattern]))?;
        let numbers =
            |name: &&str| name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect::<Vec<u32>>();
        let names = found.lines().filter_map(|line| line.split(' ').next());
        Ok(names.max_by_key(numbers).context("Debian has no such package")?.into())
    }

    /// Fetches a package's file into a folder.
    pub fn download(&self, package: &str, folder: &Path) -> anyhow::Result<()> {
        shell::run(self.command("apt-get").args(["download", package]).current_dir(folder))
    }

    /// Fetches these packages and all that they depend on, and unpacks them as `root`.
    pub fn unpack_with_dependencies(&self, packages: &[&str], root: &Path) -> anyhow::Result<()> {
        let flags = ["install", "--download-only", "--no-install-recommends", "-qq"];
        shell::run(self.command("apt-get").args(flags).args(packages))?;
        unpack(&package_files(&self.folder.join("archives")), root)
    }

    fn command(&self, program: &str) -> Command {
        let (folder, architecture) = (self.folder.display(), self.target.debian_name());
        let options = [
            format!("Dir::Etc::SourceList={folder}/sources.list"),
            "Dir::Etc::SourceParts=-".into(),
            format!("Dir::State::Lists={folder}/lists"),
            format!("Dir::State::Status={folder}/status"),
            format!("Dir::Cache={folder}"),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            "Debug::NoLocking=true".into(),
        ];
        let mut command = shell::command(program);
        command.args(options.iter().flat_map(|option| ["-o", option]));
        command
    }
}

impl Drop for Suite {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// The `.deb` files in a folder.
pub fn package_files(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "deb")).collect()
}

/// Unpacks packages into one folder, which does not exist until all are there.
pub fn unpack(packages: &[PathBuf], root: &Path) -> anyhow::Result<()> {
    ensure!(!packages.is_empty(), "no package was fetched");
    let partial = root.with_extension("partial");
    fs::create_dir_all(&partial)?;
    for package in packages {
        shell::run(shell::command("dpkg-deb").arg("--extract").args([package, &partial]))?;
    }
    Ok(fs::rename(partial, root)?)
}
