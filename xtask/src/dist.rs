//! What is shipped: a tarball with the agent and the kubectl plugin as static binaries, and an OCI image of the agent.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;

use crate::{
    setup::{self, Need},
    shell::{self, step},
    target::Target,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const IMAGE: &str = concat!("localhost/nodepulse:", env!("CARGO_PKG_VERSION"));
pub const AGENT: &str = "nodepulse";
pub const PLUGIN: &str = "kubectl-nodepulse";

/// Builds one of the two programs as a static binary, and gives its path.
pub fn binary(program: &str, target: Target) -> anyhow::Result<PathBuf> {
    setup::run(Need::Build)?;
    step(&format!("Building a static {program} for {}", target.debian_name()));
    let mut cargo = shell::cargo(&["rustc", "--locked", "--release", "--package", program, "--bin", program]);
    let mut folder = shell::target_dir();
    if target != Target::HOST {
        setup::cross(target)?;
        cargo.args(target.cargo_flags());
        folder.push(target.triple());
    }
    // The flag is for the final crate alone, so that the dependencies are those of any other release build.
    shell::run(cargo.args(["--", "-C", "target-feature=+crt-static"]))?;
    Ok(folder.join("release").join(program))
}

/// Fills the folder that is packed, and whose name the tarball and the image share.
fn stage(target: Target) -> anyhow::Result<PathBuf> {
    let binary = binary(AGENT, target)?;
    let stage = shell::target_dir().join(format!("dist/nodepulse-{VERSION}-linux-{}", target.debian_name()));
    let _ = fs::remove_dir_all(&stage);
    fs::create_dir_all(stage.join("completions"))?;
    fs::copy(binary, stage.join(AGENT))?;
    for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(shell::workspace().join(name), stage.join(name))?;
    }
    Ok(stage)
}

/// Makes the tarball, its checksum and a manifest for krew, and gives the tarball's path. `url` is where that will be.
pub fn tarball(target: Target, url: Option<&str>) -> anyhow::Result<PathBuf> {
    let stage = stage(target)?;
    fs::copy(binary(PLUGIN, target)?, stage.join(PLUGIN))?;
    // kubectl completes a plugin's arguments by running a program of this name.
    symlink(PLUGIN, stage.join("kubectl_complete-nodepulse"))?;
    for program in [AGENT, PLUGIN] {
        let runnable = if target == Target::HOST { stage.join(program) } else { binary(program, Target::HOST)? };
        for (shell, file) in
            [("bash", format!("{program}.bash")), ("zsh", format!("_{program}")), ("fish", format!("{program}.fish"))]
        {
            let script = shell::output(Command::new(&runnable).args(["completions", shell]))?;
            fs::write(stage.join("completions").join(file), script)?;
        }
    }
    let folder = stage.parent().context("no folder")?;
    let name = stage.file_name().context("no name")?;
    let tarball = Path::new(name).with_added_extension("tar.gz");
    let mut tar = shell::command("tar");
    tar.current_dir(folder).args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-czf"]);
    shell::run(tar.arg(&tarball).arg(name))?;
    let checksum = shell::output(shell::command("sha256sum").current_dir(folder).arg(&tarball))?;
    fs::write(folder.join(tarball.with_added_extension("sha256")), &checksum)?;
    let uri =
        url.map_or(tarball.display().to_string(), |url| format!("{}/{}", url.trim_end_matches('/'), tarball.display()));
    let manifest = include_str!("../../deploy/krew.yaml")
        .replace("$VERSION", VERSION)
        .replace("$ARCH", target.debian_name())
        .replace("$SHA256", checksum.split(' ').next().unwrap_or_default())
        .replace("$URI", &uri);
    fs::write(stage.with_added_extension("krew.yaml"), manifest)?;
    step(&format!("Made {}, its checksum and its manifest for krew", folder.join(&tarball).display()));
    Ok(folder.join(tarball))
}

/// Makes the image as an OCI archive, and gives the archive's path.
pub fn image(target: Target) -> anyhow::Result<PathBuf> {
    let store = ImageStore::create()?;
    let stage = stage(target)?;
    let archive = stage.with_added_extension("oci.tar");
    let _ = fs::remove_file(&archive);
    store.build(target, &stage, "--tag")?;
    shell::run(store.podman().args(["save", "--quiet", "--format=oci-archive", IMAGE, "--output"]).arg(&archive))?;
    step(&format!("Made {}, which holds {IMAGE}", archive.display()));
    Ok(archive)
}

/// Makes one image for amd64 and arm64 as an OCI archive, and gives the archive's path.
pub fn multi_architecture_image() -> anyhow::Result<PathBuf> {
    let store = ImageStore::create()?;
    for target in [Target::Amd64, Target::Arm64] {
        store.build(target, &stage(target)?, "--manifest")?;
    }
    let archive = shell::target_dir().join(format!("dist/nodepulse-{VERSION}-linux.oci.tar"));
    let _ = fs::remove_file(&archive);
    let destination = format!("oci-archive:{}:{IMAGE}", archive.display());
    shell::run(store.podman().args(["manifest", "push", "--quiet", "--all", IMAGE, &destination]))?;
    step(&format!("Made {}, which holds {IMAGE} for amd64 and arm64", archive.display()));
    Ok(archive)
}

/// A store of podman's that leaves the user's images alone. It is removed when this is dropped.
struct ImageStore {
    folder: PathBuf,
}

impl ImageStore {
    fn create() -> anyhow::Result<Self> {
        setup::only(&["podman", "runc"])?;
        // Its path must be short.
        Ok(Self { folder: env::temp_dir().join(format!("nodepulse-image-{}", std::process::id())) })
    }

    fn podman(&self) -> Command {
        let mut podman = shell::command("podman");
        podman.arg("--root").arg(self.folder.join("root")).arg("--runroot").arg(self.folder.join("run"));
        podman.args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]);
        podman
    }

    /// Builds the image of a staged folder. `naming` is `--tag`, or `--manifest` to add it to a list of that name.
    fn build(&self, target: Target, stage: &Path, naming: &str) -> anyhow::Result<()> {
        let mut build = self.podman();
        build.args(["build", "--quiet", "--pull=never", "--network=none", "--timestamp=0", "--layers=false"]);
        build.args(["--platform", &format!("linux/{}", target.debian_name())]);
        shell::run(build.args(["--file=deploy/Containerfile", naming, IMAGE]).arg(stage))
    }
}

impl Drop for ImageStore {
    fn drop(&mut self) {
        // Without root, only podman can remove the files of an image.
        let _ = self.podman().args(["rmi", "--all"]).output();
        let _ = fs::remove_dir_all(&self.folder);
    }
}
