//! What a stage answers.

use std::borrow::Cow;

use crate::BoxError;

/// A stage's verdict on an item. A drop is no error.
///
/// A stage that forgets to return its item does not compile:
///
/// ```compile_fail,E0277
/// tower_crawl_pipeline::Pipeline::<u32>::new().stage(|price| {
///     println!("{price}");
/// });
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a stage must return its verdict"]
pub enum Flow<T> {
    /// Pass this on to the next stage.
    Keep(T),
    /// Let no later stage or sink see the item.
    Drop(DropReason),
}

impl<T> Flow<T> {
    /// Drops the item with this message, as the kind `DropItem`.
    pub fn drop(message: impl Into<Cow<'static, str>>) -> Self {
        Self::drop_as("DropItem", message)
    }

    /// Drops the item, counting it under `item_dropped_reasons_count/KIND`.
    pub fn drop_as(kind: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self::Drop(DropReason { kind, message: message.into() })
    }
}

/// Why an item was dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DropReason {
    /// The name under which the drop is counted.
    pub kind: &'static str,
    /// What the log says.
    pub message: Cow<'static, str>,
}

/// What a stage may return: a [`Flow`], or a `Result` of one.
#[diagnostic::on_unimplemented(
    message = "a stage must return `Flow<Item>` or `Result<Flow<Item>, E>`, not `{Self}`",
    note = "end the stage with `Flow::Keep(item)` or `Flow::drop(reason)`"
)]
pub trait IntoFlow {
    /// The item that the next stage receives.
    type Item: Send + 'static;

    /// The verdict, or the error that makes the item a dead letter.
    fn into_flow(self) -> Result<Flow<Self::Item>, BoxError>;
}

impl<T: Send + 'static> IntoFlow for Flow<T> {
    type Item = T;

    #[inline]
    fn into_flow(self) -> Result<Self, BoxError> {
        Ok(self)
    }
}

impl<T: Send + 'static, E: Into<BoxError>> IntoFlow for Result<Flow<T>, E> {
    type Item = T;

    #[inline]
    fn into_flow(self) -> Result<Flow<T>, BoxError> {
        self.map_err(Into::into)
    }
}
