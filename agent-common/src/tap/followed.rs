//! What the tap remembers of a connection from a sampled request until the response after that request's own.

use bytemuck::{Pod, Zeroable};

use crate::sample::Record;

/// Two connections may share a slot. The earlier one is then forgotten, and the agent gives up on it at its deadline.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Followed {
    /// The hash of the connection's tuple.
    pub(super) connection: u64,
    /// The number of the last sampled request.
    pub(super) request: u32,
    /// Not zero if that request is a `GET` or a `HEAD`, whose body is not waited for.
    pub(super) is_bodiless: u32,
    /// What is being sent of the last sampled exchange that has a response, as in [`Record::sequel`].
    pub(super) sequel: u32,
    /// Where that response starts.
    pub(super) response_seq: u32,
    /// What that response's first segment acknowledged.
    pub(super) response_ack: u32,
    /// What the agent knows the pod to have acknowledged.
    pub(super) reported_ack: u32,
}

impl Followed {
    pub const SLOTS: u32 = 16384;

    #[inline(always)]
    pub(super) fn sends_response(&self) -> bool {
        self.sequel & u32::from(Record::SENDS_RESPONSE) != 0
    }

    #[inline(always)]
    pub(super) fn sends_late(&self) -> bool {
        self.sequel & u32::from(Record::SENDS_LATE) != 0
    }
}
