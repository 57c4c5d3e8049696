//! The pipeline, through its public interface.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod common;
mod feeds;
mod limits;
#[cfg(feature = "files")]
mod media;
#[cfg(feature = "postgres")]
mod postgres;
mod recovery;
#[cfg(feature = "sqlite")]
mod sqlite;
mod stages;
