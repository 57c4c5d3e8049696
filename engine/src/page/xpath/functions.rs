//! XPath 1.0's function library, with parsel's `has-class` and its EXSLT functions.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use regex::{Captures, Regex};

use super::ast::{Expr, Type};
use super::eval::{Context, Evaluator};
use super::node::Id;
use super::value::{Nodes, Value, parse_number};
use crate::page::query::regex;

const MANY: usize = usize::MAX;

macro_rules! functions {
    ($($variant:ident $name:literal ($arity:expr) -> $kind:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Function { $($variant),* }

        impl Function {
            /// The function, and how many arguments it takes.
            pub(super) fn named(name: &str) -> Option<(Self, RangeInclusive<usize>)> {
                match name {
                    $($name => Some((Self::$variant, $arity)),)*
                    _ => None,
                }
            }

            pub(super) fn kind(self) -> Type {
                match self { $(Self::$variant => Type::$kind),* }
            }
        }
    };
}

functions! {
    Last "last" (0..=0) -> Number,
    Position "position" (0..=0) -> Number,
    Count "count" (1..=1) -> Number,
    Id "id" (1..=1) -> Nodes,
    LocalName "local-name" (0..=1) -> String,
    NamespaceUri "namespace-uri" (0..=1) -> String,
    Name "name" (0..=1) -> String,
    String "string" (0..=1) -> String,
    Concat "concat" (2..=MANY) -> String,
    StartsWith "starts-with" (2..=2) -> Boolean,
    EndsWith "ends-with" (2..=2) -> Boolean,
    Contains "contains" (2..=2) -> Boolean,
    SubstringBefore "substring-before" (2..=2) -> String,
    SubstringAfter "substring-after" (2..=2) -> String,
    Substring "substring" (2..=3) -> String,
    StringLength "string-length" (0..=1) -> Number,
    NormalizeSpace "normalize-space" (0..=1) -> String,
    Translate "translate" (3..=3) -> String,
    Boolean "boolean" (1..=1) -> Boolean,
    Not "not" (1..=1) -> Boolean,
    True "true" (0..=0) -> Boolean,
    False "false" (0..=0) -> Boolean,
    Lang "lang" (1..=1) -> Boolean,
    Number "number" (0..=1) -> Number,
    Sum "sum" (1..=1) -> Number,
    Floor "floor" (1..=1) -> Number,
    Ceiling "ceiling" (1..=1) -> Number,
    Round "round" (1..=1) -> Number,
    HasClass "has-class" (1..=MANY) -> Boolean,
    Test "re:test" (2..=3) -> Boolean,
    Replace "re:replace" (4..=4) -> String,
    Difference "set:difference" (2..=2) -> Nodes,
    Intersection "set:intersection" (2..=2) -> Nodes,
    Distinct "set:distinct" (1..=1) -> Nodes,
}

impl Function {
    pub(super) fn takes_nodes(self) -> bool {
        matches!(self, Self::Count | Self::Sum | Self::LocalName | Self::NamespaceUri | Self::Name)
            || matches!(self, Self::Difference | Self::Intersection | Self::Distinct)
    }
}

/// The parser has checked the number and types of the arguments, and filled in a default `.`.
impl<'a> Evaluator<'a> {
    pub(super) fn call(&self, function: Function, arguments: &'a [Expr], context: Context) -> Value<'a> {
        let tree = self.tree;
        let string = |index: usize| self.string(&arguments[index], context);
        let number = |index: usize| self.number(&arguments[index], context);
        let of_first = |read: &dyn Fn(Id) -> Cow<'a, str>| {
            self.first(&arguments[0], context).map(read).unwrap_or_default()
        };
        let owned = |text: String| Value::String(Cow::Owned(text));
        match function {
            Function::Last => Value::Number(context.size as f64),
            Function::Position => Value::Number(context.position as f64),
            Function::Count => Value::Number(self.count(&arguments[0], context) as f64),
            Function::LocalName => Value::String(of_first(&|id| id.local_name(tree))),
            Function::NamespaceUri => Value::String(of_first(&|id| id.namespace(tree).into())),
            Function::Name => Value::String(of_first(&|id| id.name(tree))),
            Function::String => Value::String(string(0)),
            Function::Concat => owned((0..arguments.len()).map(string).collect()),
            Function::StartsWith => Value::Boolean(string(0).starts_with(&*string(1))),
            Function::EndsWith => Value::Boolean(string(0).ends_with(&*string(1))),
            Function::Contains => Value::Boolean(self.contains(arguments, context)),
            Function::SubstringBefore => {
                owned(string(0).split_once(&*string(1)).unwrap_or_default().0.into())
            }
            Function::SubstringAfter => owned(string(0).split_once(&*string(1)).unwrap_or_default().1.into()),
            Function::Substring => {
                let start = round(number(1));
                let range =
                    start..if arguments.len() == 3 { start + round(number(2)) } else { f64::INFINITY };
                owned(
                    string(0)
                        .chars()
                        .zip(1u32..)
                        .filter(|&(_, at)| range.contains(&at.into()))
                        .map(|(c, _)| c)
                        .collect(),
                )
            }
            Function::StringLength => Value::Number(string(0).chars().count() as f64),
            Function::NormalizeSpace => owned(normalize_space(&string(0))),
            Function::Translate => {
                let (from, to) = (string(1), string(2));
                let swap =
                    |c: char| from.chars().position(|old| old == c).map_or(Some(c), |at| to.chars().nth(at));
                owned(string(0).chars().filter_map(swap).collect())
            }
            Function::Boolean => Value::Boolean(self.boolean(&arguments[0], context)),
            Function::Not => Value::Boolean(!self.boolean(&arguments[0], context)),
            Function::True | Function::False => Value::Boolean(function == Function::True),
            Function::Lang => Value::Boolean(self.is_in_language(context.id, &string(0))),
            Function::Number => Value::Number(number(0)),
            Function::Sum => {
                let nodes = self.nodes(&arguments[0], context);
                Value::Number(nodes.iter().fold(0.0, |sum, id| sum + parse_number(&id.string(tree))))
            }
            Function::Floor => Value::Number(number(0).floor()),
            Function::Ceiling => Value::Number(number(0).ceil()),
            Function::Round => Value::Number(round(number(0))),
            Function::HasClass => Value::Boolean(self.has_class(arguments, context)),
            Function::Test => Value::Boolean(
                self.pattern(arguments, context).is_some_and(|regex| regex.is_match(&string(0))),
            ),
            Function::Replace => {
                let Some(regex) = self.pattern(arguments, context) else { return Value::String(string(0)) };
                let (limit, template) = (usize::from(!string(2).contains('g')), string(3));
                owned(
                    regex
                        .replacen(&string(0), limit, |groups: &Captures<'_>| expand(&template, groups))
                        .into(),
                )
            }
            Function::Id | Function::Difference | Function::Intersection | Function::Distinct => {
                Value::Nodes(Nodes::Many(self.call_for_nodes(function, arguments, context)))
            }
        }
    }

    pub(super) fn call_for_nodes(
        &self,
        function: Function,
        arguments: &'a [Expr],
        context: Context,
    ) -> Vec<Id> {
        if function == Function::Id {
            let lists = match self.value(&arguments[0], context) {
                Value::Nodes(nodes) => nodes.iter().map(|id| id.string(self.tree)).collect(),
                other => vec![other.string(self.tree)],
            };
            let ids = self.ids.get_or_init(|| self.tree.ids());
            let names = lists.iter().flat_map(|list| list.split_ascii_whitespace());
            let mut found: Vec<_> = names.filter_map(|name| ids.get(name).copied().map(Id::from)).collect();
            found.sort_unstable();
            found.dedup();
            return found;
        }
        let mut nodes = self.nodes(&arguments[0], context).into_vec();
        if let Some(other) = arguments.get(1).map(|other| self.nodes(other, context)) {
            nodes.retain(|id| other.binary_search(id).is_ok() == (function == Function::Intersection));
        } else {
            let mut seen = HashSet::new();
            nodes.retain(|id| seen.insert(id.string(self.tree)));
        }
        nodes
    }

    #[inline]
    pub(super) fn contains(&self, arguments: &'a [Expr], context: Context) -> bool {
        let (text, part) = (self.string(&arguments[0], context), self.string(&arguments[1], context));
        match part.as_bytes() {
            // On the likes of a class list, setting up a proper search costs more than this one.
            part @ [first, ..] if text.len() <= 64 => {
                text.as_bytes().windows(part.len()).any(|window| window[0] == *first && window == part)
            }
            _ => text.contains(&*part),
        }
    }

    #[inline]
    pub(super) fn has_class(&self, names: &'a [Expr], context: Context) -> bool {
        let Some(classes) = context.id.in_tree().and_then(|node| self.tree.attribute(node, "class")) else {
            return false;
        };
        names.iter().all(|name| has_word(classes.as_bytes(), self.string(name, context).as_bytes()))
    }

    fn is_in_language(&self, id: Id, wanted: &str) -> bool {
        let tree = self.tree;
        let name = if tree.xml.is_some() { "xml:lang" } else { "lang" };
        let own =
            [id.node].into_iter().chain(tree.ancestors(id.node)).find_map(|node| tree.attribute(node, name));
        own.as_ref().and_then(|own| own.split_at_checked(wanted.len())).is_some_and(|(language, region)| {
            language.eq_ignore_ascii_case(wanted) && (region.is_empty() || region.starts_with('-'))
        })
    }

    /// A pattern that is computed from the page and is not valid matches nothing.
    fn pattern(&self, arguments: &'a [Expr], context: Context) -> Option<Cow<'a, Arc<Regex>>> {
        if let Expr::Pattern(regex) = &arguments[1] {
            return Some(Cow::Borrowed(regex));
        }
        let flags = arguments.get(2).map(|flags| self.string(flags, context)).unwrap_or_default();
        regex(&with_flags(&self.string(&arguments[1], context), &flags)).ok().map(Cow::Owned)
    }
}

/// Whether `word` stands in `list` between whitespace. Like parsel's, it may be several words.
#[inline]
fn has_word(list: &[u8], word: &[u8]) -> bool {
    let (mut at, Some(last)) = (0, list.len().checked_sub(word.len())) else { return false };
    while at <= last {
        if list.get(at + word.len()).is_none_or(u8::is_ascii_whitespace) && list[at..at + word.len()] == *word
        {
            return true;
        }
        at += 1 + list[at..last].iter().position(u8::is_ascii_whitespace).unwrap_or(last);
    }
    false
}

pub(super) fn with_flags(pattern: &str, flags: &str) -> String {
    if flags.contains('i') { format!("(?i){pattern}") } else { pattern.into() }
}

/// Fills `\1` to `\9` in a replacement.
fn expand(template: &str, groups: &Captures<'_>) -> String {
    let (mut text, mut rest) = (String::new(), template.chars().peekable());
    while let Some(next) = rest.next() {
        match rest
            .next_if(|&after| next == '\\' && (after == '\\' || after.is_ascii_digit()))
            .map(|c| c.to_digit(10))
        {
            Some(Some(group)) => text.push_str(groups.get(group as usize).map_or("", |found| found.as_str())),
            _ => text.push(next),
        }
    }
    text
}

/// Halves go up, and what rounds to zero keeps its sign.
fn round(number: f64) -> f64 {
    let below = number.floor();
    (if number - below >= 0.5 { below + 1.0 } else { below }).copysign(number)
}

/// Trims the text and turns each run of whitespace in it into one space.
pub(crate) fn normalize_space(text: &str) -> String {
    let mut normal = String::with_capacity(text.len());
    for word in text.split_ascii_whitespace() {
        if !normal.is_empty() {
            normal.push(' ');
        }
        normal.push_str(word);
    }
    normal
}
