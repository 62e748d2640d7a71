//! TC and XDP programs that stand for another vendor's, such as a CNI's. They only count packets.

use aya::{
    Ebpf, EbpfLoader,
    maps::HashMap,
    programs::{SchedClassifier, TcAttachType, Xdp, XdpMode, tc},
};

use crate::Host;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/bystander"));

/// Both programs, loaded on a host. They are detached when this is dropped.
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
        foreign
    }

    pub fn tc(&mut self) -> &mut SchedClassifier {
        self.programs().program_mut("bystander_tc").and_then(|program| program.try_into().ok()).expect("a TC program")
    }

    pub fn xdp(&mut self) -> &mut Xdp {
        self.programs()
            .program_mut("bystander_xdp")
            .and_then(|program| program.try_into().ok())
            .expect("an XDP program")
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
