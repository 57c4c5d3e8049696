//! What a query selects, and how to read it.

use std::borrow::Cow;
use std::fmt;

use regex::Regex;

use super::html::tag::Tag;
use super::query::regex;
use super::tree::Space;
use super::xpath::{Id, Value, normalize_space};
use super::{Links, Page, Query, QueryError, serialize};

/// The matches of a query, like parsel's `SelectorList`.
///
/// The query runs when the selection is read, and [`get`](Self::get) and [`first`](Self::first) stop
/// at the first match. To read the matches more than once, keep [`nodes`](Self::nodes).
#[derive(Clone)]
#[must_use]
pub struct Selection<'a> {
    page: &'a Page,
    from: Origin,
    query: Query,
}

#[derive(Clone)]
enum Origin {
    One(Option<Id>),
    Many(Vec<Id>),
}

/// One match, like parsel's `Selector`: an element, a text, an attribute or a computed value.
#[derive(Clone)]
pub struct Node<'a> {
    page: &'a Page,
    item: Item,
}

#[derive(Clone)]
enum Item {
    Node(Id),
    Computed(String),
}

macro_rules! queries {
    ($lifetime:lifetime) => {
        /// Selects with CSS. The selector is compiled on first use and then found in a cache.
        pub fn css(&self, selector: &str) -> Result<Selection<$lifetime>, QueryError> {
            Ok(self.select(&Query::css(selector)?))
        }

        /// Selects with XPath. The expression is compiled on first use and then found in a cache.
        pub fn xpath(&self, expression: &str) -> Result<Selection<$lifetime>, QueryError> {
            Ok(self.select(&Query::xpath(expression)?))
        }
    };
}

impl Page {
    queries!('_);

    /// Selects with a compiled query, from the outermost element.
    pub fn select(&self, query: &Query) -> Selection<'_> {
        self.root().select(query)
    }

    /// The outermost element: in HTML, `<html>`.
    pub fn root(&self) -> Node<'_> {
        Node { page: self, item: Item::Node(self.tree().root().into()) }
    }
}

impl<'a> Selection<'a> {
    queries!('a);

    /// Runs a query from each match, and joins the results.
    pub fn select(&self, query: &Query) -> Selection<'a> {
        Selection { page: self.page, from: Origin::Many(self.ids()), query: query.clone() }
    }

    /// Shows each match to `visit`, for as long as it returns true.
    fn run(&self, first_only: bool, mut visit: impl FnMut(Node<'a>) -> bool) {
        let (page, tree) = (self.page, self.page.tree());
        let evaluator = self.query.evaluator(tree);
        let from = match &self.from {
            Origin::One(id) => id.as_slice(),
            Origin::Many(ids) => ids,
        };
        from.iter().all(|&from| match evaluator.run(from, first_only) {
            Value::Nodes(nodes) => nodes.iter().all(|&id| visit(Node { page, item: Item::Node(id) })),
            value => visit(Node { page, item: Item::Computed(value.printed(tree).into_owned()) }),
        });
    }

    fn map<T>(&self, mut read: impl FnMut(Node<'a>) -> Option<T>) -> Vec<T> {
        let mut all = Vec::new();
        self.run(false, |node| {
            all.extend(read(node));
            true
        });
        all
    }

    fn ids(&self) -> Vec<Id> {
        self.map(|node| node.id())
    }

    /// The first match.
    pub fn first(&self) -> Option<Node<'a>> {
        let mut first = None;
        self.run(true, |node| {
            first = Some(node);
            false
        });
        first
    }

    /// Every match.
    pub fn nodes(&self) -> Vec<Node<'a>> {
        self.map(Some)
    }

    /// The number of matches.
    pub fn len(&self) -> usize {
        self.map(|_| Some(())).len()
    }

    /// Whether nothing matches.
    pub fn is_empty(&self) -> bool {
        self.first().is_none()
    }

    /// The first match as a string: see [`Node::get`].
    pub fn get(&self) -> Option<String> {
        self.first().map(|node| node.get())
    }

    /// Every match as a string. This is parsel's `getall`.
    pub fn all(&self) -> Vec<String> {
        self.map(|node| Some(node.get()))
    }

    /// All the text in the first match, with whitespace normalised.
    pub fn text(&self) -> Option<String> {
        self.first().map(|node| node.text())
    }

    /// All the text in each match, with whitespace normalised.
    pub fn texts(&self) -> Vec<String> {
        self.map(|node| Some(node.text()))
    }

    /// An attribute of the first match.
    pub fn attr(&self, name: &str) -> Option<String> {
        self.first()?.attr(name)
    }

    /// What a regular expression finds in each match: see [`Node::re`].
    pub fn re(&self, pattern: &str) -> Result<Vec<String>, QueryError> {
        let regex = regex(pattern)?;
        Ok(self.map(|node| Some(extract(&regex, &node.get(), usize::MAX))).concat())
    }

    /// The first string that [`re`](Self::re) would give.
    pub fn re_first(&self, pattern: &str) -> Result<Option<String>, QueryError> {
        let (regex, mut first) = (regex(pattern)?, None);
        self.run(false, |node| {
            first = extract(&regex, &node.get(), 1).into_iter().next();
            first.is_none()
        });
        Ok(first)
    }

