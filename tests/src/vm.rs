//! Running tests under another kernel. The guest gets the test program, the agent, and the tools that they call.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use aya::util::KernelVersion;

use crate::{Artefact, Lab, eventually_within, run, tool};

/// The machine's own programs that a guest gets.
const TOOLS: &[&str] = &["ip", "tc", "nsenter", "setpriv", "ethtool", "keepalived", "curl", "busybox"];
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
    "ip_vs_wrr",
    "virtio",
    "virtio_ring",
    "virtio_pci_modern_dev",
    "virtio_pci_legacy_dev",
    "virtio_pci",
    "failover",
    "net_failover",
    "virtio_net",
];

/// A machine that QEMU emulates.
///
/// It has two virtio cards, `eth0` and `eth1`, that are wired to each other and to nothing else. A third, `eth2`, has
/// receive offloads as a cloud's cards do, and leads to a tap that is down.
#[doc(hidden)]
pub struct Guest<'a> {
    /// The kernel's series, such as `6.1`.
    series: &'a str,
    architecture: Architecture,
}

#[derive(Clone, Copy, PartialEq)]
enum Architecture {
    /// The guest gets this test program, the agent's debug builds and the machine's own tools.
    Amd64,
    /// The guest gets the programs among the artefacts, which are built for it, and Debian's tools.
    Arm64,
}

/// Boots a kernel series such as `6.1`, runs the tests that `arguments` pick there, and gives their output.
pub fn run_tests(series: &str, arguments: &str) -> String {
    Guest::amd64(series).run(arguments)
}

/// Whether the running kernel is older than this version. The lab's kernels have no features added.
pub(crate) fn is_kernel_before(major: u8, minor: u8) -> bool {
    KernelVersion::current().expect("the kernel's version") < KernelVersion::new(major, minor, 0)
}

impl<'a> Guest<'a> {
    pub const ARM64: Self = Self { series: "6.1", architecture: Architecture::Arm64 };

    pub fn amd64(series: &'a str) -> Self {
        Self { series, architecture: Architecture::Amd64 }
    }

    /// Runs the tests with these names, checks that each has passed, and gives their output.
    #[track_caller]
    pub fn pass(&self, tests: &[&str]) -> String {
        let output = self.run(&format!("--include-ignored --exact {}", tests.join(" ")));
        // The harness writes its summary in pieces, between which a test's daemon may write to the console.
        for line in [&format!("Linux {}.", self.series), &format!("running {} test", tests.len()), "tests exit with 0"]
        {
            assert!(output.contains(line), "no {line:?} in:\n{output}");
        }
        output
    }

    fn run(&self, arguments: &str) -> String {
        let lab = Lab::new();
        let root = lab.folder("guest");
        match self.architecture {
            Architecture::Amd64 => add_amd64_programs(&root),
            Architecture::Arm64 => add_arm64_programs(&root),
        }
        let image = self.add_modules(&root);
        add_init(&root, arguments);
        let archive = lab.file("initramfs", "");
        run(Command::new("sh")
            .args(["-c", "find . | cpio --quiet -o -H newc > \"$0\""])
            .arg(&archive)
            .current_dir(&root));

        let (program, machine, console) = match self.architecture {
            Architecture::Amd64 => ("qemu-system-x86_64", "-cpu max", "ttyS0"),
            // Emulating the newest CPU's pointer authentication takes most of the time.
            Architecture::Arm64 => ("qemu-system-aarch64", "-machine virt -cpu neoverse-n1", "ttyAMA0"),
        };
        let flags = format!(
            "{machine} -accel tcg -m 1536 -nodefaults -display none -serial stdio -no-reboot \
             -netdev hubport,id=n0,hubid=0 -device virtio-net-pci,netdev=n0,romfile= \
             -netdev hubport,id=n1,hubid=0 -device virtio-net-pci,netdev=n1,romfile= \
             -netdev tap,id=n2,ifname=tap0,script=no,vnet_hdr=on -device virtio-net-pci,netdev=n2,romfile="
        );
        let mut qemu = lab.lb.command(tool(program));
        qemu.args(flags.split(' ')).arg("-kernel").arg(image).arg("-initrd").arg(archive);
        // A kernel that checks its timer at boot panics if QEMU gets no CPU just then.
        qemu.args(["-append", &format!("console={console} quiet panic=-1 mitigations=off no_timer_check")]);
        let mut guest = lab.lb.spawn("qemu", &mut qemu);
        eventually_within(Duration::from_secs(900), "the guest powers off", true, || guest.exited().is_some());
        guest.log()
    }

