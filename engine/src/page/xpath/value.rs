//! The four types of value, and the conversions between them.

use std::borrow::Cow;
use std::ops::Deref;
use std::rc::Rc;

use super::lexer::number_length;
use super::node::Id;
use crate::page::tree::Tree;

#[derive(Clone, Debug)]
pub(in crate::page) enum Value<'a> {
    Nodes(Nodes),
    Boolean(bool),
    Number(f64),
    String(Cow<'a, str>),
}

/// Distinct nodes in document order.
#[derive(Clone, Debug)]
pub(in crate::page) enum Nodes {
    One(Option<Id>),
    Many(Vec<Id>),
    Shared(Rc<[Id]>),
}

impl Deref for Nodes {
    type Target = [Id];

    fn deref(&self) -> &[Id] {
        match self {
            Self::One(id) => id.as_slice(),
            Self::Many(ids) => ids,
            Self::Shared(ids) => ids,
        }
    }
}

impl Nodes {
    pub(in crate::page) fn into_vec(self) -> Vec<Id> {
        match self {
            Self::Many(ids) => ids,
            other => other.to_vec(),
        }
    }
}

impl<'a> Value<'a> {
    pub(super) fn boolean(&self) -> bool {
        match self {
            Self::Nodes(nodes) => !nodes.is_empty(),
            Self::Boolean(boolean) => *boolean,
            Self::Number(number) => *number != 0.0 && !number.is_nan(),
            Self::String(string) => !string.is_empty(),
        }
    }

    pub(super) fn number(&self, tree: &Tree) -> f64 {
        match self {
            Self::Nodes(nodes) => nodes.first().map_or(f64::NAN, |id| parse_number(&id.string(tree))),
            Self::Boolean(boolean) => f64::from(*boolean),
            Self::Number(number) => *number,
            Self::String(string) => parse_number(string),
        }
    }

    pub(super) fn string(self, tree: &'a Tree) -> Cow<'a, str> {
        match self {
            Self::Nodes(nodes) => nodes.first().map(|id| id.string(tree)).unwrap_or_default(),
            Self::Boolean(boolean) => Cow::Borrowed(if boolean { "true" } else { "false" }),
            Self::Number(number) if number.is_infinite() => {
                Cow::Borrowed(if number > 0.0 { "Infinity" } else { "-Infinity" })
            }
            // Adding zero makes a negative zero positive.
            Self::Number(number) => Cow::Owned((number + 0.0).to_string()),
            Self::String(string) => string,
        }
    }

    /// As parsel gives it, which is as Python prints it.
    pub(in crate::page) fn printed(self, tree: &'a Tree) -> Cow<'a, str> {
        match self {
            Self::Boolean(boolean) => Cow::Borrowed(if boolean { "1" } else { "0" }),
            Self::Number(number) => {
                let text = format!("{number:?}").to_ascii_lowercase();
                let exponent = text
                    .split_once('e')
                    .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
                Cow::Owned(
                    exponent.map_or_else(|| text.clone(), |(digits, power)| format!("{digits}e{power:+03}")),
                )
            }
            other => other.string(tree),
        }
    }
}

pub(super) fn parse_number(text: &str) -> f64 {
    let text = text.trim_ascii();
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    if number_length(unsigned) == unsigned.len() { text.parse().unwrap_or(f64::NAN) } else { f64::NAN }
}
