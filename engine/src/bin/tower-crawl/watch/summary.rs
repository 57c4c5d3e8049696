//! What to say when a crawl has ended: problems first, each with what to do.

use std::{path::Path, time::Duration};

use tower_crawl::{
    Ending, Error, Report, Settings, Stats,
    spider_file::{RuleTally, SpiderFile},
};

use super::breakdown;
use crate::{
    config::is_given,
    exit::Exit,
    log::PLAIN,
    terminal::{self, counted, number},
};

pub(crate) struct Summary {
    pub(super) name: String,
    pub(super) problems: Vec<Problem>,
    pub(super) rules: Vec<RuleTally>,
    /// How it ended, and its totals.
    pub(super) totals: String,
}

pub(super) struct Problem {
    pub(super) what: String,
    pub(super) advice: String,
}

/// Counts that are problems: the stat, what it counts, what became of them, and what to do.
#[rustfmt::skip]
const COUNTED: &[(&str, &str, &str, &str)] = &[
    ("spider_exceptions/count", "page", "could not be scraped", "The errors above name each one."),
    ("request_invalid_count", "URL", "could not be requested", "The lines above name each one."),
    ("job/set_aside", "request", "kept ending its worker, and went to the job's failed requests", "The errors above name each one."),
    ("sitemap/error_count", "sitemap", "could not be read to the end", "The errors above name each one."),
    ("file_status_count/failed", "file", "could not be downloaded", "If they are on another host, add it to allowed_domains."),
    ("host_page_limit/request_ignored_count", "link", "went over HOST_PAGE_LIMIT", "Raise it, or keep traps out with `deny` and `ignore_params`."),
];

fn advice_for(kind: &str, stats: &Stats) -> &'static str {
    let statuses = breakdown(stats, "httperror/response_ignored_status_count/");
    match (kind, statuses.first().map_or("", |(status, _)| status)) {
        ("http_status", "401" | "403") => "The site refused. It may need a login, or may not allow crawlers.",
        ("http_status", "429" | "503") => "Slow down, with DOWNLOAD_DELAY or AUTOTHROTTLE_ENABLED.",
        ("http_status", "404" | "410") => "These are dead links, unless a start URL is among them.",
        ("connect" | "bind", _) => "Check the address, your network and any proxy.",
        ("tls", _) => "If the site has a private CA, name its certificate in SSL_CERT_FILE.",
        ("timeout", _) => "Lower CONCURRENT_REQUESTS_PER_DOMAIN, or raise DOWNLOAD_TIMEOUT.",
        ("too_large", _) => "Raise DOWNLOAD_MAXSIZE if you want these.",
        ("robots_forbidden", _) => {
            "robots.txt could not be fetched, which forbids the whole site. Check the address and your network."
        }
        ("forbidden_address", _) => {
            "A public page led to a private address. Add its host to allowed_domains if it is yours."
        }
        ("cache_miss", _) => "Unset HTTPCACHE_IGNORE_MISSING to fetch them.",
        _ => "`tower-crawl explain URL` shows what happens to one of them.",
    }
}

fn listed(counts: &[(String, u64)]) -> String {
    let shown: Vec<_> =
        counts.iter().take(4).map(|(name, count)| format!("{name}: {}", number(*count))).collect();
    shown.join(", ") + if counts.len() > shown.len() { ", ..." } else { "" }
}

impl Summary {
    pub(crate) fn new(
        result: &Result<Report, Error>,
        stats: &Stats,
        spider: Option<(&Path, &SpiderFile)>,
        feeds: &[String],
        settings: &Settings,
        exit: Exit,
    ) -> Self {
        let mut summary = Self {
            name: spider.map_or("fetch", |(_, file)| file.name()).into(),
            problems: Vec::new(),
            rules: spider.map(|(_, file)| file.tally(stats)).unwrap_or_default(),
            totals: totals(result, stats, feeds),
        };
        let is_job = ["JOBDIR", "REDIS_URL"].iter().any(|name| is_given(settings, name));
        match result {
            Ok(report) => summary.ending(report, is_job),
            Err(error) => {
                summary.add(format!("the crawl stopped: {error}"), "Put that right, and run it again.")
            }
        }
        let has_run = !result.as_ref().is_ok_and(|report| report.ending == Ending::AlreadyFinished);
        if let Some((path, _)) = spider.filter(|_| has_run) {
            summary.requests(stats, exit);
            // One worker of many sees only some of the pages.
            if is_given(settings, "REDIS_URL") {
                summary
                    .selectors(path, summary.rules.iter().filter(|rule| rule.items > 0).cloned().collect());
            } else if stats.count("page_count") > 0 {
                summary.selectors(path, summary.rules.clone());
            }
        }
        summary
    }

    fn add(&mut self, what: impl Into<String>, advice: impl Into<String>) {
        self.problems.push(Problem { what: what.into(), advice: advice.into() });
    }

