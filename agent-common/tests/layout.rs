//! Pinned maps outlive releases. If this fails, the change needs a new layout version.

use std::mem::offset_of;

use nodepulse_common::{layout::*, outcome::Outcome, slot::Slot};

#[test]
fn layout_version_1_stays_as_it_is() {
    assert_eq!(VERSION, 1);
    let sizes = [
        size_of::<Answer>(),
        size_of::<Destination>(),
        size_of::<Source>(),
        size_of::<Lease>(),
        size_of::<CheckStats>(),
        size_of::<PieceHeader>(),
    ];
    assert_eq!(sizes, [544, 20, 20, 40, 32, 56]);
    assert_eq!([offset_of!(Answer, whole), offset_of!(Answer, memo), offset_of!(Answer, bytes)], [16, 24, 32]);
    assert_eq!(
        [Outcome::Absorbed, Outcome::HandoffVerbose, Outcome::Unhealthy].map(|outcome| outcome as u32),
        [7, 13, 20]
    );
}

#[test]
fn the_records_that_all_versions_share_stay_as_they_are() {
    assert_eq!([size_of::<Secret>(), size_of::<Tuple>(), size_of::<Flow>(), size_of::<Slot>()], [16, 40, 28, 104]);
    assert_eq!([offset_of!(Tuple, port), offset_of!(Flow, stage), offset_of!(Flow, consumed)], [32, 12, 20]);
}
