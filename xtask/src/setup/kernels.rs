//! The kernels that the tests boot under QEMU. They are unpacked, never installed.

use std::{fs, path::Path};

use anyhow::Context;

use super::apt;
use crate::shell::{self, step};

const SERIES: [&str; 2] = ["6.1", "6.12"];

/// Fetches and unpacks each kernel that is missing.
pub fn ensure() -> anyhow::Result<()> {
    for series in SERIES {
        let directory = shell::tools_dir().join("kernels").join(series);
        if !directory.join("root").exists() {
            fs::create_dir_all(&directory)?;
            unpack(series, &directory).with_context(|| {
                format!(
                    "Linux {series} is missing: put Debian 12's linux-image-{series}.*-cloud-amd64 package (the .deb file) in {}",
                    directory.display()
                )
            })?;
        }
    }
    Ok(())
}

fn unpack(series: &str, directory: &Path) -> anyhow::Result<()> {
    let package_file = || {
        let files = fs::read_dir(directory).ok()?.flatten().map(|entry| entry.path());
        files.into_iter().find(|path| path.extension().is_some_and(|extension| extension == "deb"))
    };
    if package_file().is_none() {
        let names = apt::search(&format!("^linux-image-{}\\.[0-9].*-cloud-amd64$", series.replace('.', "\\.")))?;
        let numbers =
            |name: &String| name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect::<Vec<u32>>();
        let newest = names.into_iter().max_by_key(numbers).context("apt has no such package")?;
        step(&format!("Fetching {newest} with apt, to unpack it in {}", directory.display()));
        apt::download(&newest, directory)?;
    }
    let package = package_file().context("no package was fetched")?;
    let unpacked = directory.join("unpacking");
    shell::run(shell::command("dpkg-deb").arg("--extract").args([&package, &unpacked]))?;
    fs::rename(unpacked, directory.join("root"))?;
    Ok(fs::remove_file(package)?)
}
