//! HTML: one tokenizer, and the two ways from its tokens to a [`Tree`].

mod direct;
pub(super) mod entities;
mod repair;
mod search;
mod sink;
pub(super) mod tag;
pub(super) mod tokenizer;

use super::tree::Tree;

/// Builds the tree that a browser with scripting off would build.
pub(super) fn parse(source: &bytestring::ByteString) -> Tree {
    direct::build(source).unwrap_or_else(|| repair::build(source))
}
