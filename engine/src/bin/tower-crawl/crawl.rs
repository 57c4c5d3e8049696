//! Runs a crawler from the command line: its outputs, its signals and its watchers.

use std::{
    io,
    path::{Path, PathBuf},
};

use tokio::runtime::Builder;
use tower_crawl::{
    Control, Crawler, Error, Feed, Result, Settings, Spider, pipeline::ErrorKind, spider_file::SpiderFile,
};

use crate::{
    args::CrawlArgs,
    config,
    exit::Exit,
    log, outputs,
    terminal::ReaderGone,
    watch::{Progress, Summary, Timeline, metrics, report},
};

pub(crate) fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(future);
    // A name lookup that timed out may still hold a thread.
    runtime.shutdown_background();
    result
}

pub(crate) struct Job<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) args: &'a CrawlArgs,
    /// Absent for `fetch`, whose failed requests are results.
    pub(crate) spider: Option<(&'a Path, &'a SpiderFile)>,
    /// The files that it reads, which no output may replace.
    pub(crate) inputs: Vec<PathBuf>,
}

impl Job<'_> {
    pub(crate) fn run<S: Spider>(self, mut crawler: Crawler<S>) -> Result<Exit> {
        let Self { settings, args, spider, mut inputs } = self;
        inputs.extend(config::shared_file(&args.settings, spider.map(|(path, _)| path)));
        let (mut given, configured) = outputs::feeds(settings, &args.replace, &args.append)?;
        if given.is_empty() && configured.is_empty() {
            given = outputs::feeds(settings, &[], &["-".into()])?.0;
        }
        let feeds = || given.iter().chain(&configured);
        let (names, only_stdout) =
            (feeds().map(Feed::name).collect::<Vec<_>>(), feeds().all(Feed::is_stdout));
        let extras: Vec<_> = args.stats.iter().chain(&args.report).map(PathBuf::as_path).collect();
        outputs::check_distinct(&inputs, &names.iter().map(PathBuf::from).collect::<Vec<_>>(), &extras)?;
        extras.iter().try_for_each(|path| outputs::check_writable(path))?;

        let control = crawler.control();
        let progress = Progress::new(settings, feeds().any(Feed::is_stdout))?;
        let mut timeline = args.report.as_ref().map(|_| Timeline::default());
        if let Some(timeline) = &timeline {
            crawler = crawler.layer(timeline.layer());
        }
        let crawler = given.into_iter().fold(crawler, Crawler::feed);
        let result = block_on(async {
            tokio::spawn(stop_on_signal(Signals::new()?, control.clone()));
            if let Some(port) = args.metrics {
                metrics::serve(port, settings, control.clone()).await?;
            }
            Ok(tokio::select! {
                result = crawler.run() => result,
                never = progress.show(&control) => match never {},
                never = Timeline::record(timeline.as_mut(), control.stats()) => match never {},
            })
        });
        progress.clear();
        let (result, stats) = (result?, control.stats());

        let has_begun = stats.get("start_time").is_some();
        let exit = result.as_ref().map_or(Exit::Error, |report| Exit::of(report, settings, spider.is_some()));
        let summary = Summary::new(&result, stats, spider, &names, settings, exit);
        let mut written = Vec::new();
        if let Some(path) = args.stats.as_ref().filter(|_| has_begun || result.is_ok()) {
            written.push(outputs::write(path, &format!("{:#}\n", serde_json::json!(stats.snapshot()))));
        }
        if let Some((path, timeline)) = args.report.as_ref().zip(timeline).filter(|_| has_begun) {
            written.push(outputs::write(path, &report::render(&summary, &timeline.finish(stats), stats)));
        }
        match result {
            Ok(_) => summary.log(exit),
            Err(Error::Pipeline(error)) if error.kind() == ErrorKind::ReaderGone && only_stdout => {
                return Err(ReaderGone.into());
            }
            Err(error) => return Err(error.into()),
        }
        written.into_iter().collect::<Result>().map(|()| exit)
    }
}

async fn stop_on_signal(mut signals: Signals, control: Control) {
    signals.next().await;
    tracing::warn!("finishing what is in flight; interrupt again to exit at once");
    control.shutdown();
    signals.next().await;
    log::DISPLAY.get().inspect(|display| display.finish_and_clear());
    std::process::exit(Exit::Interrupted as i32);
}

/// Ctrl-C and SIGTERM, which are caught from when this is made.
#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Ctrl-C, which is caught from when this is made.
#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
