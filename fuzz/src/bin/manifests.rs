//! Manifests, annotations and routes, and every decision that is made from them.

#![no_main]

use std::time::Instant;

use nodepulse::{
    kernel::record,
    model::{Input, Network},
    source::manifests,
    state::{Settings, State},
    verdict::{self, mirror, probes},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(changes) = manifests::parse(input, "worker-1") else { return };
    let (mut state, now) =
        (State::new(Settings { probes: true, mirroring: true, ..Settings::default() }), Instant::now());
    state.update([Input::Network(Network::default())], now);
    state.update([Input::Synced(changes)], now);
    drop((probes::jobs(&state), mirror::plan(&state)));
    for key in state.objects.keys() {
        for offer in verdict::decide(&state, &key, None, now).offers() {
            assert_eq!(record::decode(&record::encode(offer, 0)).as_ref(), Some(&offer.answer));
        }
    }
});
