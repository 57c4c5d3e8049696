#![doc = include_str!("jobs.md")]
#![cfg_attr(not(all(feature = "job-dir", feature = "redis")), allow(dead_code))]

#[cfg(feature = "job-dir")]
mod dir;
#[cfg(any(feature = "job-dir", feature = "redis"))]
mod durable;
mod keeper;
#[cfg(any(feature = "job-dir", feature = "redis"))]
mod record;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "job-dir", feature = "redis"))]
mod store;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub(crate) use self::keeper::{Carried, Keeper};
use crate::{
    Error, Feed, Settings,
    crawl::Crawl,
    frontier::{Frontier, Policy},
    pipeline::{Checkpoint, Durability},
    spider::Visit,
};

/// How far a job has come, as of its last checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Requests that wait.
    pub queued: u64,
    /// Requests that a worker holds.
    pub leased: u64,
    /// Requests whose links are queued and whose items are stored.
    pub done: u64,
    /// Requests that failed for good. `JOB_RETRY_FAILED` queues them again.
    pub failed: u64,
    /// Whether nothing is left to do.
    pub finished: bool,
}

impl Status {
    /// Whether the failed requests are to be queued again: on request, or if nothing else has come of the job.
    #[cfg(any(feature = "job-dir", feature = "redis"))]
    fn retries_failed(&self, settings: &Settings) -> bool {
        self.failed > 0 && (self.done == 0 || settings.get_or_default("JOB_RETRY_FAILED"))
    }
}

/// The status of the job that `JOBDIR` or `REDIS_URL` holds for this spider and `RUN_ID`. It may be running.
///
/// # Errors
/// If the settings name no job, or it cannot be read.
pub async fn status(settings: &Settings, spider: &str) -> Result<Status, Error> {
    let spec = Spec::new(settings, spider)?
        .ok_or_else(|| Error::Config("there is no job to look at: set JOBDIR or REDIS_URL".into()))?;
    match &spec.home {
        #[cfg(feature = "job-dir")]
        Home::Dir(path) => dir::status(path.clone(), spec.name).await,
        #[cfg(feature = "redis")]
        Home::Redis(url) => redis::status(url, &spec.name).await,
        #[cfg(not(all(feature = "job-dir", feature = "redis")))]
        home => Err(home.not_built()),
    }
}

/// A job, as the settings describe it.
pub(crate) struct Spec {
    home: Home,
    name: Name,
}

enum Home {
    Dir(PathBuf),
    Redis(String),
}

impl Home {
    #[cfg(not(all(feature = "job-dir", feature = "redis")))]
    fn not_built(&self) -> Error {
        match self {
            Self::Dir(_) => Error::config("JOBDIR", "this build lacks the feature `job-dir`"),
            Self::Redis(_) => Error::config("REDIS_URL", "this build lacks the feature `redis`"),
        }
    }
}

#[derive(Clone)]
struct Name {
    spider: String,
    run: Option<String>,
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the spider {:?}", self.spider)?;
        self.run.iter().try_for_each(|run| write!(f, " with the run id {run:?}"))
    }
}

impl Spec {
    pub(crate) fn new(settings: &Settings, spider: &str) -> Result<Option<Self>, Error> {
        let text = |name| settings.get_or_default::<Option<String>>(name).filter(|text| !text.is_empty());
        let home = match (text("JOBDIR"), text("REDIS_URL")) {
            (None, None) if settings.get("JOB_RETRY_FAILED")? => {
                return Err(Error::config("JOB_RETRY_FAILED", "it needs a job: set JOBDIR or REDIS_URL"));
            }
            (None, None) => return Ok(None),
            (Some(path), None) => Home::Dir(path.into()),
            (None, Some(url)) => Home::Redis(url),
            _ => {
                return Err(Error::config(
                    "JOBDIR and REDIS_URL",
                    "a job is kept in one place; set only one",
                ));
            }
        };
        Ok(Some(Self { home, name: Name { spider: spider.to_owned(), run: text("RUN_ID") } }))
    }

    /// Whether other processes queue requests too.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.home, Home::Redis(_))
    }

    /// Makes, resumes or joins the job. `None` means that it was finished already.
    #[cfg_attr(not(all(feature = "job-dir", feature = "redis")), allow(unused_variables))]
    pub(crate) async fn open<V: Visit>(
        self,
        crawl: &Arc<Crawl>,
        policy: Policy,
        feeds: &[Feed],
    ) -> Result<Option<Opened<V>>, Error> {
        match self.home {
            #[cfg(feature = "job-dir")]
            Home::Dir(path) => dir::open(path, self.name, Arc::clone(crawl), policy).await,
            #[cfg(feature = "redis")]
            Home::Redis(url) => redis::open(&url, &self.name, Arc::clone(crawl), policy, feeds).await,
            #[cfg(not(all(feature = "job-dir", feature = "redis")))]
            home => Err(home.not_built()),
        }
    }
}

/// A job that this process has taken up.
pub(crate) struct Opened<V> {
    pub(crate) frontier: Arc<dyn Frontier<V>>,
    pub(crate) job: Arc<dyn Job>,
    pub(crate) durability: Durability,
    /// What the last run carried over, by name. `None` if this kind of job carries nothing.
    pub(crate) carried: Option<HashMap<String, Vec<u8>>>,
    /// Whether every start request has been queued.
    pub(crate) starts_read: bool,
}

/// Carried state, by name.
type Parts = Vec<(&'static str, Vec<u8>)>;

/// The side of a stored frontier that checkpoints go to.
pub(crate) trait Job: Send + Sync {
    /// Whether a checkpoint would store anything, counting from the last call.
    fn take_news(&self) -> bool;

    /// Acknowledges the checkpoint's tickets, together with all that was queued before them. The state that is
    /// `carried` is taken last, so that no request is stored without the cookies that came before it.
    fn commit(
        self: Arc<Self>,
        checkpoint: Checkpoint,
        carried: &mut dyn FnMut() -> Parts,
    ) -> BoxFuture<'static, Result<(), Error>>;

    /// Leaves the job, after the pipeline has closed. `finished` says that nothing was left to do.
    fn close(self: Arc<Self>, finished: bool) -> BoxFuture<'static, Result<(), Error>>;
}

/// Runs file work off the runtime's threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::job("the job's files", cause))?
}

/// Reads `bytes` as a stored request and stores it again, or else stores a sample. For the fuzzer.
#[cfg(fuzzing)]
pub fn reencode(bytes: &[u8]) -> Vec<u8> {
    let _ = (record::describe(bytes), record::with_fresh_retries(bytes));
    let request = record::decode::<serde_json::Value>(bytes).unwrap_or_else(|_| {
        let url = crate::Url::parse("https://a.example/b?c").expect("a URL");
        crate::Request::post(url, "visit".into()).json(&[1]).with(crate::spider::Depth, 2u32)
    });
    let _ = (request.attempt(), request.fingerprint(), format!("{request:?}"));
    record::encode(&request).expect("what was read can be stored").to_vec()
}
