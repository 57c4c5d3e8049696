//! The request for the next page of a listing or an API.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    RequestSpec,
    schema::text_of,
    selector::{Reading, Scope, Selector, is_filled},
};
use crate::{
    Meta, Request, Result, Url,
    middleware::{key, redirect::RedirectUrls, urls},
    spider::is_followable,
};

key!(
    /// The index of the `[[requests]]` entry that this page, or the first of its series, came from.
    pub(super) FromRequest, "_from_request", usize
);
key!(Turned, "_turned", Turn);

#[derive(Clone, Serialize, Deserialize)]
struct Turn {
    /// What the parameter was set to.
    value: Value,
    /// A hash of the items of the page before.
    before: u64,
}

pub(super) enum Next {
    /// A URL on the page.
    Link(Selector),
    /// A value on the page, which goes into a parameter.
    Cursor(Selector, String),
    /// A parameter that counts pages.
    Count(String),
}

impl Next {
    pub(super) fn new(selector: Option<Selector>, param: Option<String>) -> Result<Self> {
        Ok(match (selector, param) {
            (Some(mut link), None) => {
                link.absolute = true;
                Self::Link(link)
            }
            (Some(cursor), Some(param)) => Self::Cursor(cursor, param),
            (None, Some(param)) => Self::Count(param),
            (None, None) => return Err("`next` needs a selector, a `param`, or both".into()),
        })
    }

    /// `items` are this page's, which go if it only repeats the one before. `starts` are the file's `[[requests]]`.
    pub(super) fn request<V>(
        &self,
        reading: &Reading<'_>,
        meta: &Meta,
        items: &mut Vec<super::Item>,
        starts: &[(Url, RequestSpec)],
        visit: V,
    ) -> Result<Option<Request<V>>> {
        let (page, from) = (reading.page, meta.get(FromRequest)?);
        let first_value = |selector: &Selector| -> Result<Option<Value>> {
            Ok(selector.values(reading, &Scope::Page)?.into_iter().find(|it| is_filled(it) && *it != false))
        };
        // The first request's headers and body go nowhere but to its own origin.
        let like_first = |url: &Url| {
            let first = from.and_then(|index| starts.get(index));
            let first = first.filter(|(own, _)| urls::origin(own) == urls::origin(url));
            first.map_or_else(|| RequestSpec::get(url.as_str()), |(_, first)| first.again(url.as_str()))
        };
        // After a redirect to another origin, the series goes on where it was asked for.
        let asked = meta.get(RedirectUrls)?.and_then(|chain| Url::parse(chain.first()?).ok());
        let here = asked.as_ref().filter(|asked| asked.origin() != page.url().origin()).unwrap_or(page.url());
        let (spec, turn) = match self {
            Self::Link(selector) => {
                let url = first_value(selector)?.and_then(|link| Url::parse(link.as_str()?).ok());
                let Some(url) = url.filter(|url| is_followable(page.url(), url)) else {
                    return Ok(None);
                };
                (like_first(&url).into_get(), None)
            }
            Self::Cursor(selector, param) => {
                let Some(value) = first_value(selector)? else { return Ok(None) };
                (with_param(like_first(here), here, param, value), None)
            }
            Self::Count(param) => {
                let values: Vec<_> = items.iter().map(|item| &item.values).collect();
                let (before, last) = (xxh3_64(&serde_json::to_vec(&values)?), meta.get(Turned)?);
                // A server that ignores the parameter, or stays on its last page, would never run out.
                if items.is_empty() || last.as_ref().is_some_and(|last| last.before == before) {
                    items.clear();
                    return Ok(None);
                }
                let mut spec = like_first(here);
                let in_query = || here.query_pairs().find(|(name, _)| name == param).map(|(_, it)| it.into());
                let now = last
                    .map(|last| last.value)
                    .or_else(|| in_body(&mut spec, param).cloned())
                    .or_else(in_query);
                let now = now.unwrap_or(1.into());
                let number = text_of(&now).trim().parse::<u32>().map(|number| u64::from(number) + 1);
                let number = number.map_err(|_| format!("`{param}` is {now}, which is no page number"))?;
                let value = if now.is_string() { number.to_string().into() } else { Value::from(number) };
                (with_param(spec, here, param, value.clone()), Some(Turn { value, before }))
            }
        };
        let request = spec.request(visit, Some(page))?;
        from.into_iter().for_each(|index| request.meta.set(FromRequest, index));
        turn.into_iter().for_each(|turn| request.meta.set(Turned, turn));
        Ok(Some(request))
    }
}

/// A form's field, or a JSON body's, where dots lead into objects.
fn in_body<'a>(spec: &'a mut RequestSpec, param: &str) -> Option<&'a mut Value> {
    match (&mut spec.json, &mut spec.form) {
        (Some(json), _) => param.split('.').try_fold(json, |value, name| value.get_mut(name)),
        (_, form) => form.as_mut()?.get_mut(param),
    }
}

/// Sets the parameter where it stands already. A new one goes into the body, if there is one.
fn with_param(mut spec: RequestSpec, url: &Url, param: &str, value: Value) -> RequestSpec {
    let is_param = |pair: &str| url::form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name == param);
    let pairs = || url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    if !pairs().any(is_param) || in_body(&mut spec, param).is_some() {
        let place = match (&mut spec.json, &mut spec.form) {
            (Some(json), _) => param.split('.').try_fold(json, |value, name| {
                Some(value.as_object_mut()?.entry(name).or_insert_with(|| serde_json::Map::new().into()))
            }),
            (_, form) => form.as_mut().map(|form| form.entry(param).or_insert(Value::Null)),
        };
        if let Some(place) = place {
            *place = value;
            return spec;
        }
    }
    let others = pairs().filter(|pair| !is_param(pair)).collect::<Vec<_>>().join("&");
    let mut url = url.clone();
    url.set_query(Some(&others));
    url.query_pairs_mut().append_pair(param, &text_of(&value));
    spec.url = url.into();
    spec
}
