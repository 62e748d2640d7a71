//! Tests of the built agent, the chart and the manual that need no root, so that a plain `cargo test` runs them.
//!
//! The tests that need root are in the `tests` crate, whose lab shares three files with these.

#[path = "../../../tests/src/manual.rs"]
#[expect(dead_code, reason = "only the lab runs the manual's examples")]
mod manual;
#[path = "../../../tests/src/tools.rs"]
mod tools;
#[path = "../../../tests/src/wait.rs"]
#[expect(dead_code, reason = "only the lab checks that a condition lasts")]
mod wait;

mod agent;

mod build_script;
mod chart;
mod command_line;
mod links;
mod reference;
