//! The layers of the default stack that sit behind features.

#[cfg(feature = "cache")]
use crate::middleware::cache::CacheLayer;
#[cfg(feature = "ftp")]
use crate::middleware::ftp::FtpLayer;
#[cfg(feature = "s3")]
use crate::middleware::s3::S3Layer;
use crate::{Error, Settings};

#[cfg(feature = "cache")]
pub(super) fn cache(s: &Settings) -> Result<Option<CacheLayer>, Error> {
    if !s.get::<bool>("HTTPCACHE_ENABLED")? {
        return Ok(None);
    }
    let policy = s
        .get::<String>("HTTPCACHE_POLICY")?
        .parse()
        .map_err(|cause| Error::config("HTTPCACHE_POLICY", cause))?;
    let cache = CacheLayer::open(s.get::<String>("HTTPCACHE_DIR")?)
        .map_err(|cause| Error::config("HTTPCACHE_DIR", cause))?
        .policy(policy)
        .expiration(s.duration("HTTPCACHE_EXPIRATION_SECS"))
        .always_store(s.get("HTTPCACHE_ALWAYS_STORE")?)
        .gzip(s.get("HTTPCACHE_GZIP")?)
        .ignore_cookies(s.get("HTTPCACHE_IGNORE_COOKIES")?)
        .ignore_missing(s.get("HTTPCACHE_IGNORE_MISSING")?)
        .ignore_http_codes(s.get::<Vec<u16>>("HTTPCACHE_IGNORE_HTTP_CODES")?)
        .ignore_schemes(s.get::<Vec<String>>("HTTPCACHE_IGNORE_SCHEMES")?)
        .ignore_response_cache_controls(s.get::<Vec<String>>("HTTPCACHE_IGNORE_RESPONSE_CACHE_CONTROLS")?);
    Ok(Some(cache))
}

#[cfg(not(feature = "cache"))]
pub(super) fn no_cache(s: &Settings) -> Result<(), Error> {
    match s.get("HTTPCACHE_ENABLED")? {
        true => Err(Error::config(
            "HTTPCACHE_ENABLED",
            "this program was built without tower-crawl's `cache` feature",
        )),
        false => Ok(()),
    }
}

#[cfg(feature = "ftp")]
pub(super) fn ftp(s: &Settings) -> Result<FtpLayer, Error> {
    Ok(FtpLayer::new()
        .login(s.get::<String>("FTP_USER")?, s.get::<String>("FTP_PASSWORD")?)
        .passive(s.get("FTP_PASSIVE_MODE")?))
}

/// Each setting falls back to AWS's own variable.
#[cfg(feature = "s3")]
pub(super) fn s3(s: &Settings) -> Result<S3Layer, Error> {
    let setting = |name| s.get_or_default::<Option<String>>(name);
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
    let mut layer = S3Layer::new();
    if let [Some(key), Some(secret), token] =
        if s.is_set(names[0]) { names.map(setting) } else { names.map(variable) }
    {
        layer = token.into_iter().fold(layer.credentials(key, secret), S3Layer::session_token);
    }
    if let Some(region) = setting("AWS_REGION_NAME")
        .or_else(|| variable("AWS_REGION"))
        .or_else(|| variable("AWS_DEFAULT_REGION"))
    {
        layer = layer.region(&region).map_err(|cause| Error::config("AWS_REGION_NAME", cause))?;
    }
    match setting("AWS_ENDPOINT_URL").or_else(|| variable("AWS_ENDPOINT_URL")) {
        Some(url) => layer.endpoint(&url).map_err(|cause| Error::config("AWS_ENDPOINT_URL", cause)),
        None => Ok(layer),
    }
}
