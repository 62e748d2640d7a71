//! The images that the nodes hold. There is no registry to pull from.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use super::REGISTRY;
use crate::{Artefact, Lab, run, tool};

/// The image with `workload` and `busybox`. Without a command it only waits, so it is also every pod's sandbox.
pub(super) const LAB: &str = "localhost/lab:1";
pub(super) const AGENT_PROGRAM: &str = "/usr/bin/nodepulse";

/// Makes the archive of the image [`LAB`].
pub(super) fn lab(lab: &Lab) -> PathBuf {
    let mut programs = vec![("/usr/bin/workload", Artefact::Workload.path()), ("/usr/bin/busybox", tool("busybox"))];
    // A hook that runs a copy of a debug build needs that build's libraries.
    programs.extend(env::var_os("LAB_AGENT").map(|program| (AGENT_PROGRAM, program.into())));
    build(lab, LAB, &programs, &["busybox", "sleep", "86400"])
}

/// The archive of the agent's image: the one that is shipped, or one made of the binary that `LAB_AGENT` names.
pub(super) fn agent(lab: &Lab) -> PathBuf {
    let Some(program) = env::var_os("LAB_AGENT") else { return Artefact::Image.path() };
    let name = format!("{REGISTRY}/nodepulse:{}", env!("CARGO_PKG_VERSION"));
    build(lab, &name, &[(AGENT_PROGRAM, program.into())], &[AGENT_PROGRAM])
}

/// An archive as `docker save` writes it, with one layer: each program at its path, and the libraries that they need.
fn build(lab: &Lab, name: &str, programs: &[(&str, PathBuf)], entrypoint: &[&str]) -> PathBuf {
    let root = lab.folder("root");
    let parts = lab.folder("parts");
    let archive = lab.file("image.tar", "");
    let place = |path: &str| {
        let inside = root.join(path.trim_start_matches('/'));
        fs::create_dir_all(inside.parent().expect("a folder")).expect("a folder");
        inside
    };
    for (path, program) in programs {
        run(Command::new(tool("strip")).arg(program).arg("-o").arg(place(path)));
        let libraries = Command::new(tool("ldd")).arg(program).output().expect("running ldd").stdout;
        for library in String::from_utf8_lossy(&libraries).split_whitespace().filter(|word| word.starts_with('/')) {
            fs::copy(library, place(library)).expect("copying a library");
        }
    }
    let pack = |folder: &Path, archive: &Path| {
        let names = fs::read_dir(folder).expect("a folder").flatten().map(|entry| entry.file_name());
        run(Command::new(tool("tar")).current_dir(folder).arg("-cf").arg(archive).args(names));
    };
    pack(&root, &parts.join("layer.tar"));
    let checksum = run(Command::new(tool("sha256sum")).arg(parts.join("layer.tar")));
    let config = json!({
        "os": "linux", "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": { "Entrypoint": entrypoint, "Env": ["PATH=/usr/bin"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", &checksum[..64])] },
    });
    let manifest = json!([{ "Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"] }]);
    for (file, contents) in [("config.json", config), ("manifest.json", manifest)] {
        fs::write(parts.join(file), contents.to_string()).expect("writing a file");
    }
    pack(&parts, &archive);
    archive
}
