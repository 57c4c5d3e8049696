//! `explain`: one request, told through the layers' ordinary debug events.

use std::sync::{Mutex, PoisonError};

use http::{HeaderMap, StatusCode, header::SET_COOKIE};
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use tower_crawl::{Meta, Result, middleware::urls, spider_file::RequestSpec};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{Layer, layer::Context};

use crate::{
    args::ExplainArgs,
    config,
    exit::Exit,
    log::{self, Fields},
    one_page,
    terminal::{self, inert},
};

/// Prints each event as it happens, so that a request that hangs shows where.
struct Account {
    started: Instant,
    place: Mutex<Place>,
}

#[derive(Default)]
struct Place {
    redirects: usize,
    /// Whether the events are those of the request for robots.txt.
    in_robots: bool,
}

impl<S: Subscriber> Layer<S> for Account {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut path = event.metadata().target().split("::");
        let layer = match (path.next(), path.next()) {
            (Some("tower_crawl_middleware"), Some("follow")) => "redirect",
            (Some("tower_crawl_middleware"), Some(module)) => module,
            (_, Some("download")) => path.next().unwrap_or("engine"),
            _ => "engine",
        };
        let (fields, mut place) =
            (Fields::of(event), self.place.lock().unwrap_or_else(PoisonError::into_inner));
        let field = |name| fields.others.get(name);
        place.in_robots &= !(layer == "robots" && field("agent").is_some());
        let (milliseconds, indent) =
            (self.started.elapsed().as_secs_f64() * 1e3, if place.in_robots { "| " } else { "" });
        let mut lines = vec![format!("{milliseconds:9.1} ms  {indent}{layer:<16}{fields}")];
        match (field("to").and_then(Value::as_str), field("retry_times").and_then(Value::as_u64)) {
            _ if place.in_robots => {}
            (Some(to), _) if layer == "redirect" => {
                place.redirects += 1;
                lines.push(format!("\nHop {}: {}", place.redirects + 1, inert(to)));
            }
            (_, Some(retries)) => {
                lines.push(format!("\nHop {}, attempt {}", place.redirects + 1, retries + 1))
            }
            _ => place.in_robots = layer == "robots" && field("origin").is_some(),
        }
        // The last lines find out again if the reader has gone.
        let _ = terminal::print_lines(lines);
    }
}

pub(crate) fn run(args: &ExplainArgs) -> Result<Exit> {
    let (settings, _) = args.settings.gather(config::ONE_OFF)?;
    let json_or_text = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    let meta: Map<_, _> = args.meta.iter().map(|(name, text)| (name.clone(), json_or_text(text))).collect();
    let method = args.method.as_deref().or(args.body.as_ref().map(|_| "POST"));
    let spec: RequestSpec =
        serde_json::from_value(json!({"url": args.url, "method": method, "body": args.body, "meta": meta}))?;
    let mut request = spec.request((), None)?;
    for header in &args.headers {
        let (name, value) = header.split_once(':').ok_or("a header must be written as `Name: value`")?;
        request = request.header(name.trim(), value.trim());
    }

    let started = Instant::now();
    log::install(Account { started, place: Mutex::default() }, Level::DEBUG)?;
    terminal::print_lines([format!("Hop 1: {} {}", request.http_method(), urls::printable(request.url()))])?;
    let outcome = one_page::fetch(request, settings)?;
    let took = format!("{:.1} ms", started.elapsed().as_secs_f64() * 1e3);
    let mut lines = Vec::new();
    match &outcome {
        Ok(page) => {
            let size = terminal::counted(page.body().len() as u64, "byte");
            lines.push(format!("Result after {took}: {size} from {}", urls::printable(page.url())));
            lines.extend(head(page.status(), page.headers()));
            lines.extend(page.extensions().get().into_iter().flat_map(keys));
        }
        Err(failure) => {
            lines.push(format!("Failed after {took}, as {}: {:#}", failure.error.kind(), failure.error));
            lines.extend(failure.error.response().into_iter().flat_map(|it| head(it.status(), it.headers())));
            lines.extend(keys(&failure.meta));
        }
    }
    terminal::print_lines(std::iter::once("".into()).chain(lines.iter().map(|line| inert(line))))?;
    Ok(if outcome.is_ok() { Exit::Done } else { Exit::NothingFetched })
}

fn head(status: StatusCode, headers: &HeaderMap) -> impl Iterator<Item = String> {
    let is_secret =
        |name: &str| ["auth", "token", "secret", "key", "session"].iter().any(|word| name.contains(word));
    let lines = headers.iter().map(move |(name, value)| {
        let value = String::from_utf8_lossy(value.as_bytes());
        match value.split_once('=') {
            Some((cookie, _)) if name == SET_COOKIE => format!("  {name}: {cookie}=***"),
            _ if name == SET_COOKIE || name != "www-authenticate" && is_secret(name.as_str()) => {
                format!("  {name}: ***")
            }
            _ => format!("  {name}: {value}"),
        }
    });
    std::iter::once(format!("  {status}")).chain(lines)
}

fn keys(meta: &Meta) -> impl Iterator<Item = String> {
    let lines = meta.printable().into_iter().map(|(name, value)| format!("  {name} = {value}"));
    std::iter::once("Meta:".into()).chain(lines)
}
