//! The kernels that the tests boot under QEMU, and the tools for a guest of another architecture.

use std::{fs, path::Path};

use anyhow::Context;

use super::debian::{self, Suite};
use crate::{
    shell::{self, step},
    target::Target,
};

/// One of Debian's kernels for clouds.
struct Kernel {
    /// Its folder among the kernels, by which the tests name it.
    name: &'static str,
    series: &'static str,
    suite: &'static str,
    target: Target,
}

const AMD64_KERNELS: [Kernel; 3] = [
    Kernel { name: "5.10", series: "5.10", suite: "bullseye", target: Target::Amd64 },
    Kernel { name: "6.1", series: "6.1", suite: "bookworm", target: Target::Amd64 },
    Kernel { name: "6.12", series: "6.12", suite: "bookworm", target: Target::Amd64 },
];
const ARM64_KERNEL: Kernel = Kernel { name: "6.1-arm64", series: "6.1", suite: "bookworm", target: Target::Arm64 };

/// What the tests call in a guest.
const TOOLS: &[&str] = &["busybox-static", "ethtool", "iproute2", "libgcc-s1", "util-linux"];

/// Fetches and unpacks each kernel for amd64 that is missing. Those guests get the machine's own tools.
pub fn ensure_amd64() -> anyhow::Result<()> {
    AMD64_KERNELS.iter().try_for_each(Kernel::ensure)
}

/// Fetches and unpacks the kernel and the tools for arm64, if they are missing.
pub fn ensure_arm64() -> anyhow::Result<()> {
    ARM64_KERNEL.ensure()?;
    let root = shell::tools_dir().join("userland-arm64");
    if root.exists() {
        return Ok(());
    }
    step(&format!("Fetching {} for arm64 with apt, to unpack them in {}", TOOLS.join(", "), root.display()));
    Suite::open(ARM64_KERNEL.suite, Target::Arm64)?.unpack_with_dependencies(TOOLS, &root)
}

impl Kernel {
    fn ensure(&self) -> anyhow::Result<()> {
        let Self { name, series, suite, target } = self;
        let folder = shell::tools_dir().join("kernels").join(name);
        if folder.join("root").exists() {
            return Ok(());
        }
        fs::create_dir_all(&folder)?;
        self.unpack(&folder).with_context(|| {
            let package = format!("linux-image-{series}.*-cloud-{}", target.debian_name());
            format!("Linux {name} is missing: put Debian {suite}'s {package} (the .deb file) in {}", folder.display())
        })
    }

    fn unpack(&self, folder: &Path) -> anyhow::Result<()> {
        if debian::package_files(folder).is_empty() {
            let suite = Suite::open(self.suite, self.target)?;
            let series = self.series.replace('.', "\\.");
            let newest =
                suite.newest(&format!("^linux-image-{series}\\.[0-9].*-cloud-{}$", self.target.debian_name()))?;
            step(&format!("Fetching {newest} with apt, to unpack it in {}", folder.display()));
            suite.download(&newest, folder)?;
        }
        let packages = debian::package_files(folder);
        debian::unpack(&packages, &folder.join("root"))?;
        Ok(packages.iter().try_for_each(fs::remove_file)?)
    }
}
