//! A segment's connection: the draws of its requests, whether it is followed, and whether it is of HTTP/2.

use bytemuck::Zeroable;

use super::{Followed, Host, segment::Segment};
use crate::sample;

pub(super) struct Connection {
    hash: u64,
    /// No less than the threshold of the pod's port.
    highest_threshold: u64,
}

/// A request that is sampled.
#[derive(Clone, Copy)]
pub(super) struct Sampled {
    pub draw: u32,
    pub with_response: bool,
}

impl Connection {
    /// `None` only if the pod's port is not tapped.
    #[inline(always)]
    pub fn of(host: &impl Host, segment: &Segment) -> Option<Self> {
        let highest_threshold = host.highest_threshold(segment.tuple.port.number)?;
        Some(Self { hash: sample::connection_hash(&host.secret(), &segment.tuple), highest_threshold })
    }

    /// `None` unless the request with this number is sampled.
    #[inline(always)]
    pub fn sampled(&self, host: &impl Host, segment: &Segment, request: u32) -> Option<Sampled> {
        let draw = sample::draw_on(&host.secret(), self.hash, request);
        if u64::from(draw) >= self.highest_threshold {
            return None;
        }
        let thresholds = host.thresholds(&segment.pod())?;
        let with_response = u64::from(draw) < thresholds.response;
        (u64::from(draw) < thresholds.request).then_some(Sampled { draw, with_response })
    }

    #[inline(always)]
    pub fn followed(&self, host: &impl Host) -> Option<Followed> {
        host.followed(self.slot()).filter(|followed| followed.connection == self.hash)
    }

    #[inline(always)]
    pub fn follow(&self, host: &impl Host, followed: Followed) {
        host.store_followed(self.slot(), Followed { connection: self.hash, ..followed });
    }

    /// Only for a connection that is followed, since the slot may be another's.
    #[inline(always)]
    pub fn forget(&self, host: &impl Host) {
        host.store_followed(self.slot(), Followed::zeroed());
    }

    /// What the agent knows the pod to have acknowledged. `None` unless the connection is of HTTP/2.
    #[inline(always)]
    pub fn http2_ack(&self, host: &impl Host) -> Option<u32> {
        host.http2_ack(self.hash)
    }

    #[inline(always)]
    pub fn store_http2_ack(&self, host: &impl Host, ack: u32) {
        host.store_http2_ack(self.hash, ack);
    }

    #[inline(always)]
    pub fn forget_http2(&self, host: &impl Host) {
        host.forget_http2(self.hash);
    }

    #[inline(always)]
    fn slot(&self) -> u32 {
        self.hash as u32 % Followed::SLOTS
    }
}
