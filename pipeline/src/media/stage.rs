//! Downloading the files of one item.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, Weak},
};

use futures_util::{StreamExt, stream};
use sha1::{Digest, Sha1};
use tokio::sync::{OnceCell, Semaphore};

use super::{
    Fetcher, FileStatus, Files, StoredFile,
    store::{Store, hex},
};
use crate::{
    BoxError, Context, Flow, Pipeline, Stage, Stats,
    error::{Fallible, chain, describe},
    feed::redact,
    lock,
};

/// How many files are in work at once, over all items. Each holds a draft and a descriptor.
const AT_ONCE: usize = 64;

/// A download that items which name the same URL at the same time wait for together.
type Shared = OnceCell<Result<Option<StoredFile>, String>>;

struct FilesStage<U, R> {
    options: Files,
    urls: U,
    record: R,
    open: Option<Open>,
    under_way: Mutex<HashMap<String, Weak<Shared>>>,
    permits: Semaphore,
}

struct Open {
    store: Store,
    fetcher: Arc<dyn Fetcher>,
    stats: Stats,
    /// Whether a file must be on disk before a checkpoint can cover its item.
    durable: bool,
}

impl<In: Send + 'static, Out: Send + 'static> Pipeline<In, Out> {
    /// Adds a stage that downloads the `urls` of each item, and lets `record` note the files in it.
    ///
    /// As in Scrapy, a URL that cannot be downloaded is logged, counted and left out. If the store
    /// fails, the item becomes a dead letter.
    pub fn files(
        self,
        options: Files,
        urls: impl Fn(&Out) -> Vec<String> + Send + Sync + 'static,
        record: impl Fn(&mut Out, Vec<StoredFile>) + Send + Sync + 'static,
    ) -> Self {
        let (under_way, permits) = (Mutex::default(), Semaphore::new(AT_ONCE));
        self.with_named(
            "the files stage".into(),
            FilesStage { options, urls, record, open: None, under_way, permits },
        )
    }
}

impl<T, U, R> Stage<T> for FilesStage<U, R>
where
    T: Send + 'static,
    U: Fn(&T) -> Vec<String> + Send + Sync + 'static,
    R: Fn(&mut T, Vec<StoredFile>) + Send + Sync + 'static,
{
    type Out = T;

    async fn open(&mut self, context: &Context) -> Result<(), BoxError> {
        let fetcher =
            self.options.fetcher.as_ref().or(context.extension()).ok_or("it has no fetcher")?.clone();
        let store = Store::open(&self.options.store, context).await;
        let store =
            store.map_err(|cause| format!("{}: {}", redact(&self.options.store), describe(&*cause)))?;
        self.open =
            Some(Open { store, fetcher, stats: context.stats().clone(), durable: context.checkpoints });
        Ok(())
    }

    async fn process(&self, mut item: T) -> Result<Flow<T>, BoxError> {
        let files = stream::iter((self.urls)(&item)).map(|url| self.shared(url)).buffered(AT_ONCE);
        let files: Result<Vec<_>, _> = files.collect::<Vec<_>>().await.into_iter().collect();
        (self.record)(&mut item, files?.into_iter().flatten().collect());
        Ok(Flow::Keep(item))
    }
}

impl<U, R> FilesStage<U, R> {
    async fn shared(&self, url: String) -> Result<Option<StoredFile>, String> {
        let shared = {
            let mut under_way = lock(&self.under_way);
            under_way.get(&url).and_then(Weak::upgrade).unwrap_or_else(|| {
                let shared = Arc::default();
                under_way.insert(url.clone(), Arc::downgrade(&shared));
                shared
            })
        };
        let get = || async {
            let result = self
                .get(&url)
                .await
                .map_err(|cause| format!("cannot store {}: {}", redact(&url), describe(&*cause)));
            lock(&self.under_way).remove(&url);
            result
        };
        shared.get_or_init(get).await.clone()
    }

    /// `None` means that the URL gave nothing to store.
    async fn get(&self, url: &str) -> Fallible<Option<StoredFile>> {
        let open = self.open.as_ref().ok_or("the stage is not open")?;
        let _permit = self.permits.acquire().await?;
        let id = hex(&Sha1::digest(url));
        let path = format!("full/{id}{}", self.extension(url));
        let (checksum, status) = match open.store.fresh(&path, self.options.expires).await? {
            Some(checksum) => (checksum, FileStatus::UpToDate),
            None => match self.download(open, url, &id, &path).await? {
                Ok(checksum) => (checksum, FileStatus::Downloaded),
                Err(cause) => {
                    tracing::warn!("File {} was not stored: {}", redact(url), describe(&*cause));
                    open.stats.inc("file_status_count/failed");
                    return Ok(None);
                }
            },
        };
        open.stats.inc("file_count");
        open.stats.inc(match status {
            FileStatus::Downloaded => "file_status_count/downloaded",
            FileStatus::UpToDate => "file_status_count/uptodate",
        });
        Ok(Some(StoredFile { url: url.to_owned(), path, checksum, status }))
    }

    /// The outer error is the store's, and the inner one the URL's.
    #[cfg_attr(not(feature = "images"), expect(unused_variables, reason = "only thumbnails need `id`"))]
    async fn download(&self, open: &Open, url: &str, id: &str, path: &str) -> Fallible<Fallible<String>> {
        let draft = open.store.draft()?;
        if let Err(cause) = open.fetcher.fetch(url, &draft).await {
            return if is_disk_full(&cause) { Err(cause) } else { Ok(Err(cause)) };
        }
        if draft.metadata()?.len() == 0 {
            return Ok(Err("its body is empty".into()));
        }
        #[cfg(feature = "images")]
        if let Some(images) = &self.options.images {
            let converted = match images.convert(&draft).await {
                Ok(converted) => converted,
                Err(cause) => return Ok(Err(cause)),
            };
            // Thumbnails go first, as the full image is what says that all is there.
            for (name, jpeg) in converted.thumbnails {
                let draft = open.store.draft()?;
                std::fs::write(&draft, jpeg)?;
                open.store.put(&format!("thumbs/{name}/{id}.jpg"), draft, open.durable).await?;
            }
            converted.full.map(|jpeg| std::fs::write(&draft, jpeg)).transpose()?;
        }
        open.store.put(path, draft, open.durable).await.map(Ok)
    }

    /// The extension of the URL's path, with its dot, if it is short and plain.
    fn extension(&self, url: &str) -> String {
        #[cfg(feature = "images")]
        if self.options.images.is_some() {
            return ".jpg".into();
        }
        let place = url.split(['?', '#']).next().and_then(|url| url.split_once("://"));
        let name = place.and_then(|(_, place)| place.rsplit_once('/')).map_or("", |(_, name)| name);
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let plain =
            (1..=8).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if plain { format!(".{}", extension.to_ascii_lowercase()) } else { String::new() }
    }
}

fn is_disk_full(error: &BoxError) -> bool {
    let mut kinds = chain(&**error).filter_map(|cause| cause.downcast_ref()).map(io::Error::kind);
    kinds.any(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}
