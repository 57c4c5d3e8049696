//! What a request can be aimed at.

use std::sync::Arc;

use crate::{
    Url,
    page::{Link, Node, Selection},
};

/// Where a request goes. Text is resolved against the page that the request is made from.
#[derive(Clone)]
#[non_exhaustive]
pub enum Target {
    /// An absolute URL.
    Url(Arc<Url>),
    /// A URL as written, which may be relative.
    Text(String),
    /// Nowhere, such as the "next" link of a last page. Such a request is skipped.
    Nothing,
}

impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}

/// A URL, text, a link, a selected element or attribute, or an `Option` of any of them.
pub trait IntoTarget {
    /// Where it leads.
    fn into_target(self) -> Target;
}

impl IntoTarget for Target {
    fn into_target(self) -> Target {
        self
    }
}

impl IntoTarget for Arc<Url> {
    fn into_target(self) -> Target {
        Target::Url(self)
    }
}

impl IntoTarget for Url {
    fn into_target(self) -> Target {
        Target::Url(Arc::new(self))
    }
}

impl IntoTarget for String {
    fn into_target(self) -> Target {
        Target::Text(self)
    }
}

impl IntoTarget for &str {
    fn into_target(self) -> Target {
        Target::Text(self.to_owned())
    }
}

impl<T: IntoTarget + Clone> IntoTarget for &T {
    fn into_target(self) -> Target {
        self.clone().into_target()
    }
}

impl<T: IntoTarget> IntoTarget for Option<T> {
    fn into_target(self) -> Target {
        self.map_or(Target::Nothing, T::into_target)
    }
}

impl IntoTarget for Link<'_> {
    fn into_target(self) -> Target {
        self.href().into_target()
    }
}

/// An element leads to its `href` or `src`; text and attributes lead to what they say.
impl IntoTarget for Node<'_> {
    fn into_target(self) -> Target {
        let text = self.attr("href").or_else(|| self.attr("src"));
        text.or_else(|| Some(self.get()).filter(|text| !text.starts_with('<'))).into_target()
    }
}

/// A selection leads where its first match does.
impl IntoTarget for Selection<'_> {
    fn into_target(self) -> Target {
        self.first().into_target()
    }
}
