//! Plain HTTP/1, one request on each connection, with a bound on everything.

pub mod client;
pub mod query;

mod pool;
mod proxy_header;

mod server;

pub use server::{Request, Response, Server, accept, has_parameter, keep_open, parameter, response, text};
