//! Stages, and the builder that chains them.

mod batch;
mod builder;
mod flow;
mod hooks;
mod ready_made;
mod step;

pub use builder::Pipeline;
pub use flow::{DropReason, Flow, IntoFlow};
pub use hooks::Stage;
pub(crate) use hooks::{Hook, Hooks};
pub(crate) use step::{Link, Linker, Next, Work};
