//! A web crawler made of tower layers.

pub mod page;
