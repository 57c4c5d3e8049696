//! What a healthy crawl gives, so that one that a redesign has broken does not pass in silence.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Error, Stats};

/// Expectations of a crawl. Each breach is in the [`Report`](crate::Report), and counted in `expect/breaches`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    min_items: u64,
    max_failure_share: Option<Share>,
    fields: BTreeMap<String, Share>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
struct Share(f64);

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0)
            .contains(&share)
            .then_some(Self(share))
            .ok_or("expected a share from 0 to 1, such as 0.95")
    }
}

impl Expect {
    /// Nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The least number of items.
    #[must_use]
    pub fn min_items(self, min_items: u64) -> Self {
        Self { min_items, ..self }
    }

    /// The greatest share, from 0 to 1, of requests that fail for good or whose callback does. Those that
    /// robots.txt forbids do not count.
    #[must_use]
    pub fn max_failure_share(self, share: f64) -> Self {
        Self { max_failure_share: Some(Share(share)), ..self }
    }

    /// The least share, from 0 to 1, of items that have this field filled. It needs
    /// [`Pipeline::count_fields`](crate::Pipeline::count_fields) as the last stage.
    #[must_use]
    pub fn field(mut self, name: impl Into<String>, share: f64) -> Self {
        self.fields.insert(name.into(), Share(share));
        self
    }

    /// The fields that it has a share for.
    #[cfg(feature = "spider-file")]
    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let mut shares = self.max_failure_share.iter().chain(self.fields.values());
        shares.try_for_each(|Share(share)| {
            Share::try_from(*share)
                .map(drop)
                .map_err(|cause| Error::config(format_args!("the expectation {share}"), cause))
        })
    }

    pub(crate) fn breaches(&self, stats: &Stats) -> Vec<String> {
        let mut breaches = Vec::new();
        let mut breach = |name: &str, message: String| {
            stats.inc("expect/breaches");
            stats.set(&format!("expect/breach/{name}"), message.clone());
            breaches.push(message);
        };
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let items = stats.count("item_scraped_count");
        if items < self.min_items {
            breach(
                "min_items",
                format!("{items} items were scraped, and at least {} were expected", self.min_items),
            );
        }
        let failed =
            stats.count("request_failed_count").saturating_sub(stats.count("robotstxt/forbidden_by_rule"));
        let failed = failed + stats.count("outage/abandoned");
        let (failures, requests) =
            (failed + stats.count("spider_exceptions/count"), failed + stats.count("page_count"));
        if let Some(Share(most)) = self.max_failure_share.filter(|most| share(failures, requests) > most.0) {
            breach(
                "max_failure_share",
                format!(
                    "{failures} of {requests} requests failed, and a share of at most {most} was expected"
                ),
            );
        }
        for (name, Share(least)) in &self.fields {
            let filled = stats.count(&format!("item_field_count/{name}"));
            if share(filled, items) < *least {
                let message = format!(
                    "`{name}` is filled in {filled} of {items} items, and a share of at least {least} was expected"
                );
                breach(&format!("fields/{name}"), message);
            }
        }
        breaches
    }
}
