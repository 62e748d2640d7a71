//! The meter on the host, with its maps in ordinary memory. The fuzz target uses this too.

use std::{cell::RefCell, collections::HashMap};

use bytemuck::Zeroable;
use nodepulse_common::{
    layout::{Destination, Secret, Source},
    meter::{self, Conversation, Counts, Host},
};

use crate::tap_memory::{POD_PORT, SocketBuffer};

/// A node with a metered pod. A test sets the public fields.
#[derive(Default)]
pub struct MeterMemory {
    pub now: u64,
    pub is_client_the_node: bool,
    pub counts: RefCell<Counts>,
    conversations: RefCell<HashMap<u32, Conversation>>,
}

impl MeterMemory {
    pub fn ingress(&self, bytes: Vec<u8>) {
        meter::ingress(&SocketBuffer { bytes, next_expected: None }, self);
    }

    pub fn egress(&self, bytes: Vec<u8>) {
        meter::egress(&SocketBuffer { bytes, next_expected: None }, self);
    }
}

impl Host for MeterMemory {
    fn now(&self) -> u64 {
        self.now
    }

    fn secret(&self) -> Secret {
        Secret([1, 2])
    }

    fn may_be_metered(&self, _: u16) -> bool {
        true
    }

    fn is_nodes_own(&self, _: &Source) -> bool {
        self.is_client_the_node
    }

    fn count(&self, pod: &Destination, change: impl FnOnce(&mut Counts)) {
        if pod.port.number == POD_PORT {
            change(&mut self.counts.borrow_mut());
        }
    }

    fn with_slot(&self, slot: u32, work: impl FnOnce(&mut Conversation)) {
        assert!(slot < Conversation::SLOTS);
        work(self.conversations.borrow_mut().entry(slot).or_insert_with(Conversation::zeroed));
    }
}

/// Gives a segment from `tap_memory` other flags.
pub fn with_flags(mut segment: Vec<u8>, flags: u8) -> Vec<u8> {
    segment[33] = flags;
    segment
}
