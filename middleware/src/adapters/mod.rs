//! Other HTTP clients at the bottom of a stack. The crate's manual has an example of each.
//!
//! An adapter gives errors their [`ErrorKind`](crate::ErrorKind) and refuses a key that no layer has read.
//! It cannot see the address that its client dials, so it keeps a public page from leading to a private
//! address only where the URL spells that address out.

#[cfg(any(feature = "reqwest", feature = "ureq"))]
mod exchange;
#[cfg(feature = "hyper-util")]
pub mod hyper_util;
#[cfg(feature = "reqwest")]
pub mod reqwest;
#[cfg(feature = "ureq")]
pub mod ureq;
