//! What is shipped: a tarball with one static binary, and an OCI image of it.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::{
    setup::{self, Need},
    shell::{self, step},
    target::Target,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Builds the static binary, and gives its path.
pub fn binary(target: Target) -> anyhow::Result<PathBuf> {
    setup::run(Need::Build)?;
    step(&format!("Building a static nodepulse for {}", target.debian_name()));
    let mut cargo = shell::cargo(&["rustc", "--locked", "--release", "--package", "nodepulse", "--bin", "nodepulse"]);
    let mut folder = shell::target_dir();
    if target != Target::HOST {
        setup::cross(target)?;
        cargo.args(["--target", &target.triple(), "--config"]);
        cargo.arg(format!("target.{}.linker={:?}", target.triple(), target.compiler()));
        folder.push(target.triple());
    }
    // The flag is for the final crate alone, so that the dependencies are those of any other release build.
    shell::run(cargo.args(["--", "-C", "target-feature=+crt-static"]))?;
    Ok(folder.join("release/nodepulse"))
}

/// Fills the folder that is packed, and whose name the tarball and the image share.
fn stage(target: Target) -> anyhow::Result<PathBuf> {
    let binary = binary(target)?;
    let stage = shell::target_dir().join(format!("dist/nodepulse-{VERSION}-linux-{}", target.debian_name()));
    let _ = fs::remove_dir_all(&stage);
    fs::create_dir_all(stage.join("completions"))?;
    fs::copy(binary, stage.join("nodepulse"))?;
    for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(shell::workspace().join(name), stage.join(name))?;
    }
    Ok(stage)
}

/// Makes the tarball and its checksum, and gives the tarball's path.
pub fn tarball(target: Target) -> anyhow::Result<PathBuf> {
    let stage = stage(target)?;
    let runnable = if target == Target::HOST { stage.join("nodepulse") } else { binary(Target::HOST)? };
    for (shell, file) in [("bash", "nodepulse.bash"), ("zsh", "_nodepulse"), ("fish", "nodepulse.fish")] {
        let script = shell::output(std::process::Command::new(&runnable).args(["completions", shell]))?;
        fs::write(stage.join("completions").join(file), script)?;
    }
    let folder = stage.parent().context("no folder")?;
    let name = stage.file_name().context("no name")?;
    let tarball = Path::new(name).with_added_extension("tar.gz");
    let mut tar = shell::command("tar");
    tar.current_dir(folder).args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-czf"]);
    shell::run(tar.arg(&tarball).arg(name))?;
    let checksum = shell::output(shell::command("sha256sum").current_dir(folder).arg(&tarball))?;
    fs::write(folder.join(tarball.with_added_extension("sha256")), checksum)?;
    step(&format!("Made {}, and its checksum", folder.join(&tarball).display()));
    Ok(folder.join(tarball))
}

/// Makes the image as an OCI archive, and gives the archive's path.
pub fn image(target: Target) -> anyhow::Result<PathBuf> {
    setup::only(&["podman", "runc"])?;
    let stage = stage(target)?;
    let tag = format!("localhost/nodepulse:{VERSION}");
    let archive = stage.with_added_extension("oci.tar");
    // A store of its own leaves the user's images alone. Its path must be short.
    let store = env::temp_dir().join(format!("nodepulse-image-{}", std::process::id()));
    let podman = || {
        let mut podman = shell::command("podman");
        podman.arg("--root").arg(store.join("root")).arg("--runroot").arg(store.join("run"));
        podman.args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]);
        podman
    };
    let _ = fs::remove_file(&archive);
    let build_and_save = || {
        let mut build = podman();
        build.args(["build", "--quiet", "--pull=never", "--network=none", "--timestamp=0", "--layers=false"]);
        build.args(["--platform", &format!("linux/{}", target.debian_name())]);
        shell::run(build.args(["--file=deploy/Containerfile", "--tag", &tag]).arg(&stage))?;
        shell::run(podman().args(["save", "--quiet", "--format=oci-archive", &tag, "--output"]).arg(&archive))
    };
    let made = build_and_save();
    let _ = podman().args(["rmi", "--all"]).output();
    let _ = fs::remove_dir_all(&store);
    made?;
    step(&format!("Made {}, which holds {tag}", archive.display()));
    Ok(archive)
}