    /// Unpacks the kernel's modules into the guest's files, and gives the path of the kernel itself.
    fn add_modules(&self, root: &Path) -> PathBuf {
        let name = match self.architecture {
            Architecture::Amd64 => self.series.into(),
            Architecture::Arm64 => format!("{}-arm64", self.series),
        };
        let files = files_below(&tools_folder().join("kernels").join(&name).join("root"));
        let named = |start: &str| {
            files.iter().find(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start)))
        };
        fs::create_dir(root.join("modules")).expect("a folder");
        for (order, module) in MODULES.iter().enumerate() {
            if let Some(path) = named(&format!("{module}.ko")) {
                let unpacked =
                    Command::new(tool("xz")).args(["--decompress", "--force", "--stdout"]).arg(path).output();
                fs::write(root.join(format!("modules/{order:02}.ko")), unpacked.expect("running xz").stdout)
                    .expect("a module");
            }
        }
        named("vmlinuz").unwrap_or_else(|| panic!("Linux {name} is missing: run `cargo xtask setup`")).clone()
    }
}

fn tools_folder() -> PathBuf {
    env::var_os("LAB_TOOLS").expect("LAB_TOOLS is not set: use `cargo xtask test`").into()
}

/// Writes the guest's first program, which runs the tests and powers off.
fn add_init(root: &Path, arguments: &str) {
    for folder in ["proc", "sys", "dev", "etc", "run", "tmp"] {
        fs::create_dir_all(root.join(folder)).expect("a folder");
    }
    // keepalived looks up the user that runs its scripts.
    fs::write(root.join("etc/passwd"), "root:x:0:0::/:/bin/sh\n").expect("the list of users");
    symlink("busybox", root.join("bin/sh")).expect("a link");
    // Before Linux 5.11, the maps of the tests themselves count as locked memory too.
    let init = format!(
        "#!/bin/sh\nexport PATH=/bin:/sbin:/usr/bin:/usr/sbin LAB_BINARIES=/lab\n\
         busybox mount -t proc proc /proc; busybox mount -t sysfs sys /sys; busybox mount -t devtmpfs dev /dev\n\
         busybox mount -t cgroup2 cgroup /sys/fs/cgroup\n\
         for module in /modules/* /modules/*; do busybox insmod $module 2> /dev/null; done\n\
         ulimit -l unlimited; busybox uname -srm\n\
         /lab/tests --test-threads 1 --color never --nocapture {arguments}\necho tests exit with $?\nbusybox poweroff -f\n"
    );
    fs::write(root.join("init"), init).expect("init");
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755)).expect("making init runnable");
}

fn add_amd64_programs(root: &Path) {
    for name in TOOLS {
        add_with_libraries(root, &tool(name), &format!("bin/{name}"));
    }
    for artefact in [Artefact::Agent, Artefact::NextLayoutAgent, Artefact::Workload] {
        add_with_libraries(root, &artefact.path(), &format!("lab/{}", artefact.file_name()));
    }
    add_with_libraries(root, &env::current_exe().expect("our own path"), "lab/tests");
}

fn add_arm64_programs(root: &Path) {
    run(Command::new(tool("cp")).arg("--archive").arg(tools_folder().join("userland-arm64/.")).arg(root));
    fs::remove_dir_all(root.join("usr/share")).expect("removing the manuals");
    for name in [Artefact::Agent.file_name(), Artefact::Workload.file_name(), "tests"] {
        add_stripped("aarch64-linux-gnu-strip", &Artefact::folder().join(name), &root.join("lab").join(name));
    }
}

/// Copies a program of this machine's, and the libraries that it needs.
fn add_with_libraries(root: &Path, program: &Path, name: &str) {
    add_stripped("strip", program, &root.join(name));
    let libraries = Command::new("ldd").arg(program).output().expect("running ldd").stdout;
    for library in String::from_utf8_lossy(&libraries).split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        let copy = root.join(library);
        fs::create_dir_all(copy.parent().expect("a folder")).expect("a folder");
        fs::copy(Path::new("/").join(library), copy).expect("copying a library");
    }
}

/// Copies a program without its debug information.
fn add_stripped(strip: &str, program: &Path, copy: &Path) {
    fs::create_dir_all(copy.parent().expect("a folder")).expect("a folder");
    run(Command::new(tool(strip)).arg(program).arg("-o").arg(copy));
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
