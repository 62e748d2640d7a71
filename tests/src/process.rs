//! Programs that the lab starts.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    time::ClockId,
    unistd::Pid,
};

use crate::{cgroup::Cgroup, eventually};

/// A running program, which is killed when this is dropped. A failing test shows the end of its log.
pub struct Process {
    child: Child,
    log: PathBuf,
    /// Held so that the cgroup is removed only after the process has ended.
    _cgroup: Option<Arc<Cgroup>>,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command, log: &Path, cgroup: Option<Arc<Cgroup>>) -> Self {
        let file = fs::File::create(log).expect("creating a log");
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("sharing a log")).stderr(file);
        Self {
            child: command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")),
            log: log.into(),
            _cgroup: cgroup,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("signalling our own child");
    }

    /// Stops the process where it is, as a hang would.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        eventually("the process stops", true, || self.status("State").starts_with('T'));
    }

    /// Waits for a moment at which no thread runs, or waits for a CPU.
    pub fn await_sleep(&self) {
        assert!(self.threads().next().is_some(), "the process has ended");
        // One look can miss a handover, from a thread that it has yet to see to one that it has seen.
        for _ in 0..2 {
            eventually("all threads sleep", true, || self.threads().all(|status| status.contains("State:\tS")));
        }
    }

    /// The `status` file of each thread. A process that has been waited for has none.
    pub(crate) fn threads(&self) -> impl Iterator<Item = String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten().flatten();
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok())
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("waiting for our own child")
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", true, || self.exited().is_some());
        self.child.wait().expect("waiting for our own child")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.output()).into()
    }

    pub(crate) fn output(&self) -> Vec<u8> {
        fs::read(&self.log).unwrap_or_default()
    }

    /// The `fdinfo` of each of the process's descriptors.
    pub fn descriptors(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fdinfo", self.pid())).expect("the process runs").flatten();
        entries.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), true, || self.log().contains(text));
    }

    /// CPU time so far, of all its threads.
    pub fn cpu(&self) -> Duration {
        ClockId::pid_cpu_clock_id(self.pid()).and_then(ClockId::now).expect("reading a CPU clock").into()
    }

    /// Resident memory, in bytes.
    pub fn resident(&self) -> u64 {
        self.status("VmRSS").trim_end_matches(" kB").parse::<u64>().expect("VmRSS") * 1024
    }

    /// A field of `/proc/PID/status`.
    fn status(&self, field: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("the process runs");
        status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().trim().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log
                .lines()
                .map(|line| line.chars().take(300).collect::<String>().replace(char::is_control, " "))
                .collect();
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
