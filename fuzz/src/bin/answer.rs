//! The service proxy's answers, and those that an earlier agent left in the map.

#![no_main]

use bytemuck::Zeroable;
use nodepulse::{
    kernel::record,
    model::{Answer, Family, Memo, Offer},
};
use nodepulse_common::layout;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut stored = layout::Answer::zeroed();
    bytemuck::bytes_of_mut(&mut stored).iter_mut().zip(input).for_each(|(slot, byte)| *slot = *byte);
    drop(record::decode(&stored));

    let Some((weight, body)) = input.split_at_checked(4) else { return };
    if let Some(answer) = Answer::parse(200, Some(weight), body) {
        let offer = Offer { port: Family::V4.port(1), answer, ingress: Vec::new(), memo: Memo::zeroed() };
        assert_eq!(record::decode(&record::encode(&offer, 0)), Some(offer.answer));
    }
});
