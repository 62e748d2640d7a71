//! A network namespace.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

use nix::sched::{CloneFlags, setns, unshare};

use crate::{Process, cgroup::Cgroup, run, tool};

/// The lab's files, in a file system that only the lab sees.
pub(crate) const FILES: &str = "/run";

/// A new path for a file of the lab's.
pub(crate) fn fresh_path(name: &str) -> PathBuf {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    Path::new(FILES).join(format!("{}-{name}", COUNT.fetch_add(1, Ordering::Relaxed)))
}

/// A network namespace, which stands for a machine or a pod.
#[derive(Clone)]
pub struct Host {
    namespace: Arc<File>,
    /// The cgroup that this host's programs run in, if it is a pod.
    pub(crate) cgroup: Option<Arc<Cgroup>>,
}

impl Host {
    pub(crate) fn new() -> Self {
        let host = thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("making a network namespace");
            Self::current()
        });
        let host = host.join().expect("the namespace's thread");
        host.sysctl("ipv6/conf/default/accept_dad", "0");
        host.sh("ip link set lo up");
        host
    }

    /// The host that the calling thread is on.
    pub fn current() -> Self {
        Self {
            namespace: Arc::new(File::open("/proc/thread-self/ns/net").expect("opening our namespace")),
            cgroup: None,
        }
    }

    /// A path that other programs can open the namespace by.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.namespace.as_raw_fd())
    }

    /// Moves this thread to the host for good.
    pub fn enter(&self) {
        setns(&*self.namespace, CloneFlags::CLONE_NEWNET).expect("entering a namespace");
    }

    /// Runs `work` on the host. Sockets that it opens stay there.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct ReturnOnDrop(Host);
        impl Drop for ReturnOnDrop {
            fn drop(&mut self) {
                self.0.enter();
            }
        }
        let _return = ReturnOnDrop(Self::current());
        self.enter();
        work()
    }

    /// A program on this host, which dies with the calling thread.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(tool("nsenter"));
        command.arg(format!("--net={}", self.path())).arg(tool("setpriv")).args(["--pdeathsig", "KILL"]);
        if let Some(cgroup) = &self.cgroup {
            command.arg(tool("sh")).args(["-c", "echo $$ > \"$0\"/cgroup.procs && exec \"$@\""]).arg(cgroup.path());
        }
        command.arg(program);
        command
    }

    /// Runs a command line, whose words hold no spaces, and gives its output.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let mut words = line.split_whitespace();
        run(self.command(tool(words.next().unwrap_or_default())).args(words))
    }

    /// Starts a command line, whose words hold no spaces.
    pub fn start(&self, line: &str) -> Process {
        let mut words = line.split_whitespace();
        let program = words.next().unwrap_or_default();
        self.spawn(program, self.command(tool(program)).args(words))
    }

    /// Starts a command, with its output in a log of this name.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        Process::spawn(command, &fresh_path(&format!("{name}.log")), self.cgroup.clone())
    }

    /// Applies an nftables script.
    #[track_caller]
    pub fn nft(&self, script: &str) {
        let path = fresh_path("rules.nft");
        fs::write(&path, format!("{script}\n")).expect("writing the rules");
        self.sh(&format!("nft -f {}", path.display()));
    }

    /// Sets a value below `/proc/sys/net`.
    pub fn sysctl(&self, name: &str, value: &str) {
        self.run(|| fs::write(format!("/proc/sys/net/{name}"), value))
            .unwrap_or_else(|error| panic!("{name}: {error}"));
    }

    /// A counter from `/proc/net/snmp` or `/proc/net/netstat`, such as `Tcp` and `OutRsts`.
    pub fn counter(&self, group: &str, name: &str) -> u64 {
        let read = |file| fs::read_to_string(format!("/proc/thread-self/net/{file}")).expect("reading counters");
        let text = self.run(|| read("snmp") + &read("netstat"));
        let mut rows =
            text.lines().filter_map(|line| line.strip_prefix(group)?.strip_prefix(':')).map(str::split_whitespace);
        let names = rows.next().expect("names");
        let values = rows.next().expect("values");
        names.zip(values).find(|(own, _)| *own == name).and_then(|(_, value)| value.parse().ok()).expect("the counter")
    }
}
