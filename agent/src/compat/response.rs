//! Former names in [`crate::verdict::response`].

use nodepulse_common::layout;

use crate::{
    kernel::record,
    model::{Answer, Offer},
};

#[deprecated(note = "moved to `kernel::record::encode`")]
pub fn render(offer: &Offer, revision: u64) -> layout::Answer {
    record::encode(offer, revision)
}

#[deprecated(note = "moved to `kernel::record::decode`")]
pub fn parse(record: &layout::Answer) -> Option<Answer> {
    record::decode(record)
}
