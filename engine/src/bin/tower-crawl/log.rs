//! Logs to standard error.

use std::fmt::Write;

use tower_crawl::{Result, Settings};
use tracing::{Event, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let _ = if field.name() == "message" {
                write!(line, " {value:?}")
            } else {
                write!(line, " {field}={value:?}")
            };
        });
        eprintln!("{line}");
    }
}

pub(crate) fn start(settings: &Settings) -> Result {
    let level: LevelFilter =
        settings.get::<String>("LOG_LEVEL")?.to_uppercase().replace("WARNING", "WARN").parse()?;
    let subscriber =
        tracing_subscriber::registry().with(Lines).with(Targets::new().with_target("tower_crawl", level));
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}
