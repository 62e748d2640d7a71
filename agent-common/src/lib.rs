//! What the agent and its kernel programs share: the records in the maps, and every decision about a packet.
//!
//! This code runs under the eBPF verifier, which explains its style: loops have constant bounds, nothing can
//! panic, and functions are inlined so that the verifier sees the bounds that the compiler saw.

#![no_std]
#![forbid(unsafe_code)]

pub mod layout;
pub mod outcome;
#[doc(hidden)]
pub mod prober;
#[doc(hidden)]
pub mod route;
#[doc(hidden)]
pub mod slot;
pub mod wire;

pub mod cookie;
#[doc(hidden)]
pub mod entrance;
pub mod sample;

pub mod respond;
#[doc(hidden)]
pub mod tap;

#[doc(hidden)]
pub mod meter;

mod compat;