    /// The links that are among the matches or inside them, each once.
    pub fn links(&self) -> Links<'a> {
        Links::under(self.page, self.map(|node| node.element()))
    }
}

impl<'a> IntoIterator for Selection<'a> {
    type Item = Node<'a>;
    type IntoIter = std::vec::IntoIter<Node<'a>>;

    fn into_iter(self) -> Self::IntoIter {
        self.nodes().into_iter()
    }
}

impl<'a> IntoIterator for &Selection<'a> {
    type Item = Node<'a>;
    type IntoIter = std::vec::IntoIter<Node<'a>>;

    fn into_iter(self) -> Self::IntoIter {
        self.nodes().into_iter()
    }
}

impl<'a> Node<'a> {
    queries!('a);

    /// Runs a query from this node. As in parsel, CSS can match the node itself, and an XPath that
    /// starts with `/` or `//` starts from the top of the page: write `.//` to stay inside.
    pub fn select(&self, query: &Query) -> Selection<'a> {
        Selection { page: self.page, from: Origin::One(self.id()), query: query.clone() }
    }

    fn id(&self) -> Option<Id> {
        match self.item {
            Item::Node(id) => Some(id),
            Item::Computed(_) => None,
        }
    }

    pub(super) fn element(&self) -> Option<u32> {
        self.id()?.element(self.page.tree())
    }

    /// The page that the node is on.
    pub fn page(&self) -> &'a Page {
        self.page
    }

    /// The markup of an element or a comment, and the value of anything else.
    pub fn get(&self) -> String {
        let tree = self.page.tree();
        match self.id().and_then(Id::in_tree) {
            Some(node) if tree.tag(node) != Tag::TEXT => serialize::outer(tree, node),
            _ => self.raw_text().into_owned(),
        }
    }

    /// All the text in the node, trimmed, and with each run of whitespace made one space.
    pub fn text(&self) -> String {
        normalize_space(&self.raw_text())
    }

    /// All the text in the node, as it stands.
    pub fn raw_text(&self) -> Cow<'_, str> {
        match &self.item {
            Item::Node(id) => id.string(self.page.tree()),
            Item::Computed(value) => Cow::Borrowed(value),
        }
    }

    /// The name of an element or attribute.
    pub fn name(&self) -> Option<String> {
        Some(self.id()?.name(self.page.tree()).into_owned()).filter(|name| !name.is_empty())
    }

    /// The namespace of an element, or of an XML attribute.
    pub fn namespace(&self) -> Option<&'a str> {
        let tree = self.page.tree();
        if tree.xml.is_some() {
            return Some(self.id()?.namespace(tree)).filter(|uri| !uri.is_empty());
        }
        Some(match tree.entry(self.element()?).space {
            Space::Html => "http://www.w3.org/1999/xhtml",
            Space::Svg => "http://www.w3.org/2000/svg",
            Space::MathMl => "http://www.w3.org/1998/Math/MathML",
        })
    }

    /// The value of one of an element's attributes.
    pub fn attr(&self, name: &str) -> Option<String> {
        self.page.tree().attribute(self.element()?, name).map(Cow::into_owned)
    }

    /// The names and values of an element's attributes, in order.
    pub fn attrs(&self) -> Vec<(String, String)> {
        let (tree, Some(node)) = (self.page.tree(), self.element()) else { return Vec::new() };
        tree.attributes_of(node)
            .map(|index| (tree.attribute_name(node, index).into(), tree.value(index).into()))
            .collect()
    }

    /// What a regular expression finds in [`get`](Self::get): the groups of every match, or the
    /// matches themselves if it has no groups, or just the first group named `extract`.
    pub fn re(&self, pattern: &str) -> Result<Vec<String>, QueryError> {
        find_all(pattern, &self.get())
    }

    /// The first string that [`re`](Self::re) would give.
    pub fn re_first(&self, pattern: &str) -> Result<Option<String>, QueryError> {
        Ok(extract(&*regex(pattern)?, &self.get(), 1).into_iter().next())
    }

    /// This link, or the links inside this element.
    pub fn links(&self) -> Links<'a> {
        Links::under(self.page, Vec::from_iter(self.element()))
    }
}

/// What a regular expression finds in any text, as [`Node::re`] finds it.
pub fn find_all(pattern: &str, text: &str) -> Result<Vec<String>, QueryError> {
    Ok(extract(&*regex(pattern)?, text, usize::MAX))
}

/// What the first so many `matches` give.
pub(crate) fn extract(regex: &Regex, text: &str, matches: usize) -> Vec<String> {
    if regex.capture_names().any(|name| name == Some("extract")) {
        return Vec::from_iter(
            regex.captures(text).and_then(|groups| Some(groups.name("extract")?.as_str().into())),
        );
    }
    let mut found = Vec::new();
    for groups in regex.captures_iter(text).take(matches) {
        let wanted = groups.iter().skip(usize::from(groups.len() > 1));
        found.extend(wanted.map(|group| group.map_or("", |group| group.as_str()).to_owned()));
    }
    found
}

impl fmt::Debug for Selection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection")
            .field("query", &self.query.as_str())
            .field("nodes", &self.nodes())
            .finish()
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.get().chars().take(60).collect::<String>()).finish()
    }
}
