//! Plain HTTP/1, one request to a connection, with a bound on everything.

pub mod client;

mod pool;
mod stream;

mod server;

pub use server::{Request, Response, Server, accept, has_parameter, parameter, response};
