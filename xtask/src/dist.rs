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
    step(&format!("Building a static nodepulse for {}", target.names().0));
    let mut cargo = shell::cargo(&["rustc", "--locked", "--release", "--package", "nodepulse", "--bin", "nodepulse"]);
    let mut folder = shell::target_dir();
    if target != Target::HOST {
        setup::cross(target)?;
        cargo.args(["--target", &target.triple(), "--config"]);
        cargo.arg(format!("target.{}.linker={:?}", target.triple(), target.compiler()));
        folder.push(target.triple());
    }
    // For the last step alone, so that the dependencies are those of any other release build.
    shell::run(cargo.args(["--", "-C", "target-feature=+crt-static"]))?;
    Ok(folder.join("release/nodepulse"))
}

/// Fills the folder that is packed, and whose name the tarball and the image share.
fn stage(target: Target) -> anyhow::Result<PathBuf> {
    let (binary, stage) =
        (binary(target)?, shell::target_dir().join(format!("dist/nodepulse-{VERSION}-linux-{}", target.names().0)));
    let _ = fs::remove_dir_all(&stage);
    fs::create_dir_all(stage.join("completions"))?;
    fs::copy(binary, stage.join("nodepulse"))?;
    for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(shell::workspace().join(name), stage.join(name))?;
    }
    Ok(stage)
}

pub fn tarball(target: Target) -> anyhow::Result<PathBuf> {
    let stage = stage(target)?;
    let runnable = if target == Target::HOST { stage.join("nodepulse") } else { binary(Target::HOST)? };
    for (shell, file) in [("bash", "nodepulse.bash"), ("zsh", "_nodepulse"), ("fish", "nodepulse.fish")] {
        let script = shell::output(std::process::Command::new(&runnable).args(["completions", shell]))?;
        fs::write(stage.join("completions").join(file), script)?;
    }
    let (folder, name) = (stage.parent().context("no folder")?, stage.file_name().context("no name")?);
    let tarball = Path::new(name).with_added_extension("tar.gz");
    let mut tar = shell::command("tar");
    tar.current_dir(folder).args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-czf"]);
    shell::run(tar.arg(&tarball).arg(name))?;
    let checksum = shell::output(shell::command("sha256sum").current_dir(folder).arg(&tarball))?;
    fs::write(folder.join(tarball.with_added_extension("sha256")), checksum)?;
    step(&format!("Made {}, and its checksum", folder.join(&tarball).display()));
    Ok(folder.join(tarball))
}

pub fn image(target: Target) -> anyhow::Result<PathBuf> {
    setup::only(&["podman", "runc"])?;
    let (stage, tag) = (stage(target)?, format!("localhost/nodepulse:{VERSION}"));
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
    let made = shell::run(
        podman()
            .args(["build", "--quiet", "--pull=never", "--network=none", "--timestamp=0", "--layers=false"])
            .args(["--platform", &format!("linux/{}", target.names().0), "--file=deploy/Containerfile", "--tag", &tag])
            .arg(&stage),
    )
    .and_then(|()| {
        shell::run(podman().args(["save", "--quiet", "--format=oci-archive", &tag, "--output"]).arg(&archive))
    });
    let _ = podman().args(["rmi", "--all"]).output();
    let _ = fs::remove_dir_all(&store);
    made?;
    step(&format!("Made {}, which holds {tag}", archive.display()));
    Ok(archive)
}
