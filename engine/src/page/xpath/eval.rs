//! Evaluates expressions. Paths are in [`super::path`], functions in [`super::functions`].

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::ast::{Expr, Operator, Path, Program, Start, Step, Type};
use super::functions::Function;
use super::node::Id;
use super::path::{Lateral, tidy};
use super::value::{Nodes, Value, parse_number};
use crate::page::query::{Bindings, Scalar};
use crate::page::tree::{DOCUMENT, Tree};

#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) id: Id,
    pub(super) position: usize,
    pub(super) size: usize,
}

impl Context {
    #[inline]
    pub(super) fn of(id: Id) -> Self {
        Self { id, position: 1, size: 1 }
    }
}

/// What has been worked out, by the address of a part of the program and by a node.
type Memo<T> = RefCell<BTreeMap<(usize, u32), T>>;

pub(in crate::page) struct Evaluator<'a> {
    pub(super) tree: &'a Tree,
    program: &'a Program,
    pub(super) bindings: &'a Bindings,
    shared: Memo<Rc<[Id]>>,
    pub(super) lateral: Memo<Lateral>,
    pub(super) ids: OnceCell<HashMap<Cow<'a, str>, u32>>,
}

impl<'a> Evaluator<'a> {
    pub(in crate::page) fn new(tree: &'a Tree, program: &'a Program, bindings: &'a Bindings) -> Self {
        Self {
            tree,
            program,
            bindings,
            shared: Memo::default(),
            lateral: Memo::default(),
            ids: OnceCell::new(),
        }
    }

