//! Data that a page carries for machines: JSON, JSON-LD, microdata, OpenGraph and script literals.

mod json_ld;
mod json_path;
mod literal;
mod microdata;

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

pub use self::json_path::JsonPath;
pub use self::literal::parse_js;
use super::html::tag::Tag;
use super::{Page, QueryError};

/// Data could not be read from a page.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DataError {
    /// The body is not JSON, or not of the shape asked for.
    Json(String),
    /// The JSONPath is not valid.
    Query(QueryError),
    /// A JavaScript literal cannot be read.
    Literal {
        /// The cause.
        message: &'static str,
        /// The place, as a byte offset into the script.
        offset: usize,
    },
    /// No script gives this name a literal value.
    NotFound(String),
}

impl fmt::Display for DataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Json(cause) => write!(f, "cannot read the body as JSON: {cause}"),
            Self::Query(error) => error.fmt(f),
            Self::Literal { message, offset } => {
                write!(f, "cannot read the JavaScript at byte {offset}: {message}")
            }
            Self::NotFound(name) => write!(f, "no script on the page gives `{name}` a literal value"),
        }
    }
}

impl std::error::Error for DataError {}

impl From<QueryError> for DataError {
    fn from(error: QueryError) -> Self {
        Self::Query(error)
    }
}

/// A page's OpenGraph properties and Twitter card, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OpenGraph(Vec<(String, String)>);

impl OpenGraph {
    /// The first value of a property, such as `og:title`.
    pub fn get(&self, property: &str) -> Option<&str> {
        self.all(property).next()
    }

    /// Every value of a property.
    pub fn all(&self, property: &str) -> impl Iterator<Item = &str> {
        self.iter().filter(move |(name, _)| name.eq_ignore_ascii_case(property)).map(|(_, value)| value)
    }

    /// Every property, in lower case, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

impl Page {
    /// Reads the body as JSON, whatever its `Content-Type`.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, DataError> {
        // Some servers put this line first, to keep the body from being run as a script.
        let text = self.text().strip_prefix(")]}'").map_or(self.text(), |rest| rest.trim_start_matches(','));
        serde_json::from_str(text).map_err(|error| {
            let looks_like_markup = text.trim_start().starts_with('<');
            DataError::Json(if looks_like_markup { "it is HTML or XML".into() } else { error.to_string() })
        })
    }

    /// The parts of a JSON body that a JSONPath selects. The body is parsed once for all calls.
    pub fn json_path(&self, path: &str) -> Result<Vec<&Value>, DataError> {
        let path = JsonPath::new(path)?;
        Ok(path.select(self.json_value()?))
    }

    /// The body as a JSON value, parsed on first use.
    pub fn json_value(&self) -> Result<&Value, DataError> {
        (**self.json.get_or_init(|| Box::new(self.json()))).as_ref().map_err(Clone::clone)
    }

    /// The things that the page's JSON-LD describes, with lists and `@graph` flattened.
    ///
    /// Comments, stray or missing commas, raw line ends and unescaped quotes are forgiven. A block
    /// that still cannot be read is left out.
    pub fn json_ld(&self) -> Vec<Value> {
        json_ld::things(self.tree())
    }

    /// The JSON-LD things of one `@type`, such as `Product`, however deep they are nested.
    pub fn json_ld_of(&self, kind: &str) -> Vec<Value> {
        let mut found = Vec::new();
        self.json_ld().iter().for_each(|thing| json_ld::of_type(thing, kind, &mut found));
        found
    }

    /// The top-level microdata items, in the shape of JSON-LD: `@type`, `@id` and a key for each
    /// property, which holds a list if the property is repeated. URLs are resolved.
    pub fn microdata(&self) -> Vec<Value> {
        microdata::items(self)
    }

    /// The microdata items of one `itemtype`, such as `Product`, however deep they are nested.
    pub fn microdata_of(&self, kind: &str) -> Vec<Value> {
        let mut found = Vec::new();
        json_ld::of_type(&self.microdata().into(), kind, &mut found);
        found
    }

    /// The `<meta>` properties of OpenGraph (`og:`, `article:`, `product:` and so on) and Twitter.
    pub fn open_graph(&self) -> OpenGraph {
        const PREFIXES: [&str; 9] =
            ["og", "article", "book", "music", "product", "profile", "video", "fb", "twitter"];
        let tree = self.tree();
        let properties = tree.all(Tag::META).filter_map(|node| {
            let names = ["property", "name"].into_iter().filter_map(|key| tree.attribute(node, key));
            let is_known =
                |name: &String| name.split_once(':').is_some_and(|(prefix, _)| PREFIXES.contains(&prefix));
            Some((
                names.map(|name| name.trim().to_ascii_lowercase()).find(is_known)?,
                tree.attribute(node, "content")?.into(),
            ))
        });
        OpenGraph(properties.collect())
    }

    /// The literal that a script gives to `name`, read by [`parse_js`] without running anything.
    ///
    /// It finds `name = {...}`, `name: [...]`, `"name": "..."`, `name({...})` and the content of
    /// `<script id="name">`. The first that is a literal wins.
    pub fn script_data(&self, name: &str) -> Result<Value, DataError> {
        let (tree, mut failure) = (self.tree(), None);
        for node in tree.all(Tag::SCRIPT) {
            let script = tree.string(node);
            let is_named = tree.attribute(node, "id").is_some_and(|id| id == name);
            let whole = is_named.then(|| parse_js(&script).ok()).flatten();
            match whole.map(Ok).or_else(|| literal::assigned(&script, name)) {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => _ = failure.get_or_insert(error),
                None => {}
            }
        }
        Err(failure.unwrap_or_else(|| DataError::NotFound(name.into())))
    }
}
