//! Compiled CSS and XPath, and the caches that compile each expression once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::thread::LocalKey;

use regex::Regex;

use super::error::{Mistake, QueryError};
use super::tree::Tree;
use super::xpath::{self, Evaluator, Program};

/// How many expressions of each language a thread keeps compiled.
const CACHED: usize = 512;

pub(super) type Cache<T> = RefCell<HashMap<Box<str>, Arc<T>>>;

thread_local! {
    static CSS: Cache<Compiled> = Cache::default();
    static XPATH: Cache<Compiled> = Cache::default();
    static REGEX: Cache<Regex> = Cache::default();
}

pub(super) fn cached<T>(
    cache: &'static LocalKey<Cache<T>>,
    source: &str,
    compile: impl FnOnce() -> Result<T, QueryError>,
) -> Result<Arc<T>, QueryError> {
    if let Some(known) = cache.with_borrow(|cache| cache.get(source).cloned()) {
        return Ok(known);
    }
    let compiled = Arc::new(compile()?);
    cache.with_borrow_mut(|cache| {
        if cache.len() == CACHED {
            cache.clear();
        }
        cache.insert(source.into(), Arc::clone(&compiled));
    });
    Ok(compiled)
}

pub(super) fn regex(pattern: &str) -> Result<Arc<Regex>, QueryError> {
    cached(&REGEX, pattern, || {
        Regex::new(pattern).map_err(|error| {
            let mistake = match regex_syntax::parse(pattern) {
                Err(regex_syntax::Error::Parse(error)) => {
                    Mistake::new(error.span().start.offset, error.kind().to_string())
                }
                Err(regex_syntax::Error::Translate(error)) => {
                    Mistake::new(error.span().start.offset, error.kind().to_string())
                }
                _ => Mistake::new(0, error.to_string()),
            };
            mistake.within("regular expression", pattern)
        })
    })
}

struct Compiled {
    source: Box<str>,
    program: Program,
}

/// A compiled CSS selector or XPath expression. Clones share it.
///
/// ```
/// use tower_crawl::page::{Page, Query};
///
/// let price = Query::css("span.price::text")?;
/// let page = Page::from_html("https://shop.example/".parse()?, "<span class=price>9.50</span>");
/// assert_eq!(page.select(&price).get().as_deref(), Some("9.50"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Query {
    compiled: Arc<Compiled>,
    bindings: Option<Arc<Bindings>>,
}

static NO_BINDINGS: Bindings = Bindings::new();

impl Query {
    /// Compiles a CSS selector, which may end in `::text` or `::attr(name)`.
    pub fn css(selector: &str) -> Result<Self, QueryError> {
        Self::css_with(selector, &NO_BINDINGS)
    }

    /// Compiles an XPath 1.0 expression.
    pub fn xpath(expression: &str) -> Result<Self, QueryError> {
        Self::xpath_with(expression, &NO_BINDINGS)
    }

    /// Compiles a CSS selector with namespace prefixes, which it writes as `prefix|name`.
    pub fn css_with(selector: &str, bindings: &Bindings) -> Result<Self, QueryError> {
        let compiled = cached(&CSS, selector, || {
            let program = super::css::to_xpath(selector)
                .and_then(|path| xpath::parse(&path).map_err(|error| error.at(0)));
            Ok(Compiled {
                source: selector.into(),
                program: program.map_err(|error| error.within("CSS selector", selector))?,
            })
        })?;
        Ok(Self::bind(compiled, bindings))
    }

    /// Compiles an XPath expression with variables and namespace prefixes.
    ///
    /// The expression is compiled once, however often its variables change.
    pub fn xpath_with(expression: &str, bindings: &Bindings) -> Result<Self, QueryError> {
        let invalid = |mistake: Mistake| mistake.within("XPath", expression);
        let compiled = cached(&XPATH, expression, || {
            Ok(Compiled { source: expression.into(), program: xpath::parse(expression).map_err(invalid)? })
        })?;
        for variable in &compiled.program.variables {
            let objection = match bindings.variable(&variable.name) {
                None => Some(format!("`${}` has no value", variable.name)),
                Some(Scalar::String(pattern)) if variable.is_pattern => {
                    regex(pattern).err().map(|error| error.message().into())
                }
                Some(_) => None,
            };
            if let Some(message) = objection {
                return Err(invalid(Mistake::new(variable.offset, message)));
            }
        }
        Ok(Self::bind(compiled, bindings))
    }

    fn bind(compiled: Arc<Compiled>, bindings: &Bindings) -> Self {
        Self { compiled, bindings: (*bindings != NO_BINDINGS).then(|| Arc::new(bindings.clone())) }
    }

    /// The text that it was compiled from.
    pub fn as_str(&self) -> &str {
        &self.compiled.source
    }

    pub(super) fn evaluator<'a>(&'a self, tree: &'a Tree) -> Evaluator<'a> {
        Evaluator::new(tree, &self.compiled.program, self.bindings.as_deref().unwrap_or(&NO_BINDINGS))
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query").field(&self.as_str()).finish()
    }
}

/// Values for a query's `$variables`, and URIs for its namespace prefixes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bindings {
    variables: Vec<(String, Scalar)>,
    namespaces: Vec<(String, String)>,
}

impl Bindings {
    /// No bindings.
    pub const fn new() -> Self {
        Self { variables: Vec::new(), namespaces: Vec::new() }
    }

    /// Gives `$name` a value. Whatever it holds, it is never read as part of the expression.
    #[must_use]
    pub fn var(mut self, name: impl Into<String>, value: impl Into<Scalar>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Makes `prefix` stand for a namespace.
    #[must_use]
    pub fn namespace(mut self, prefix: impl Into<String>, uri: impl Into<String>) -> Self {
        self.namespaces.push((prefix.into(), uri.into()));
        self
    }

    pub(super) fn variable(&self, name: &str) -> Option<&Scalar> {
        self.variables.iter().rfind(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub(super) fn uri(&self, prefix: &str) -> Option<&str> {
        self.namespaces.iter().rfind(|(own, _)| own == prefix).map(|(_, uri)| &**uri)
    }
}

/// The value of an XPath variable.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// Text.
    String(String),
    /// A number. As a predicate, it is a position.
    Number(f64),
    /// True or false.
    Boolean(bool),
}

macro_rules! scalar_from {
    ($($source:ty => |$value:ident| $scalar:expr,)*) => {$(
        impl From<$source> for Scalar {
            fn from($value: $source) -> Self {
                $scalar
            }
        }
    )*};
}

scalar_from! {
    &str => |text| Self::String(text.into()),
    &String => |text| Self::String(text.clone()),
    String => |text| Self::String(text),
    f64 => |number| Self::Number(number),
    i32 => |number| Self::Number(number.into()),
    usize => |number| Self::Number(number as f64),
    bool => |boolean| Self::Boolean(boolean),
}
