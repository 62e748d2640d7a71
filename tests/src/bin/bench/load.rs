//! An ordinary socket client, and the CPUs that it runs on.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use nodepulse_lab::client::uninterrupted;

use crate::report::Samples;

/// A run of health checks, one after another.
pub struct Burst {
    pub count: f64,
    pub seconds: f64,
    /// How long each took, in microseconds.
    pub latencies: Samples,
}

impl Burst {
    pub fn rate(&self) -> f64 {
        self.count / self.seconds
    }
}

/// Sends health checks for a while from the calling thread's host, each on a new connection, `pause` apart.
/// Every response must be a 200 that counts two endpoints.
pub fn burst(to: SocketAddr, request: &[u8], length: Duration, pause: Duration) -> Burst {
    let started = Instant::now();
    let mut buffer = [0; 2048];
    let mut burst = Burst { count: 0.0, seconds: 0.0, latencies: Samples::default() };
    while started.elapsed() < length {
        let began = Instant::now();
        let mut len = 0;
        let mut stream = TcpStream::connect(to).expect("connecting");
        stream
            .set_read_timeout(Some(Duration::from_secs(10)))
            .and_then(|()| stream.write_all(request))
            .expect("sending");
        while let read @ 1.. = uninterrupted(|| stream.read(&mut buffer[len..])).expect("reading") {
            len += read;
        }
        drop(stream);
        burst.latencies.add(began.elapsed().as_secs_f64() * 1e6);
        let response = str::from_utf8(&buffer[..len]).expect("text");
        assert!(response.starts_with("HTTP/1.1 200") && response.contains("\"localEndpoints\": 2"), "{response}");
        burst.count += 1.0;
        if !pause.is_zero() {
            std::thread::sleep(pause);
        }
    }
    burst.seconds = started.elapsed().as_secs_f64();
    burst
}

/// Keeps the calling thread on one CPU.
pub fn pin_thread(cpu: usize) {
    pin(Pid::from_raw(0), cpu);
}

/// Keeps every thread of a process on one CPU.
pub fn pin_process(pid: Pid, cpu: usize) {
    for task in fs::read_dir(format!("/proc/{pid}/task")).expect("the threads").flatten() {
        pin(Pid::from_raw(task.file_name().to_string_lossy().parse().expect("a thread's id")), cpu);
    }
}

fn pin(thread: Pid, cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu).and_then(|()| sched_setaffinity(thread, &set)).expect("the benchmark needs two CPUs");
}

/// The seconds that one CPU has been idle, to a hundredth.
pub fn idle_seconds(cpu: usize) -> f64 {
    let stat = fs::read_to_string("/proc/stat").expect("/proc/stat");
    let line = stat.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} "))).expect("the CPU's line");
    line.split(' ').skip(3).take(2).map(|ticks| ticks.parse::<f64>().expect("ticks") / 100.0).sum()
}
