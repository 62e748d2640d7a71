//! Running tests under another kernel. The guest gets this test program, the agent, and the tools that they call.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::{Artefact, Lab, eventually_within, tool};

/// The programs that the guest gets.
const TOOLS: &[&str] = &["ip", "tc", "nsenter", "setpriv", "ethtool", "keepalived", "busybox"];
/// The kernel modules that the guest loads. Each is tried twice, since kernels differ in which needs which. One that a
/// kernel has built in is not found, and not needed.
const MODULES: &[&str] = &[
    "veth",
    "sch_ingress",
    "cls_bpf",
    "inet_diag",
    "tcp_diag",
    "llc",
    "stp",
    "garp",
    "mrp",
    "8021q",
    "tls",
    "bonding",
    "vrf",
    "tunnel4",
    "ip_tunnel",
    "ipip",
    "crc32c_generic",
    "libcrc32c",
    "nf_defrag_ipv4",
    "nf_defrag_ipv6",
    "nf_conntrack",
    "ip_vs",
    "ip_vs_rr",
    "virtio",
    "virtio_ring",
    "virtio_pci_modern_dev",
    "virtio_pci_legacy_dev",
    "virtio_pci",
    "failover",
    "net_failover",
    "virtio_net",
];

/// Boots a kernel series such as `6.1`, runs the tests that `arguments` pick there, and gives their output.
///
/// The guest has two virtio cards, `eth0` and `eth1`, that are wired to each other and to nothing else. A third,
/// `eth2`, has receive offloads as a cloud's cards do, and leads to a tap that is down.
pub fn run_tests(series: &str, arguments: &str) -> String {
    let lab = Lab::new();
    let tools = env::var_os("LAB_TOOLS").expect("LAB_TOOLS is not set: use `cargo xtask test`");
    let kernel = files_below(&Path::new(&tools).join("kernels").join(series).join("root"));
    let named = |start: &str| {
        kernel.iter().find(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start)))
    };
    let image = named("vmlinuz").unwrap_or_else(|| panic!("Linux {series} is missing: run `cargo xtask setup`"));

    let root = lab.folder("guest");
    for folder in ["bin", "lab", "modules", "proc", "sys", "dev", "run", "tmp"] {
        fs::create_dir(root.join(folder)).expect("a folder");
    }
    for name in TOOLS {
        add_program(&root, &tool(name), &format!("bin/{name}"));
    }
    for artefact in [Artefact::Agent, Artefact::NextLayoutAgent, Artefact::Workload] {
        add_program(&root, &artefact.path(), &format!("lab/{}", artefact.file_name()));
    }
    add_program(&root, &env::current_exe().expect("our own path"), "lab/tests");
    symlink("busybox", root.join("bin/sh")).expect("a link");
    for (order, module) in MODULES.iter().enumerate() {
        if let Some(path) = named(&format!("{module}.ko")) {
            let unpacked = Command::new(tool("xz")).args(["--decompress", "--force", "--stdout"]).arg(path).output();
            fs::write(root.join(format!("modules/{order:02}.ko")), unpacked.expect("running xz").stdout)
                .expect("a module");
        }
    }
    let init = format!(
        "#!/bin/sh\nexport PATH=/bin LAB_BINARIES=/lab\n\
         busybox mount -t proc proc /proc; busybox mount -t sysfs sys /sys; busybox mount -t devtmpfs dev /dev\n\
         busybox mount -t cgroup2 cgroup /sys/fs/cgroup\n\
         for module in /modules/* /modules/*; do busybox insmod $module 2> /dev/null; done\n\
         /lab/tests --test-threads 1 --color never --nocapture {arguments}\nbusybox poweroff -f\n"
    );
    fs::write(root.join("init"), init).expect("init");
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755)).expect("making init runnable");
    let archive = lab.file("initramfs", "");
    let mut pack = Command::new("sh");
    pack.arg("-c").arg("find . | cpio --quiet -o -H newc > \"$0\"").arg(&archive).current_dir(&root);
    assert!(pack.status().expect("running cpio").success(), "cpio failed");

    let mut qemu = lab.lb.command(tool("qemu-system-x86_64"));
    qemu.args("-accel tcg -cpu max -m 1536 -nodefaults -display none -serial stdio -no-reboot".split(' '));
    for card in 0..2 {
        qemu.args([
            "-netdev",
            &format!("hubport,id=n{card},hubid=0"),
            "-device",
            &format!("virtio-net-pci,netdev=n{card},romfile="),
        ]);
    }
    qemu.args(
        "-netdev tap,id=n2,ifname=tap0,script=no,vnet_hdr=on -device virtio-net-pci,netdev=n2,romfile=".split(' '),
    );
    qemu.arg("-kernel")
        .arg(image)
        .arg("-initrd")
        .arg(archive)
        .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]);
    let mut guest = lab.lb.spawn("qemu", &mut qemu);
    eventually_within(Duration::from_secs(900), "the guest powers off", true, || guest.exited().is_some());
    guest.log()
}

/// Copies a program without its debug information, and the libraries that it needs.
fn add_program(root: &Path, program: &Path, name: &str) {
    let stripped = Command::new(tool("strip")).arg(program).arg("-o").arg(root.join(name)).status();
    assert!(stripped.expect("running strip").success(), "cannot copy {}", program.display());
    let libraries = Command::new("ldd").arg(program).output().expect("running ldd").stdout;
    for library in String::from_utf8_lossy(&libraries).split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        let copy = root.join(library);
        fs::create_dir_all(copy.parent().expect("a folder")).expect("a folder");
        fs::copy(Path::new("/").join(library), copy).expect("copying a library");
    }
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .flat_map(|entry| {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                files_below(&entry.path())
            } else {
                vec![entry.path()]
            }
        })
        .collect()
}
