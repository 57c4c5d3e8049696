//! XPath 1.0 over a [`Tree`](super::tree::Tree). CSS is translated to it, so there is one evaluator.

mod ast;
mod eval;
mod functions;
mod lexer;
mod node;
mod parser;
mod path;
mod value;

pub(super) use ast::Program;
pub(super) use eval::Evaluator;
pub(crate) use functions::normalize_space;
pub(super) use node::{Id, XML_NAMESPACE};
pub(super) use parser::parse;
pub(super) use value::Value;
