//! Noting new connections to the entrances that the agent watches. The packets are only read.

#![expect(unsafe_code, reason = "map values are reached through raw pointers")]

use nodepulse_common::{
    entrance::{ANY_ADDRESS, opened},
    layout::{Destination, Port},
    wire::Frame,
};

use crate::{
    maps::{ENTRANCES, WATCH_UNTIL},
    recent::read_clock,
};

#[inline(always)]
pub fn are_watched() -> bool {
    WATCH_UNTIL.get(0).is_some_and(|until| *until != 0)
}

/// Notes the time if the frame opens a connection to a watched entrance. Ends a watch that no agent has renewed.
#[inline(never)]
pub fn note_connection(frame: &impl Frame, port: Port) {
    let (Some(destination), Some(until)) = (opened(frame, port), WATCH_UNTIL.get_ptr_mut(0)) else { return };
    let now = read_clock();
    // SAFETY: the pointers are to map values, and an aligned word is read and written whole.
    unsafe {
        if *until < now {
            *until = 0;
            return;
        }
        for address in [destination.address, ANY_ADDRESS] {
            if let Some(last_at) = ENTRANCES.get_ptr_mut(Destination { address, port }) {
                *last_at = now;
            }
        }
    }
}
