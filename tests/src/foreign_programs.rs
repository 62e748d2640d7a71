//! TC and XDP programs that stand for another vendor's, such as a CNI's. They only count packets. Beside them
//! are programs that do nothing at all, for the benchmark.

use std::time::Duration;

use aya::{
    Ebpf, EbpfLoader, TestRun, TestRunOptions,
    maps::HashMap,
    programs::{CgroupSkb, Program, SchedClassifier, TcAttachType, Xdp, XdpMode, tc},
};
use nodepulse_common::outcome::Hook;

use crate::Host;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/bystander"));

/// The programs, loaded on a host. They are detached when this is dropped.
pub struct ForeignPrograms {
    programs: Option<Ebpf>,
    host: Host,
}

impl ForeignPrograms {
    pub fn load(host: &Host) -> Self {
        let programs = EbpfLoader::new().btf(None).load(OBJECT).expect("the foreign maps");
        let mut foreign = Self { programs: Some(programs), host: host.clone() };
        foreign.tc().load().expect("the foreign TC program");
        foreign.xdp().load().expect("the foreign XDP program");
        foreign.program::<SchedClassifier>("empty_tc").load().expect("the empty TC program");
        foreign.program::<Xdp>("empty_xdp").load().expect("the empty XDP program");
        foreign.empty_cgroup().load().expect("the empty cgroup program");
        foreign
    }

    pub fn tc(&mut self) -> &mut SchedClassifier {
        self.program("bystander_tc")
    }

    pub fn xdp(&mut self) -> &mut Xdp {
        self.program("bystander_xdp")
    }

    #[doc(hidden)]
    pub fn empty_cgroup(&mut self) -> &mut CgroupSkb {
        self.program("empty_cgroup")
    }

    /// Runs the empty program of a hook through `BPF_PROG_TEST_RUN`, and gives the mean time of a run.
    #[doc(hidden)]
    pub fn run_empty(&mut self, hook: Hook, options: TestRunOptions) -> Duration {
        let result = match hook {
            Hook::Tc => self.program::<SchedClassifier>("empty_tc").test_run(options),
            Hook::Xdp => self.program::<Xdp>("empty_xdp").test_run(options),
        };
        result.expect("a test run").duration
    }

    /// Attaches the empty program of a hook to `eth0`. Also gives the program's ID.
    #[doc(hidden)]
    pub fn attach_empty(host: &Host, hook: Hook) -> (Self, u32) {
        let mut foreign = Self::load(host);
        let info = host.run(|| match hook {
            Hook::Tc => {
                let program = foreign.program::<SchedClassifier>("empty_tc");
                program.attach("eth0", TcAttachType::Ingress).and_then(|_| program.info())
            }
            Hook::Xdp => {
                let program = foreign.program::<Xdp>("empty_xdp");
                program.attach("eth0", XdpMode::Driver).and_then(|_| program.info())
            }
        });
        (foreign, info.expect("attaching the empty program").id())
    }

    /// Attaches the TC program to `eth0`, in the way that is usual on this kernel.
    pub fn on_tc(host: &Host) -> Self {
        let mut foreign = Self::load(host);
        host.run(|| {
            let _ = tc::qdisc_add_clsact("eth0");
            foreign.tc().attach("eth0", TcAttachType::Ingress).expect("attaching the foreign program");
        });
        foreign
    }

    /// Attaches the XDP program to `eth0`, in native mode.
    pub fn on_xdp(host: &Host) -> Self {
        let mut foreign = Self::load(host);
        host.run(|| foreign.xdp().attach("eth0", XdpMode::Driver)).expect("attaching the foreign program");
        foreign
    }

    /// The number of packets that the programs see while `work` runs.
    pub fn packets_seen_during(&mut self, work: impl FnOnce()) -> u64 {
        let map = self.programs().map_mut("SEEN").expect("the map");
        let mut seen = HashMap::<_, u32, u64>::try_from(map).expect("the map's shape");
        seen.insert(0, 0, 0).expect("starting the count");
        work();
        seen.get(&0, 0).expect("the count")
    }

    fn program<'a, T>(&'a mut self, name: &str) -> &'a mut T
    where
        &'a mut T: TryFrom<&'a mut Program>,
    {
        let program = self.programs().program_mut(name).and_then(|program| program.try_into().ok());
        program.unwrap_or_else(|| panic!("{name} is missing, or of another type"))
    }

    fn programs(&mut self) -> &mut Ebpf {
        self.programs.as_mut().expect("the programs are there until they are dropped")
    }
}

impl Drop for ForeignPrograms {
    /// A filter is detached by its interface's index, which means something on its own host alone.
    fn drop(&mut self) {
        self.host.run(|| drop(self.programs.take()));
    }
}
