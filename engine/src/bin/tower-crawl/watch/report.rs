//! `--report`: one page with no scripts, which loads nothing.

use std::fmt::Write;

use tower_crawl::Stats;

use super::{
    Summary, breakdown,
    chart::{Series, chart},
    timeline::{CLASSES, Sample, Samples},
};
use crate::terminal::{counted, inert, number};

const MOST_HOSTS: usize = 50;

/// Any text, as HTML that shows it.
fn text(raw: &str) -> String {
    quick_xml::escape::escape(inert(raw)).into_owned()
}

/// The cells are HTML.
fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: String = rows.into_iter().map(|row| format!("<tr><td>{}", row.join("<td>"))).collect();
    format!("<table><thead><tr><th>{}<tbody>{rows}</table>", head.join("<th>"))
}

fn counts(title: &str, noun: &str, counts: &[(String, u64)]) -> String {
    if counts.is_empty() {
        return String::new();
    }
    let rest: u64 = counts.iter().skip(MOST_HOSTS).map(|(_, count)| count).sum();
    let rows = counts.iter().take(MOST_HOSTS).map(|(name, count)| [text(name), number(*count)]);
    let rows = rows.chain((rest > 0).then(|| ["all others".into(), number(rest)]));
    format!("<section><h2>{title}</h2>{}</section>", table([noun, "Requests"], rows))
}

fn per_second<'a>(name: &'a str, colour: &'a str, count: impl Fn(&Sample) -> u64 + 'static) -> Series<'a> {
    let rate = move |then: &Sample, now: &Sample| {
        Some(count(now).saturating_sub(count(then)) as f64 / (now.seconds - then.seconds).max(1e-6))
    };
    (name, colour, Box::new(rate))
}

pub(crate) fn render(summary: &Summary, samples: &Samples, stats: &Stats) -> String {
    let name = text(&summary.name);
    let began = stats.get("start_time").and_then(|time| time.as_str()?.parse::<jiff::Timestamp>().ok());
    let began =
        began.map(|time| time.strftime("Began %Y-%m-%d %H:%M:%S UTC. ").to_string()).unwrap_or_default();
    let mut body = format!("<h1>{name}</h1><p>{began}{}</p><dl>", text(&summary.totals));
    let tiles = [
        ("Pages", "page_count"),
        ("Items", "item_scraped_count"),
        ("Failed requests", "request_failed_count"),
        ("Retries", "retry/count"),
    ];
    for (label, stat) in tiles {
        let _ = write!(body, "<div><dt>{label}<dd>{}</div>", number(stats.count(stat)));
    }
    body += "</dl>";
    if !summary.problems.is_empty() {
        let problems = summary
            .problems
            .iter()
            .map(|it| format!("<li><b>{}</b><br>{}", text(&it.what), text(&it.advice)));
        let _ =
            write!(body, r#"<h2>Problems</h2><ul class="problems">{}</ul>"#, problems.collect::<String>());
    }

    let throughput =
        [per_second("pages", "blue", |it| it.pages), per_second("items", "green", |it| it.items)];
    body += &chart("Throughput, a second", samples, &throughput);
    let latency = [("median", "blue", 0.5), ("95th percentile", "amber", 0.95)].map(
        |(name, colour, share)| -> Series<'_> {
            (name, colour, Box::new(move |then, now| now.latency(then, share)))
        },
    );
    body += &chart("Latency, in milliseconds", samples, &latency);
    let classes = CLASSES.into_iter().zip(["green", "blue", "amber", "red", "grey"]).enumerate();
    let classes =
        classes.filter(|(at, _)| *at == 0 || samples.0.iter().any(|sample| sample.classes[*at] > 0));
    let statuses: Vec<_> =
        classes.map(|(at, (name, colour))| per_second(name, colour, move |it| it.classes[at])).collect();
    body += &chart("Statuses, a second", samples, &statuses);

    body += r#"<div class="columns">"#;
    body += &counts("Failures by host", "Host", &breakdown(stats, "request_failed_host_count/"));
    body += &counts("Failures by kind", "Kind", &breakdown(stats, "request_failed_reasons_count/"));
    body += &counts("Responses by status", "Status", &breakdown(stats, "downloader/response_status_count/"));
    body += "</div>";
    for rule in summary.rules.iter().filter(|rule| !rule.fields.is_empty()) {
        let rows = rule.fields.iter().map(|field| {
            let percent = (field.filled * 1000 / rule.items.max(1)) as f64 / 10.0;
            [
                text(&field.name),
                format!(r#"<meter max="100" value="{percent}"></meter> {percent}%"#),
                number(field.filled),
            ]
        });
        let (table, items) = (table(["Field", "Filled", "Items"], rows), counted(rule.items, "item"));
        let _ = write!(
            body,
            r#"<h2>Fields of the rule on line {}, in {items}</h2><div class="fields">{table}</div>"#,
            rule.line
        );
    }
    let all = stats.snapshot().into_iter();
    let all = all.map(|(name, value)| {
        [text(&name), text(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))]
    });
    let _ =
        write!(body, "<details><summary>All statistics</summary>{}</details>", table(["Name", "Value"], all));

    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{name}: crawl report</title>\n<style>\n{}</style>\n<main>{body}</main>\n</html>\n",
        include_str!("report.css")
    )
}
