//! Telling logs, stats and observers what became of each item.

use std::borrow::Cow;

use super::dead_letters::{self, Origin};
use crate::{DropReason, Stats, error::guarded, stage::Work};

/// What became of an item. Items are given as JSON text.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The item passed every stage.
    #[non_exhaustive]
    Scraped {
        /// The item as the last stage left it.
        item: &'a str,
    },
    /// A stage dropped the item.
    #[non_exhaustive]
    Dropped {
        /// The item as it entered the pipeline.
        item: &'a str,
        /// The stage's reason.
        reason: &'a DropReason,
    },
    /// A stage failed on the item, or a sink refused it. It is now a dead letter.
    #[non_exhaustive]
    Failed {
        /// The item as it entered the pipeline, or the row that the sink refused.
        item: &'a str,
        /// The stage or sink.
        at: &'a str,
        /// The cause.
        error: &'a str,
    },
}

pub(super) type Observer = Box<dyn Fn(Event<'_>) + Send + Sync>;

pub(crate) struct Reporter {
    pub(crate) stats: Stats,
    pub(super) observers: Vec<Observer>,
}

fn text(json: &[u8]) -> Cow<'_, str> {
    if json.is_empty() { "null".into() } else { String::from_utf8_lossy(json) }
}

impl Reporter {
    #[inline]
    pub(super) fn scraped(&self, work: &mut Work) {
        work.output.tally.scraped += 1;
        tracing::debug!(item = %text(&work.scratch), "Scraped");
        if !self.observers.is_empty() {
            self.tell(Event::Scraped { item: &text(&work.scratch) });
        }
    }

    pub(crate) fn dropped(&self, reason: &DropReason, work: &mut Work) {
        let item = &*text(&work.source);
        tracing::warn!(%item, "Dropped: {}", reason.message);
        work.output.tally.dropped += 1;
        self.stats.inc(&format!("item_dropped_reasons_count/{}", reason.kind));
        self.tell(Event::Dropped { item, reason });
    }

    #[cold]
    pub(crate) fn failed(&self, stage: &str, error: &str, work: &mut Work) {
        work.output.tally.failed += 1;
        self.dead_letter(Origin::Stage, stage, error, &text(&work.source), &mut work.output.dead_letters);
    }

    pub(super) fn dead_letter(&self, origin: Origin, at: &str, error: &str, item: &str, file: &mut Vec<u8>) {
        tracing::error!(%item, "Error processing an item in {at}: {error}");
        dead_letters::encode(origin, at, error, item, file);
        self.tell(Event::Failed { item, at, error });
    }

    fn tell(&self, event: Event<'_>) {
        for observer in &self.observers {
            let told = guarded(|| {
                observer(event);
                Ok(())
            });
            if let Err(error) = told {
                tracing::error!("An item observer {error}");
            }
        }
    }
}
