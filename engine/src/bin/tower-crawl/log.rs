//! Logs to standard error, as text or JSON.

use std::{
    fmt::{self, Display, Write},
    sync::OnceLock,
};

use indicatif::ProgressBar;
use serde_json::{Map, Value, json};
use tower_crawl::{Result, Settings, middleware::retry::LogLevel};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*, registry::LookupSpan};

use crate::terminal::{self, inert};

/// The target of events that are read as prose, with no time or level before them.
pub(crate) const PLAIN: &str = "tower_crawl::summary";

static IS_JSON: OnceLock<bool> = OnceLock::new();
/// The progress display, which log lines must go above.
pub(crate) static DISPLAY: OnceLock<ProgressBar> = OnceLock::new();

pub(crate) fn is_json() -> bool {
    IS_JSON.get() == Some(&true)
}

pub(crate) fn start(settings: &Settings) -> Result {
    let name: String = settings.get("LOG_LEVEL")?;
    let given = name.trim().parse::<u64>().map_or_else(|_| name.trim().into(), Value::from);
    let level = match LogLevel::try_from(given) {
        Ok(LogLevel::Debug) => Level::DEBUG,
        Ok(LogLevel::Info) => Level::INFO,
        Ok(LogLevel::Warning) => Level::WARN,
        Ok(_) => Level::ERROR,
        Err(cause) => return Err(format!("the setting LOG_LEVEL is {name:?}: {cause}").into()),
    };
    let _ = IS_JSON.set(settings.get("LOG_JSON")?);
    install(Lines, level)
}

/// Sends our own crates' events to `layer`. Those of other crates do not mask secrets.
pub(crate) fn install(layer: impl Layer<tracing_subscriber::Registry> + Send + Sync, level: Level) -> Result {
    let ours = Targets::new().with_target("tower_crawl", level);
    Ok(tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer).with(ours))?)
}

/// The error that ends the command. It may have several lines, to point at a place in an expression.
pub(crate) fn fatal(error: &dyn Display) {
    let message = format!("{error:#}");
    if is_json() {
        return tracing::error!("{message}");
    }
    terminal::note(format_args!("error: {}", message.lines().map(inert).collect::<Vec<_>>().join("\n")));
}

/// The fields of an event or a span.
#[derive(Clone, Default)]
pub(crate) struct Fields {
    pub(crate) message: String,
    pub(crate) others: Map<String, Value>,
}

impl Fields {
    pub(crate) fn of(event: &Event<'_>) -> Self {
        let mut fields = Self::default();
        event.record(&mut fields);
        fields
    }

    fn put(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(message)) => self.message = message,
            (name, value) => drop(self.others.insert(name.into(), value)),
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.put(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.put(field, value);
    }
}

impl Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&inert(&self.message))?;
        self.others.iter().try_for_each(|(name, value)| match value {
            Value::String(text) => write!(f, " {name}={}", inert(text)),
            other => write!(f, " {name}={other}"),
        })
    }
}

struct Lines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        context.span(id).inspect(|span| span.extensions_mut().insert(fields));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (mut fields, about) = (Fields::of(event), event.metadata());
        for span in context.event_scope(event).into_iter().flatten() {
            for (name, value) in span.extensions().get::<Fields>().into_iter().flat_map(|it| &it.others) {
                fields.others.entry(name).or_insert_with(|| value.clone());
            }
        }
        let level = if *about.level() == Level::WARN { "WARNING" } else { about.level().as_str() };
        let time = jiff::Timestamp::now();
        let line = if is_json() {
            let mut line = json!({"time": format!("{time:.3}"), "level": level, "target": about.target()});
            line["message"] = fields.message.into();
            line["fields"] = fields.others.into();
            terminal::json(&line)
        } else if about.target() == PLAIN {
            let mark = if *about.level() < Level::INFO { "problem: " } else { "" };
            let mut line = format!("{mark}{}", inert(&fields.message));
            if let Some(Value::String(advice)) = fields.others.get("advice") {
                let _ = write!(line, "\n         {}", inert(advice));
            }
            line
        } else {
            format!("{time:.0} {level} {fields}")
        };
        match DISPLAY.get() {
            Some(display) => display.suspend(|| terminal::note(line)),
            None => terminal::note(line),
        }
    }
}
