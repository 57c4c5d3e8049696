//! Jobs: the three frontiers, crashes, and many workers.

#![cfg(all(unix, feature = "job-dir", feature = "redis"))]
#![allow(clippy::unwrap_used)]

mod common;
mod directory;
mod frontiers;
#[cfg(feature = "bin")]
mod kills;
mod limits;
mod outage;
mod redis_server;
mod workers;
