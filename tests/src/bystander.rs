//! Somebody else's TC and XDP programs.

use aya::{
    Ebpf, EbpfLoader,
    maps::HashMap,
    programs::{SchedClassifier, TcAttachType, Xdp, XdpMode, tc},
};

use crate::Host;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/bystander"));

pub struct Bystander {
    programs: Option<Ebpf>,
    host: Host,
}

impl Bystander {
    pub fn load(host: &Host) -> Self {
        let programs = EbpfLoader::new().btf(None).load(OBJECT).expect("the bystander's maps");
        let mut bystander = Self { programs: Some(programs), host: host.clone() };
        bystander.tc().load().expect("the bystander's TC program");
        bystander.xdp().load().expect("the bystander's XDP program");
        bystander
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

    /// Attaches to `eth0` in the way that is usual on this kernel.
    pub fn on_tc(host: &Host) -> Self {
        let mut bystander = Self::load(host);
        host.run(|| {
            let _ = tc::qdisc_add_clsact("eth0");
            bystander.tc().attach("eth0", TcAttachType::Ingress).expect("attaching the bystander");
        });
        bystander
    }

    pub fn on_xdp(host: &Host) -> Self {
        let mut bystander = Self::load(host);
        host.run(|| bystander.xdp().attach("eth0", XdpMode::Driver)).expect("attaching the bystander");
        bystander
    }

    /// The packets that it sees while `work` runs.
    pub fn sees(&mut self, work: impl FnOnce()) -> u64 {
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

impl Drop for Bystander {
    /// A filter is detached by its interface's index, which means something on its own host alone.
    fn drop(&mut self) {
        self.host.run(|| drop(self.programs.take()));
    }
}
