//! The progress display on a terminal, and the periodic line elsewhere.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io::{self, IsTerminal},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep};
use tower_crawl::{Control, HostLoad, Result, Settings};

use crate::{
    log,
    terminal::{self, counted, number},
};

const REDRAW: Duration = Duration::from_secs(1);
/// The display's rates are over this many redraws.
const WINDOW: usize = 5;

pub(crate) enum Progress {
    Off,
    Display(&'static ProgressBar),
    Lines(Duration),
}

impl Progress {
    pub(crate) fn new(settings: &Settings, writes_stdout: bool) -> Result<Self> {
        let every = Duration::try_from_secs_f64(settings.get("LOGSTATS_INTERVAL")?)
            .map_err(|_| "the setting LOGSTATS_INTERVAL must be a number, 0 or more")?;
        if every.is_zero() || !tracing::enabled!(tracing::Level::INFO) {
            return Ok(Self::Off);
        }
        let display = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{msg}")?);
        // Items on the same screen, perhaps through a pipe, would be drawn over.
        let shares_screen = writes_stdout && (io::stdout().is_terminal() || !is_stdout_a_file());
        Ok(match display.is_hidden() || log::is_json() || shares_screen {
            true => Self::Lines(every.max(Duration::from_millis(10))),
            false => Self::Display(log::DISPLAY.get_or_init(|| display)),
        })
    }

    pub(crate) async fn show(&self, control: &Control) -> Infallible {
        let (every, window) = match self {
            Self::Off => return std::future::pending().await,
            Self::Display(_) => (REDRAW, WINDOW),
            Self::Lines(every) => (*every, 1),
        };
        let (stats, started) = (control.stats(), Instant::now());
        let sample = || (Instant::now(), stats.count("page_count"), stats.count("item_scraped_count"));
        super::begun(stats).await;
        let mut earlier = VecDeque::from([sample()]);
        loop {
            sleep(every).await;
            let ((now, pages, items), (then, pages_then, items_then)) = (sample(), earlier[0]);
            let rate =
                |count: u64, before: u64| count.saturating_sub(before) as f64 / (now - then).as_secs_f64();
            let line = format!(
                "{} ({:.1}/s), {} ({:.1}/s), {} queued, {} failed",
                counted(pages, "page"),
                rate(pages, pages_then),
                counted(items, "item"),
                rate(items, items_then),
                number(control.queued()),
                number(stats.count("request_failed_count") + stats.count("spider_exceptions/count")),
            );
            match self {
                Self::Display(display) => {
                    display.set_message(format!(
                        "{}  {line}{}",
                        terminal::time(now - started),
                        hosts(control)
                    ));
                }
                _ => tracing::info!("{line}"),
            }
            earlier.push_back((now, pages, items));
            earlier.drain(..earlier.len().saturating_sub(window));
        }
    }

    pub(crate) fn clear(&self) {
        if let Self::Display(display) = self {
            display.finish_and_clear();
        }
    }
}

fn is_stdout_a_file() -> bool {
    std::fs::metadata("/dev/stdout").is_ok_and(|about| about.is_file())
}

fn hosts(control: &Control) -> String {
    let line = |load: &HostLoad| {
        let (host, queued) = (terminal::inert(&load.host), number(load.queued));
        format!("\n  {host:<40.40} {:>4} in flight {queued:>10} queued", load.in_flight)
    };
    control.busiest_hosts().iter().take(5).map(line).collect()
}
