// The README's examples use every protocol feature.
#![cfg_attr(feature = "full", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "full"), doc = "A scripted, recording server for testing any HTTP client.")]

mod endpoint;
mod host;
mod memory;
mod net;
mod record;
mod script;
mod server;
mod service;
mod shared;
mod sites;

#[cfg(feature = "tls")]
pub use self::net::tls::Certificate;
#[cfg(any(feature = "gzip", feature = "brotli", feature = "zstd"))]
pub use self::script::coding::Coding;
#[cfg(feature = "script-file")]
pub use self::script::file::ScriptError;
#[cfg(feature = "httpbin")]
pub use self::sites::httpbin::Httpbin;
pub use self::{
    endpoint::Endpoint,
    host::Host,
    memory::{Connector, MemoryStream},
    record::{request::Request, times::Times},
    script::{
        faults::Faults,
        gate::Gate,
        reply::{Framing, Reply},
        respond::{Respond, Sequence},
        routes::Route,
        when::When,
    },
    server::Server,
    service::MemoryService,
    sites::{
        folder::Folder,
        shop::{Product, Shop},
    },
};

/// Locks a mutex, even if a failed assertion on another thread poisoned it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
