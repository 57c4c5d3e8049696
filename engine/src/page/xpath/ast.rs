//! A compiled expression, and what can be known about it before it meets a page.

use std::sync::Arc;

use regex::Regex;

use super::functions::Function;
use crate::page::html::tag::Tag;

#[derive(Debug)]
pub(in crate::page) struct Program {
    pub(super) expr: Expr,
    pub(in crate::page) variables: Vec<Variable>,
}

/// One mention of a variable.
#[derive(Debug)]
pub(in crate::page) struct Variable {
    pub(in crate::page) name: String,
    pub(in crate::page) offset: usize,
    /// Whether it is the pattern of a regular expression.
    pub(in crate::page) is_pattern: bool,
}

#[derive(Debug)]
pub(super) enum Expr {
    Or(Vec<Expr>),
    And(Vec<Expr>),
    /// Operators of one precedence, applied from the left.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    Literal(String),
    Pattern(Arc<Regex>),
    Number(f64),
    Variable(usize),
    Call(Function, Vec<Expr>),
    /// `.`
    Context,
    /// `@name`, without a prefix.
    Attribute(String),
    Union(Vec<Expr>),
    Path(Path),
    /// A path in a predicate that comes down from the root, or from where its first so many steps
    /// climb to. The way down is the same for many nodes.
    Shared(Path, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

#[derive(Debug)]
pub(super) struct Path {
    pub(super) start: Start,
    pub(super) steps: Vec<Step>,
}

#[derive(Debug)]
pub(super) enum Start {
    Context,
    Root,
    Filtered(Box<Expr>, Vec<Expr>),
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) axis: Axis,
    pub(super) test: Test,
    /// The leading predicates that depend on the node alone.
    pub(super) filters: Vec<Expr>,
    /// The other predicates, the first of which depends on position.
    pub(super) ranked: Vec<Expr>,
    pub(super) need: Need,
}

/// Which of the nodes along its axis a step has to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// At most this many, and any leading part of them gives a leading part of the answer.
    First(usize),
    Last,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Axis {
    Ancestor,
    AncestorOrSelf,
    Attribute,
    Child,
    Descendant,
    DescendantOrSelf,
    Following,
    FollowingSibling,
    Namespace,
    Parent,
    Preceding,
    PrecedingSibling,
    Itself,
}

#[derive(Debug)]
pub(super) enum Test {
    Node,
    /// Text or comment nodes.
    Kind(Tag),
    Instruction(Option<String>),
    /// `*`
    Any,
    /// `prefix:*`
    Prefix(String),
    /// A name as written, and the tag that an HTML element of that name has.
    Name(String, Tag),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Nodes,
    Boolean,
    Number,
    String,
    /// A variable: anything but nodes.
    Scalar,
}

impl Operator {
    pub(super) fn compares(self) -> bool {
        !matches!(self, Self::Add | Self::Subtract | Self::Multiply | Self::Divide | Self::Modulo)
    }
}

impl Axis {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "ancestor" => Self::Ancestor,
            "ancestor-or-self" => Self::AncestorOrSelf,
            "attribute" => Self::Attribute,
            "child" => Self::Child,
            "descendant" => Self::Descendant,
            "descendant-or-self" => Self::DescendantOrSelf,
            "following" => Self::Following,
            "following-sibling" => Self::FollowingSibling,
            "namespace" => Self::Namespace,
            "parent" => Self::Parent,
            "preceding" => Self::Preceding,
            "preceding-sibling" => Self::PrecedingSibling,
            "self" => Self::Itself,
            _ => return None,
        })
    }

    pub(super) fn is_reverse(self) -> bool {
        matches!(
            self,
            Self::Ancestor | Self::AncestorOrSelf | Self::Parent | Self::Preceding | Self::PrecedingSibling
        )
    }

    /// Whether it leaves the subtree sideways, where one node's answer overlaps its neighbour's.
    pub(super) fn is_lateral(self) -> bool {
        matches!(self, Self::Following | Self::FollowingSibling | Self::Preceding | Self::PrecedingSibling)
    }
}

impl Step {
    pub(super) fn new(axis: Axis, test: Test, mut filters: Vec<Expr>) -> Self {
        let by_position = |predicate: &Expr| {
            matches!(predicate.kind(), Type::Number | Type::Scalar)
                || predicate.calls(Function::Position)
                || predicate.calls(Function::Last)
        };
        let ranked = filters.split_off(filters.iter().position(by_position).unwrap_or(filters.len()));
        let need = match ranked.first() {
            Some(Expr::Call(Function::Last, _)) => Need::Last,
            _ if ranked.iter().any(|predicate| predicate.calls(Function::Last)) => Need::All,
            first => Need::First(first.and_then(Expr::greatest_position).unwrap_or(usize::MAX)),
        };
        Self { axis, test, filters, ranked, need }
    }

    /// Whether it is just `axis::node()`.
    pub(super) fn is_bare(&self, axis: Axis) -> bool {
        self.axis == axis
            && matches!(self.test, Test::Node)
            && self.filters.is_empty()
            && self.ranked.is_empty()
    }
}

impl Expr {
    pub(super) fn kind(&self) -> Type {
        match self {
            Self::Or(_) | Self::And(_) => Type::Boolean,
            Self::Chain(_, rest) if rest.iter().any(|(operator, _)| operator.compares()) => Type::Boolean,
            Self::Chain(..) | Self::Number(_) => Type::Number,
            Self::Literal(_) | Self::Pattern(_) => Type::String,
            Self::Variable(_) => Type::Scalar,
            Self::Call(function, _) => function.kind(),
            Self::Context | Self::Attribute(_) | Self::Union(_) | Self::Path(_) | Self::Shared(..) => {
                Type::Nodes
            }
        }
    }

    /// Whether it calls the function in its own context, that is, outside its predicates.
    fn calls(&self, wanted: Function) -> bool {
        let any = |parts: &[Expr]| parts.iter().any(|part| part.calls(wanted));
        match self {
            Self::Or(parts) | Self::And(parts) | Self::Union(parts) => any(parts),
            Self::Chain(first, rest) => {
                first.calls(wanted) || rest.iter().any(|(_, part)| part.calls(wanted))
            }
            Self::Call(function, arguments) => *function == wanted || any(arguments),
            Self::Path(Path { start: Start::Filtered(start, _), .. }) => start.calls(wanted),
            _ => false,
        }
    }

    /// The position past which this predicate is never true.
    pub(super) fn greatest_position(&self) -> Option<usize> {
        match self {
            Self::Number(position) => Some(*position as usize),
            Self::And(parts) => parts
                .iter()
                .filter(|part| part.kind() == Type::Boolean)
                .filter_map(Self::greatest_position)
                .min(),
            Self::Chain(first, rest) => match (&**first, &rest[..]) {
                (
                    Self::Call(Function::Position, _),
                    [(Operator::Equal | Operator::Less | Operator::AtMost, Self::Number(position))],
                ) => Some(*position as usize),
                _ => None,
            },
            _ => None,
        }
    }
}
