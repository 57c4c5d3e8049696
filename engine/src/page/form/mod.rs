//! Submits a form on a page as a browser would.

mod controls;
mod data;

use std::fmt;

use bytes::Bytes;
use encoding_rs::Encoding;
use http::{HeaderValue, Method};
use url::Url;

pub use self::data::{Encoded, FormData};
use super::html::tag::Tag;
use super::{Node, Page, QueryError};

/// A form on a page, and the changes to make before it is submitted.
///
/// ```
/// use tower_crawl::page::Page;
///
/// let html = "<form method=post action=/in><input type=hidden name=token value=t1><input name=user></form>";
/// let page = Page::from_html("https://shop.example/".parse()?, html);
/// let sent = page.form("form")?.set("user", "ada").submit()?;
/// assert_eq!((sent.url.path(), &*sent.body), ("/in", &b"token=t1&user=ada"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Form<'a> {
    page: &'a Page,
    form: u32,
    controls: Vec<u32>,
    button: Option<u32>,
    changes: FormData,
    removed: Vec<String>,
}

/// The request that a browser would send for a form.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Submission {
    /// `GET` or `POST`.
    pub method: Method,
    /// The form's action. For a `GET`, the fields are its query.
    pub url: Url,
    /// The `Content-Type` of a `POST`.
    pub content_type: Option<HeaderValue>,
    /// The body of a `POST`; empty for a `GET`.
    pub body: Bytes,
}

/// A form cannot be found or submitted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FormError {
    /// The selector is not valid.
    Query(QueryError),
    /// Nothing that this selects is a form or part of one.
    NoForm(String),
    /// Nothing that this selects is an enabled submit button of the form.
    NoButton(String),
    /// This action is no HTTP or HTTPS URL.
    Action(String),
    /// The form only closes a dialog.
    Dialog,
}

impl Page {
    /// The first form that a CSS selector matches, or that a match belongs to: `form#login` and
    /// `input[type=password]` both find a login form.
    pub fn form(&self, selector: &str) -> Result<Form<'_>, FormError> {
        Form::first_among(self, self.css(selector)?.nodes(), selector)
    }
}

impl<'a> Node<'a> {
    /// The form that this element is, or belongs to.
    pub fn form(&self) -> Result<Form<'a>, FormError> {
        Form::first_among(self.page(), vec![self.clone()], &self.name().unwrap_or_default())
    }
}

impl<'a> Form<'a> {
    fn first_among(page: &'a Page, nodes: Vec<Node<'_>>, sought: &str) -> Result<Self, FormError> {
        let (tree, owner) = (page.tree(), controls::owners(page.tree()));
        let form_of = |node: u32| if tree.tag(node) == Tag::FORM { Some(node) } else { owner(node) };
        let form = nodes
            .iter()
            .filter_map(Node::element)
            .find_map(form_of)
            .ok_or_else(|| FormError::NoForm(sought.into()))?;
        let controls = controls::enabled(page, form)?;
        let button = controls.iter().copied().find(|&control| controls::submits(tree, control));
        Ok(Self { page, form, controls, button, changes: FormData::new(), removed: Vec::new() })
    }

    /// Gives a field this value in place of any that it had. A field that the form lacks is added.
    pub fn set(self, name: &str, value: impl Into<String>) -> Self {
        self.set_all(name, [value])
    }

    /// Gives a field several values, as checkboxes or a multiple `<select>` would.
    pub fn set_all(self, name: &str, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut form = self.remove(name);
        form.changes = values.into_iter().fold(form.changes, |changes, value| changes.field(name, value));
        form
    }

    /// Chooses a file for a file field. Call it again to choose another.
    pub fn file(mut self, name: &str, file_name: &str, media_type: &str, content: impl Into<Bytes>) -> Self {
        self.changes = self.changes.file(name, file_name, media_type, content);
        self
    }

    /// Leaves a field out, as unticking a checkbox would.
    pub fn remove(mut self, name: &str) -> Self {
        self.changes = self.changes.remove(name);
        self.removed.push(name.into());
        self
    }

    /// Clicks the submit button that a CSS selector matches, rather than the form's first.
    pub fn click(mut self, selector: &str) -> Result<Self, FormError> {
        let is_button = |node: &u32| {
            self.controls.binary_search(node).is_ok() && controls::submits(self.page.tree(), *node)
        };
        let button = self.page.css(selector)?.into_iter().filter_map(|node| node.element()).find(is_button);
        self.button = Some(button.ok_or_else(|| FormError::NoButton(selector.into()))?);
        Ok(self)
    }

    /// Clicks no button, as when a script submits the form.
    pub fn dont_click(mut self) -> Self {
        self.button = None;
        self
    }

    /// The fields that would be sent.
    pub fn data(&self) -> FormData {
        let tree = self.page.tree();
        let accepted = tree.attribute(self.form, "accept-charset").unwrap_or_default();
        let accepted = accepted.split([' ', ',']).find_map(|label| Encoding::for_label(label.as_bytes()));
        let charset = accepted.unwrap_or(self.page.encoding()).output_encoding();
        let data = controls::entries(tree, &self.controls, self.button, charset).overridden(&self.changes);
        let gone =
            self.removed.iter().filter(|name| self.changes.iter().all(|(changed, _)| changed != *name));
        gone.fold(data, |data, name| data.remove(name))
    }

    /// The request, by the form's `action`, `method` and `enctype`, or the clicked button's own.
    pub fn submit(&self) -> Result<Submission, FormError> {
        let (page, tree) = (self.page, self.page.tree());
        let setting = |name: &str| {
            let of_button = self.button.and_then(|button| tree.attribute(button, &format!("form{name}")));
            of_button.or_else(|| tree.attribute(self.form, name)).unwrap_or_default().trim_ascii().to_owned()
        };
        let (action, data) = (setting("action"), self.data());
        let url = if action.is_empty() { Some(Url::clone(page.url())) } else { page.join(&action).ok() };
        let url = url.filter(|url| ["http", "https", page.url().scheme()].contains(&url.scheme()));
        let mut url = url.ok_or(FormError::Action(action))?;
        let Encoded { content_type, body } = match &*setting("method").to_ascii_lowercase() {
            "post" => match &*setting("enctype").to_ascii_lowercase() {
                "multipart/form-data" => data.multipart(),
                "text/plain" => data.plain_text(),
                _ => data.urlencoded(),
            },
            "dialog" => return Err(FormError::Dialog),
            _ => {
                url.set_query(Some(&data.query()));
                return Ok(Submission { method: Method::GET, url, content_type: None, body: Bytes::new() });
            }
        };
        Ok(Submission { method: Method::POST, url, content_type: Some(content_type), body })
    }
}

/// Leaves out the query and the body, which may hold a password.
impl fmt::Debug for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = &self.url[url::Position::BeforeHost..url::Position::AfterPath];
        f.debug_struct("Submission")
            .field("method", &self.method)
            .field("target", &target)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for FormError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Query(error) => error.fmt(f),
            Self::NoForm(sought) => write!(f, "`{sought}` matches no form and nothing in one"),
            Self::NoButton(sought) => write!(f, "`{sought}` matches no enabled submit button of the form"),
            Self::Action(action) => write!(f, "the form's action, `{action}`, is not an HTTP or HTTPS URL"),
            Self::Dialog => f.write_str("the form closes a dialog and sends no request"),
        }
    }
}

impl std::error::Error for FormError {}

impl From<QueryError> for FormError {
    fn from(error: QueryError) -> Self {
        Self::Query(error)
    }
}
