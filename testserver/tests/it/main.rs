//! The server, tested as its users meet it: with real clients, over sockets and in memory.

#![allow(clippy::unwrap_used)]

mod bad_requests;
mod faults;
mod http2;
mod limits;
mod program;
mod proxies;
mod records;
mod routes;
mod script_files;
mod sites;
mod support;
mod tls;
mod virtual_time;
