//! The pipeline, through its public interface.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod common;
mod stages;
