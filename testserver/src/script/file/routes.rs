//! A script's `[[routes]]`.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Scope, Seconds, at_most_one, replies::ReplySpec, scope::Headers};
use crate::{
    Faults, Folder, Httpbin, Respond, Route, Sequence, Shop, When,
    script::faults::{RATES, valid_rates},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteSpec {
    when: String,
    host: Option<String>,
    #[serde(default)]
    request_headers: Headers,
    #[serde(default)]
    at_proxy: bool,
    expect: Option<usize>,

    reply: Option<ReplySpec>,
    #[serde(default)]
    replies: Vec<ReplySpec>,
    #[serde(default)]
    per_url: bool,
    shop: Option<ShopSpec>,
    folder: Option<PathBuf>,
    #[serde(default)]
    httpbin: bool,

    #[serde(default)]
    faults: Vec<ReplySpec>,
    #[serde(default)]
    seed: u64,
    at_most: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ShopSpec {
    products: usize,
    per_page: Option<usize>,
    #[serde(default)]
    seed: u64,
    crawl_delay: Option<Seconds>,
}

impl RouteSpec {
    pub(super) fn build(self, scope: &Scope<'_>) -> Result<Route, String> {
        let when = self.when(scope)?;
        let answers = self.answers(scope, &when)?;
        let route = if self.faults.is_empty() {
            Route::new(when, Box::new(answers))
        } else {
            Route::new(when, Box::new(self.with_faults(answers, scope)?))
        };
        Ok(self.expect.into_iter().fold(route, Route::expect))
    }

    fn when(&self, scope: &Scope<'_>) -> Result<When, String> {
        let mut when = When::parse(&scope.expand_all(&self.when)?)?;
        if let Some(host) = self.host.as_deref().map(str::trim) {
            when = match scope.hosts.iter().find(|(name, _)| name == host) {
                Some((_, endpoint)) => {
                    let listener = endpoint.addr.to_string();
                    when.matching(move |request| request.listener() == listener)
                }
                None if host.contains(['.', ':']) || host == "localhost" => when.host(host),
                None => return Err(scope.no_such_host(host)),
            };
        }
        let when = scope
            .headers(&self.request_headers)?
            .iter()
            .fold(when, |when, (name, value)| when.header(name, value));
        Ok(if self.at_proxy { when.at_proxy() } else { when })
    }

    /// The replies in order, and then the site, if there is one.
    fn answers(&self, scope: &Scope<'_>, when: &When) -> Result<Sequence, String> {
        at_most_one(&[("reply", self.reply.is_some()), ("replies", !self.replies.is_empty())])?;
        at_most_one(&[
            ("shop", self.shop.is_some()),
            ("folder", self.folder.is_some()),
            ("httpbin", self.httpbin),
        ])?;
        let mut sequence = None;
        for reply in self.reply.iter().chain(&self.replies) {
            if reply.rate.is_some() {
                return Err("`rate` belongs in `faults`".to_owned());
            }
            sequence = Some(append(sequence, reply.build(scope)?).times(reply.times.unwrap_or(1)));
        }
        let sequence = if let Some(spec) = &self.shop {
            let shop =
                spec.per_page.into_iter().fold(Shop::new(spec.products).seed(spec.seed), Shop::per_page);
            append(sequence, spec.crawl_delay.map_or(shop, |delay| shop.crawl_delay(delay.0)))
        } else if let Some(folder) = &self.folder {
            let folder = Folder::new(scope.folder.join(folder)).map_err(|error| error.to_string())?;
            append(sequence, folder.under(&when.directory()))
        } else if self.httpbin {
            append(sequence, Httpbin)
        } else {
            sequence.ok_or("a route needs `reply`, `replies`, `shop`, `folder` or `httpbin`")?
        };
        Ok(if self.per_url { sequence.per_url() } else { sequence })
    }

    fn with_faults(&self, answers: Sequence, scope: &Scope<'_>) -> Result<Faults, String> {
        let rates = self.faults.iter().map(|fault| fault.rate.filter(|_| fault.times.is_none()));
        let rates: Vec<f64> =
            rates.collect::<Option<_>>().ok_or("each of `faults` needs a `rate`, and takes no `times`")?;
        if !valid_rates(rates.iter().copied()) {
            return Err(RATES.to_owned());
        }
        let faults = Faults::new(answers).seed(self.seed).at_most(self.at_most.unwrap_or(usize::MAX));
        self.faults
            .iter()
            .zip(rates)
            .try_fold(faults, |faults, (fault, rate)| Ok(faults.rate(rate, fault.build(scope)?)))
    }
}

fn append(sequence: Option<Sequence>, next: impl Respond) -> Sequence {
    match sequence {
        Some(sequence) => sequence.then(next),
        None => Sequence::new(next),
    }
}
