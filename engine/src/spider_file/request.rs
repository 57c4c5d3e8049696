//! A request written as data.

use http::Method;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use super::{
    args::Args,
    schema::{plain, text_of},
};
use crate::{BoxError, Page, Request};

/// A request as a spider file's `[[requests]]` or a line of `tower-crawl fetch --requests` has it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestSpec {
    pub(super) url: String,
    method: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    headers: Map<String, Value>,
    body: Option<String>,
    pub(super) json: Option<Value>,
    pub(super) form: Option<Map<String, Value>>,
    cookies: Option<Value>,
    #[serde(default, deserialize_with = "or_default")]
    meta: Map<String, Value>,
    #[serde(default, deserialize_with = "whole_number")]
    priority: i32,
    #[serde(default, deserialize_with = "or_default")]
    dont_filter: bool,
    /// The requests that `tower-crawl fetch` makes from this one's page.
    #[serde(default, deserialize_with = "or_default")]
    pub then: Vec<RequestSpec>,
}

/// A table that is exported as JSON has null in each empty cell.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// A column with an empty cell is often exported as fractions.
fn whole_number<'de, D: Deserializer<'de>>(from: D) -> Result<i32, D::Error> {
    match or_default::<_, f64>(from)? {
        number if f64::from(number as i32) == number => Ok(number as i32),
        number => Err(de::Error::invalid_value(de::Unexpected::Float(number), &"a whole number of 32 bits")),
    }
}

/// A name with a list of values stands once for each.
fn pairs(table: &Map<String, Value>) -> impl Iterator<Item = (&String, String)> {
    table.iter().flat_map(|(name, value)| {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().filter(|value| !value.is_null()).map(move |value| (name, text_of(value)))
    })
}

impl RequestSpec {
    /// A GET request.
    pub fn get(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// The URL, as written.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The request's keys.
    pub fn meta(&self) -> crate::Meta {
        let meta = crate::Meta::new();
        let cookies = self.cookies.iter().map(|cookies| ("cookies", cookies));
        for (name, value) in self.meta.iter().map(|(name, value)| (&**name, value)).chain(cookies) {
            meta.set_json(name, value.clone());
        }
        meta
    }

    /// The request, with its URL resolved against `page` if there is one. With `json` or `form` and no
    /// `method`, it is a POST.
    ///
    /// # Errors
    /// If it cannot be sent.
    pub fn request<V>(&self, visit: V, page: Option<&Page>) -> Result<Request<V>, BoxError> {
        let request = Request::get(self.url.trim(), visit).priority(self.priority);
        let mut request =
            pairs(&self.headers).fold(request, |request, (name, value)| request.header(name, value));
        (request.meta, request.dont_filter) = (self.meta(), self.dont_filter);
        request = match (&self.body, &self.json, &self.form) {
            (None, None, None) => request,
            (Some(body), None, None) => request.body(body.clone()),
            (None, Some(json), None) => request.json(json).method(Method::POST),
            (None, None, Some(form)) => request.form(pairs(form)).method(Method::POST),
            _ => return Err("a request can have only one of `body`, `json` and `form`".into()),
        };
        if let Some(method) = &self.method {
            let known = Method::from_bytes(method.trim().to_ascii_uppercase().as_bytes());
            request = request.method(known.map_err(|_| format!("{method:?} is not an HTTP method"))?);
        }
        request.resolve(page)?;
        Ok(request)
    }

    /// The same request with the spider's arguments in their places.
    pub(super) fn filled(&self, args: &Args<'_>) -> Result<Self, String> {
        if !self.then.is_empty() {
            return Err("`then` is for `tower-crawl fetch`; a spider follows links by its rules".into());
        }
        let mut spec = Self { url: args.url(&self.url)?, ..self.clone() };
        let tables = [&mut spec.headers, &mut spec.meta].into_iter().chain(&mut spec.form);
        for value in tables.flat_map(Map::values_mut).chain(&mut spec.json).chain(&mut spec.cookies) {
            *value = plain(value.take());
            args.json(value)?;
        }
        Ok(spec)
    }

    /// The same request for a later page: its cookies are in the jar by now, and may have changed there.
    pub(super) fn again(&self, url: &str) -> Self {
        Self { url: url.into(), cookies: None, dont_filter: false, ..self.clone() }
    }

    /// Keeps the headers and keys, for a GET of another URL.
    pub(super) fn into_get(self) -> Self {
        Self { method: None, body: None, json: None, form: None, ..self }
    }
}

impl std::fmt::Debug for RequestSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RequestSpec").field("meta", &self.meta()).finish_non_exhaustive()
    }
}
