//! A pipeline from its opening to its close.
//!
//! Each `process` call gathers all that its items give in an [`Output`], and adds that to the
//! ledger under one lock. The writer empties the ledger under the same lock, so whatever it takes
//! holds whole tickets only. That is what makes a checkpoint a consistent cut.

mod boxed;
mod checkpoint;
mod dead_letters;
mod ledger;
mod replay;
mod reporter;
mod running;
mod writer;

pub use boxed::BoxPipeline;
pub use checkpoint::{Checkpoint, Durability, Resume};
pub(crate) use ledger::Output;
pub use reporter::Event;
pub(crate) use reporter::Reporter;
pub use running::{Outcome, Report, Running};
