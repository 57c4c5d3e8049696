//! Runs the binary against the test server.
#![allow(clippy::unwrap_used)]

mod commands;
mod common;
mod docs;
mod files;
mod mistakes;
mod run;
mod spider_file;
mod watching;