    fn ending(&mut self, report: &Report, is_job: bool) {
        let resume = match is_job {
            true => "Run the same command to go on.",
            false => "With -s JOBDIR=FOLDER, a crawl can go on from where it stopped.",
        };
        if let Some(path) = report.dead_letters.as_deref().map(Path::display) {
            let advice = format!(
                "{path} has each with its error. Store them with `tower-crawl replay {path} -o TARGET`."
            );
            self.add(format!("{} could not be stored", counted(report.items_failed, "item")), advice);
        }
        match report.ending {
            Ending::Shutdown => self.add("the crawl was interrupted", resume),
            Ending::AlreadyFinished => {
                let advice =
                    "Pass --run-id ID to crawl afresh, or --retry-failed for the requests that failed.";
                return self.add("this job had already finished, so nothing was changed", advice);
            }
            Ending::HostsAway => {
                let left = counted(report.stats.count("outage/abandoned"), "request");
                self.add(
                    format!("hosts stayed away for HOST_OUTAGE_TIMEOUT, which left {left} unmade"),
                    resume,
                );
            }
            _ => {}
        }
        // With no page at all, a breach is only a symptom.
        for breach in report.breaches.iter().filter(|_| report.pages() > 0) {
            self.add(breach, "See whether the site has changed, or change [expect].");
        }
    }

    fn requests(&mut self, stats: &Stats, exit: Exit) {
        let (pages, failed) = (stats.count("page_count"), stats.count("request_failed_count"));
        let forbidden = stats.count("robotstxt/forbidden_by_rule");
        if pages == 0 && forbidden > 0 && forbidden == failed {
            let advice =
                "Start from pages that it allows. If the site's owner agrees, set ROBOTSTXT_OBEY to false.";
            self.add("robots.txt forbade every start URL", advice);
        } else if pages == 0 && failed == 0 && stats.count("offsite/filtered") > 0 {
            let advice =
                "Add the host to allowed_domains; `tower-crawl explain URL` shows where a URL leads.";
            self.add("every start URL is outside allowed_domains, or redirects out of them", advice);
        } else if exit == Exit::NothingFetched {
            self.add(
                "no page could be fetched",
                "`tower-crawl explain URL` shows what happens to a start URL.",
            );
        }
        for (kind, count) in breakdown(stats, "request_failed_reasons_count/") {
            let count = if kind == "robots_forbidden" { count.saturating_sub(forbidden) } else { count };
            let statuses = breakdown(stats, "httperror/response_ignored_status_count/");
            let detail =
                if kind == "http_status" { format!(" ({})", listed(&statuses)) } else { String::new() };
            if count > 0 {
                self.add(
                    format!("{} failed as {kind}{detail}", counted(count, "request")),
                    advice_for(&kind, stats),
                );
            }
        }
        for (stat, noun, fate, advice) in COUNTED.iter().filter(|(stat, ..)| stats.count(stat) > 0) {
            self.add(format!("{} {fate}", counted(stats.count(stat), noun)), *advice);
        }
    }

    fn selectors(&mut self, path: &Path, rules: Vec<RuleTally>) {
        let (path, try_it) = (
            path.display(),
            "Try it with `tower-crawl select URL`. Content that scripts add is not in the page.",
        );
        for rule in rules {
            let (line, pages, items) = (rule.line, counted(rule.pages, "page"), counted(rule.items, "item"));
            if rule.pages == 0 {
                let advice = "Check its `allow`, that no earlier rule takes its pages, and that the pages that link to them have `follow = true`.";
                self.add(format!("{path}:{line}: this rule took no page"), advice);
            } else if rule.items == 0 {
                self.add(format!("{path}:{line}: this rule made no item of {pages}"), try_it);
            }
            for field in rule.fields.iter().filter(|field| field.filled == 0 && rule.items > 0) {
                self.add(
                    format!("{path}:{}: the field `{}` never matched, in {items}", field.line, field.name),
                    try_it,
                );
            }
        }
    }

    pub(crate) fn log(&self, exit: Exit) {
        for Problem { what, advice } in &self.problems {
            match exit {
                Exit::Done => tracing::warn!(target: PLAIN, advice, "{what}"),
                _ => tracing::error!(target: PLAIN, advice, "{what}"),
            }
        }
        tracing::info!(target: PLAIN, "{}", self.totals);
    }
}

fn totals(result: &Result<Report, Error>, stats: &Stats, feeds: &[String]) -> String {
    let ending = match result.as_ref().map(|report| &report.ending) {
        Ok(Ending::AlreadyFinished) => return "Nothing was fetched.".into(),
        Ok(Ending::Finished) => "Finished".into(),
        Ok(Ending::Closed(reason)) => format!("Stopped by {}", reason.to_uppercase()),
        _ => "Stopped".to_owned(),
    };
    let seconds = stats.get("elapsed_time_seconds").and_then(|time| time.as_f64()).unwrap_or_default();
    let took = terminal::time(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    let (pages, items) =
        (counted(stats.count("page_count"), "page"), counted(stats.count("item_scraped_count"), "item"));
    let size = indicatif::DecimalBytes(stats.count("downloader/response_bytes"));
    let mut text = format!("{ending} after {took}: {pages} ({size}), and {items} for {}.", feeds.join(", "));
    let dropped = breakdown(stats, "item_dropped_reasons_count/");
    if !dropped.is_empty() {
        text += &format!(" Items dropped as {}.", listed(&dropped));
    }
    if let forbidden @ 1.. = stats.count("robotstxt/forbidden_by_rule") {
        text += &format!(" robots.txt forbade {}.", counted(forbidden, "URL"));
    }
    text
}