    /// The program's value. Like parsel's, it never holds the document node.
    pub(in crate::page) fn run(&self, from: Id, first_only: bool) -> Value<'a> {
        let (expr, context) = (&self.program.expr, Context::of(from));
        if expr.kind() != Type::Nodes {
            return self.value(expr, context);
        }
        if first_only
            && let first = self.first(expr, context)
            && first != Some(DOCUMENT.into())
        {
            return Value::Nodes(Nodes::One(first));
        }
        let mut nodes = self.nodes(expr, context).into_vec();
        if nodes.first() == Some(&DOCUMENT.into()) {
            nodes.remove(0);
        }
        Value::Nodes(Nodes::Many(nodes))
    }

    pub(super) fn value(&self, expr: &'a Expr, context: Context) -> Value<'a> {
        match expr {
            Expr::Or(_) | Expr::And(_) => Value::Boolean(self.boolean(expr, context)),
            Expr::Chain(first, rest) => {
                rest.iter().fold(self.value(first, context), |left, (operator, right)| {
                    self.apply(*operator, &left, &self.value(right, context))
                })
            }
            Expr::Literal(text) => Value::String(Cow::Borrowed(text)),
            Expr::Pattern(regex) => Value::String(Cow::Borrowed(regex.as_str())),
            Expr::Number(number) => Value::Number(*number),
            Expr::Variable(index) => match self.bindings.variable(&self.program.variables[*index].name) {
                Some(Scalar::String(string)) => Value::String(Cow::Borrowed(string)),
                Some(Scalar::Number(number)) => Value::Number(*number),
                bound => Value::Boolean(bound == Some(&Scalar::Boolean(true))),
            },
            Expr::Call(function, arguments) => self.call(*function, arguments, context),
            _ => Value::Nodes(self.nodes(expr, context)),
        }
    }

    #[inline]
    pub(super) fn attribute(&self, id: Id, name: &str) -> Option<Id> {
        Some(Id::attribute(id.node, self.tree.find_attribute(id.in_tree()?, name)?))
    }

    pub(super) fn nodes(&self, expr: &'a Expr, context: Context) -> Nodes {
        match expr {
            Expr::Context => Nodes::One(Some(context.id)),
            Expr::Attribute(name) => Nodes::One(self.attribute(context.id, name)),
            Expr::Path(path) => Nodes::Many(self.path(path, context, u32::MAX)),
            Expr::Shared(path, ups) => self.shared(path, *ups, context),
            Expr::Union(parts) => union(parts.iter().map(|part| self.nodes(part, context))),
            Expr::Call(function, arguments) => {
                Nodes::Many(self.call_for_nodes(*function, arguments, context))
            }
            _ => Nodes::One(None),
        }
    }

    fn shared(&self, path: &'a Path, ups: usize, context: Context) -> Nodes {
        let (up, down) = path.steps.split_at(ups);
        let origin = if matches!(path.start, Start::Root) { DOCUMENT.into() } else { context.id };
        match &self.steps(up, &[origin], u32::MAX)[..] {
            [anchor] => self.down_from(anchor.node, down),
            anchors => union(anchors.iter().map(|anchor| self.down_from(anchor.node, down))),
        }
    }

    fn down_from(&self, anchor: u32, steps: &'a [Step]) -> Nodes {
        const SMALL: u32 = 32;
        let key = (steps.as_ptr().addr(), anchor);
        if let Some(known) = self.shared.borrow().get(&key) {
            return Nodes::Shared(Rc::clone(known));
        }
        let nodes = self.steps(steps, &[anchor.into()], u32::MAX);
        // Keeping an answer larger than the subtree that asks for it could square the memory used.
        let size = self.tree.end(anchor) - anchor;
        if anchor != DOCUMENT && (size < SMALL || nodes.len() > size as usize) {
            return Nodes::Many(nodes);
        }
        Nodes::Shared(Rc::clone(self.shared.borrow_mut().entry(key).or_insert(nodes.into())))
    }

    /// The first node in document order, found without finding them all.
    pub(super) fn first(&self, expr: &'a Expr, context: Context) -> Option<Id> {
        match expr {
            Expr::Path(path) => self.first_of_path(path, context),
            Expr::Union(parts) => parts.iter().filter_map(|part| self.first(part, context)).min(),
            _ => self.nodes(expr, context).first().copied(),
        }
    }

    pub(super) fn boolean(&self, expr: &'a Expr, context: Context) -> bool {
        match expr {
            Expr::Call(Function::HasClass, names) => self.has_class(names, context),
            Expr::Call(Function::Contains, pair) => self.contains(pair, context),
            Expr::Attribute(name) => self.attribute(context.id, name).is_some(),
            Expr::Or(parts) | Expr::Union(parts) => parts.iter().any(|part| self.boolean(part, context)),
            Expr::And(parts) => parts.iter().all(|part| self.boolean(part, context)),
            Expr::Path(path) => self.exists(path, context),
            Expr::Chain(left, rest) => match (&**left, &rest[..]) {
                (Expr::Attribute(name), [(Operator::Equal, Expr::Literal(text))]) => {
                    self.attribute(context.id, name).is_some_and(|id| id.string(self.tree) == **text)
                }
                _ => self.value(expr, context).boolean(),
            },
            _ => self.value(expr, context).boolean(),
        }
    }

    #[inline(always)]
    pub(super) fn string(&self, expr: &'a Expr, context: Context) -> Cow<'a, str> {
        if let Expr::Literal(text) = expr { Cow::Borrowed(text) } else { self.computed_string(expr, context) }
    }

    fn computed_string(&self, expr: &'a Expr, context: Context) -> Cow<'a, str> {
        match expr {
            Expr::Attribute(name) => {
                context.id.in_tree().and_then(|node| self.tree.attribute(node, name)).unwrap_or_default()
            }
            _ if expr.kind() == Type::Nodes => {
                self.first(expr, context).map(|id| id.string(self.tree)).unwrap_or_default()
            }
            _ => self.value(expr, context).string(self.tree),
        }
    }

    pub(super) fn number(&self, expr: &'a Expr, context: Context) -> f64 {
        match expr.kind() {
            Type::Nodes => parse_number(&self.string(expr, context)),
            _ => self.value(expr, context).number(self.tree),
        }
    }

    /// Keeps the nodes from `from` on that pass each predicate in turn.
    pub(super) fn filter(&self, predicates: &'a [Expr], nodes: &mut Vec<Id>, from: usize) {
        for predicate in predicates {
            let (size, mut kept) = (nodes.len() - from, from);
            let may_be_position = matches!(predicate.kind(), Type::Number | Type::Scalar);
            for position in 1..=size {
                let context = Context { id: nodes[from + position - 1], position, size };
                let passes = match may_be_position.then(|| self.value(predicate, context)) {
                    Some(Value::Number(number)) => number == position as f64,
                    Some(other) => other.boolean(),
                    None => self.boolean(predicate, context),
                };
                nodes[kept] = context.id;
                kept += usize::from(passes);
            }
            nodes.truncate(kept);
        }
    }

    fn apply(&self, operator: Operator, left: &Value<'a>, right: &Value<'a>) -> Value<'a> {
        let numbers = || (left.number(self.tree), right.number(self.tree));
        let arithmetic = |apply: fn(f64, f64) -> f64| {
            let (left, right) = numbers();
            Value::Number(apply(left, right))
        };
        match operator {
            Operator::Add => arithmetic(|a, b| a + b),
            Operator::Subtract => arithmetic(|a, b| a - b),
            Operator::Multiply => arithmetic(|a, b| a * b),
            Operator::Divide => arithmetic(|a, b| a / b),
            Operator::Modulo => arithmetic(|a, b| a % b),
            _ => Value::Boolean(self.compare(operator, left, right)),
        }
    }

    fn compare(&self, operator: Operator, left: &Value<'a>, right: &Value<'a>) -> bool {
        let string = |id: &Id| Value::String(id.string(self.tree));
        let equality = matches!(operator, Operator::Equal | Operator::Unequal);
        let equal = match (left, right) {
            (Value::Nodes(_), Value::Boolean(_)) => {
                return self.compare(operator, &Value::Boolean(left.boolean()), right);
            }
            (Value::Boolean(_), Value::Nodes(_)) => {
                return self.compare(operator, left, &Value::Boolean(right.boolean()));
            }
            (Value::Nodes(left), Value::Nodes(right))
                if operator == Operator::Equal && left.len().min(right.len()) > 4 =>
            {
                let strings: HashSet<_> = right.iter().map(|id| id.string(self.tree)).collect();
                return left.iter().any(|id| strings.contains(&id.string(self.tree)));
            }
            (Value::Nodes(nodes), _) => {
                return nodes.iter().any(|id| self.compare(operator, &string(id), right));
            }
            (_, Value::Nodes(nodes)) => {
                return nodes.iter().any(|id| self.compare(operator, left, &string(id)));
            }
            (Value::Boolean(_), _) | (_, Value::Boolean(_)) if equality => left.boolean() == right.boolean(),
            (Value::String(left), Value::String(right)) if equality => left == right,
            _ => {
                let (left, right) = (left.number(self.tree), right.number(self.tree));
                match operator {
                    Operator::Less => return left < right,
                    Operator::AtMost => return left <= right,
                    Operator::Greater => return left > right,
                    Operator::AtLeast => return left >= right,
                    _ => left == right,
                }
            }
        };
        equal == (operator == Operator::Equal)
    }
}

fn union(parts: impl Iterator<Item = Nodes>) -> Nodes {
    let mut all = Vec::new();
    parts.for_each(|part| all.extend_from_slice(&part));
    tidy(&mut all);
    Nodes::Many(all)
}
