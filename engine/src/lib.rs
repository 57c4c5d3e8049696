//! A web crawler made of tower layers.
