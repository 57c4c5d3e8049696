//! The engine, through its public interface.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod callbacks;
mod common;
mod examples;
mod items;
mod limits;
#[cfg(feature = "spider-file")]
mod manual;
mod rules;
mod safety;
mod schedule;
mod settings;
mod sitemaps;
mod stack;
