//! Objects on S3 and compatible stores.

use std::{path::Path, sync::Arc, time::SystemTime};

use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
    buffered::BufWriter,
    path::Path as ObjectPath,
};
use tokio::io::AsyncWriteExt;

use crate::{
    Context,
    error::Fallible,
    feed::{decode, redact},
};

#[derive(Clone)]
pub(crate) struct Bucket(Arc<dyn ObjectStore>);

impl Bucket {
    /// The bucket of `s3://[KEY:SECRET@]BUCKET/PATH`, and the path. The URL wins over the settings,
    /// and those over the `AWS_*` variables.
    pub(crate) async fn open(url: &str, context: &Context) -> Fallible<(Self, String)> {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        // An `@` with no `:` before it belongs to the path.
        let login = rest.rsplit_once('@').and_then(|(login, place)| Some((login.split_once(':')?, place)));
        let place = login.map_or(rest, |(_, place)| place);
        let (name, path) = place.split_once('/').unwrap_or((place, ""));
        if name.is_empty() || name.contains(['@', ':']) {
            return Err(format!("{} is not of the form s3://[KEY:SECRET@]BUCKET/PATH", redact(url)).into());
        }
        let retry =
            RetryConfig { retry_timeout: std::time::Duration::from_secs(60), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry);
        for (setting, key) in [
            ("AWS_ACCESS_KEY_ID", Key::AccessKeyId),
            ("AWS_SECRET_ACCESS_KEY", Key::SecretAccessKey),
            ("AWS_SESSION_TOKEN", Key::Token),
            ("AWS_REGION_NAME", Key::Region),
            ("AWS_ENDPOINT_URL", Key::Endpoint),
        ] {
            let value = context.settings().get(setting).and_then(|value| value.as_str());
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                builder = builder.with_config(key, value);
            }
        }
        if let Some(((id, secret), _)) = login {
            builder = builder.with_access_key_id(decode(id)?).with_secret_access_key(decode(secret)?);
        }
        // Plain HTTP is used only if the user wrote it out.
        if builder.get_config_value(&Key::Endpoint).is_some_and(|endpoint| endpoint.starts_with("http://")) {
            builder = builder.with_allow_http(true);
        }
        let store = builder.build()?;
        // A missing bucket or a wrong key must not wait for the end of the crawl.
        store.list_with_delimiter(Some(&ObjectPath::from_iter(path.split('/').chain(["probe"])))).await?;
        Ok((Self(Arc::new(store)), path.to_owned()))
    }

    /// When the object was written, if it exists.
    pub(crate) async fn modified(&self, key: &str) -> Fallible<Option<SystemTime>> {
        match self.0.head(&ObjectPath::parse(key)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.last_modified.into())),
        }
    }

    /// Streams a file into the object, which changes wholly or not at all.
    pub(crate) async fn upload(&self, key: &str, file: &Path) -> Fallible {
        let mut object = BufWriter::new(self.0.clone(), ObjectPath::parse(key)?).with_max_concurrency(2);
        let mut file = tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(file).await?);
        if let Err(error) = tokio::io::copy_buf(&mut file, &mut object).await {
            let _the_first_error_matters = object.abort().await;
            return Err(error.into());
        }
        Ok(object.shutdown().await?)
    }

    /// Streams the object into a file.
    #[cfg(feature = "files")]
    pub(crate) async fn download(&self, key: &str, file: &Path) -> Fallible {
        use futures_util::TryStreamExt;

        let mut pieces = self.0.get(&ObjectPath::parse(key)?).await?.into_stream();
        let mut file = tokio::fs::File::create(file).await?;
        while let Some(piece) = pieces.try_next().await? {
            file.write_all(&piece).await?;
        }
        Ok(file.flush().await?)
    }
}
