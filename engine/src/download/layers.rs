//! The layers of the default stack, as the settings describe them and the user has replaced them.

use std::{any::Any, collections::BTreeMap, sync::Arc, time::Duration};

use http::{HeaderName, HeaderValue, Response, header::USER_AGENT};
use serde::Deserialize;
use serde_json::Value;

use super::{Downloader, MetaRefreshLayer, optional};
use crate::{
    Error, Settings,
    middleware::{
        Client, FullBody,
        auth::AuthLayer,
        autothrottle::AutoThrottleLayer,
        bind_address::{BindAddressLayer, LocalAddress},
        client::ClientBuilder,
        cookies::CookiesLayer,
        data_loss::DataLossLayer,
        decompression::DecompressionLayer,
        default_headers::DefaultHeadersLayer,
        follow::Hops,
        http_error::HttpErrorLayer,
        offsite::OffsiteLayer,
        proxy::{ProxyLayer, ProxyPool},
        redirect::RedirectLayer,
        referer::RefererPolicyLayer,
        retry::RetryLayer,
        robots::RobotsLayer,
        size_limit::SizeLimitLayer,
        slot::{SlotConfig, SlotLayer},
        timeout::TimeoutLayer,
    },
};

pub(crate) type IsBlocked = Arc<dyn Fn(&Response<FullBody>) -> bool + Send + Sync>;
type Wrap = Box<dyn FnOnce(Downloader) -> Downloader + Send>;

/// What the user has said about the download stack, beside the settings.
#[derive(Default)]
pub(crate) struct Choices {
    pub(crate) client: Option<ClientBuilder>,
    pub(crate) is_blocked: Option<IsBlocked>,
    pub(crate) whole_stack: Option<Downloader>,
    /// Outermost first.
    pub(crate) own: Vec<Wrap>,
    pub(crate) replacements: Vec<Box<dyn Any + Send>>,
}

impl Choices {
    /// Whether the default stack has a layer of this type, which one from the user replaces.
    pub(crate) fn is_built_in(layer: &dyn Any) -> bool {
        Layers::from_settings(&Settings::new()).is_ok_and(|mut layers| layers.replace(layer))
    }
}

/// `None` is a layer that is turned off.
pub(crate) struct Layers {
    pub(super) http_error: HttpErrorLayer,
    pub(super) redirect: Option<RedirectLayer>,
    pub(super) meta_refresh: Option<MetaRefreshLayer>,
    pub(super) retry: Option<RetryLayer>,
    pub(crate) offsite: OffsiteLayer,
    pub(super) headers: DefaultHeadersLayer,
    pub(super) referer: Option<RefererPolicyLayer>,
    pub(super) robots: Option<RobotsLayer>,
    pub(super) auth: AuthLayer,
    pub(crate) cookies: Option<CookiesLayer>,
    pub(crate) slots: SlotLayer,
    pub(super) autothrottle: Option<AutoThrottleLayer>,
    pub(super) data_loss: DataLossLayer,
    pub(super) decompression: DecompressionLayer,
    pub(super) size_limit: SizeLimitLayer,
    pub(super) timeout: TimeoutLayer,
    pub(super) proxy: ProxyLayer,
    pub(super) bind_address: BindAddressLayer,
    #[cfg(feature = "cache")]
    pub(super) cache: Option<crate::middleware::cache::CacheLayer>,
    #[cfg(feature = "ftp")]
    pub(super) ftp: crate::middleware::ftp::FtpLayer,
    #[cfg(feature = "s3")]
    pub(super) s3: crate::middleware::s3::S3Layer,
}

impl Layers {
    pub(crate) fn new(settings: &Settings, choices: &Choices) -> Result<Self, Error> {
        let mut layers = Self::from_settings(settings)?;
        for layer in &choices.replacements {
            layers.replace(&**layer);
        }
        Ok(layers)
    }

    fn from_settings(s: &Settings) -> Result<Self, Error> {
        let on = |name| s.get_or_default::<bool>(name);
        let hops = Hops::new(s.get("REDIRECT_MAX_TIMES")?, s.get("REDIRECT_PRIORITY_ADJUST")?);
        let retry = RetryLayer::new()
            .any_method(true)
            .times(s.get("RETRY_TIMES")?)
            .http_codes(s.get::<Vec<u16>>("RETRY_HTTP_CODES")?)
            .priority_adjust(s.get("RETRY_PRIORITY_ADJUST")?)
            .give_up_log_level(s.get("RETRY_GIVE_UP_LOG_LEVEL")?)
            .backoff(s.duration("RETRY_BACKOFF"))
            .max_backoff(s.duration("RETRY_BACKOFF_MAX"))
            .jitter(s.get("RETRY_BACKOFF_JITTER")?)
            .max_retry_after(s.duration("RETRY_AFTER_MAX"));
        let retry = on("RETRY_ENABLED").then_some(retry);
        let mut robots = RobotsLayer::new()
            .retry(retry.clone().unwrap_or_else(|| RetryLayer::new().times(0)))
            .max_crawl_delay(s.duration("ROBOTSTXT_MAX_CRAWL_DELAY"));
        if let Some(name) = s.get::<Option<String>>("ROBOTSTXT_USER_AGENT")? {
            robots = robots.user_agent(name);
        }
        let policy = s
            .get::<String>("REFERRER_POLICY")?
            .parse()
            .map_err(|cause| Error::config("REFERRER_POLICY", cause))?;
        let autothrottle = AutoThrottleLayer::new()
            .start_delay(s.duration("AUTOTHROTTLE_START_DELAY"))
            .max_delay(s.duration("AUTOTHROTTLE_MAX_DELAY"))
            .target_concurrency(s.get("AUTOTHROTTLE_TARGET_CONCURRENCY")?);
        let redirect = RedirectLayer::new().max_times(hops.max_times).priority_adjust(hops.priority_adjust);
        #[cfg(not(feature = "cache"))]
        optional::no_cache(s)?;
        Ok(Self {
            http_error: HttpErrorLayer::new()
                .allow_all(on("HTTPERROR_ALLOW_ALL"))
                .allow(s.get::<Vec<u16>>("HTTPERROR_ALLOWED_CODES")?),
            redirect: on("REDIRECT_ENABLED")
                .then_some(redirect.http_codes(s.get::<Vec<u16>>("REDIRECT_HTTP_CODES")?)),
            meta_refresh: on("METAREFRESH_ENABLED")
                .then(|| MetaRefreshLayer::new().hops(hops).max_delay(s.duration("METAREFRESH_MAXDELAY"))),
            retry,
            offsite: OffsiteLayer::new(s.get::<Vec<String>>("ALLOWED_DOMAINS")?)
                .map_err(|cause| Error::config("ALLOWED_DOMAINS", cause))?,
            headers: headers(s)?,
            referer: on("REFERER_ENABLED").then(|| RefererPolicyLayer::new().policy(policy)),
            robots: on("ROBOTSTXT_OBEY").then_some(robots),
            auth: auth(s)?,
            cookies: on("COOKIES_ENABLED").then(CookiesLayer::new),
            slots: slots(s)?,
            autothrottle: on("AUTOTHROTTLE_ENABLED").then_some(autothrottle),
            data_loss: DataLossLayer::new().fail(on("DOWNLOAD_FAIL_ON_DATALOSS")),
            decompression: DecompressionLayer::new().enabled(on("COMPRESSION_ENABLED")),
            size_limit: SizeLimitLayer::new()
                .max_size(s.get("DOWNLOAD_MAXSIZE")?)
                .warn_size(s.get("DOWNLOAD_WARNSIZE")?),
            timeout: TimeoutLayer::new().limit(s.duration("DOWNLOAD_TIMEOUT")),
            proxy: proxy(s)?,
            bind_address: s
                .get::<Option<LocalAddress>>("DOWNLOAD_BIND_ADDRESS")?
                .into_iter()
                .fold(BindAddressLayer::new(), BindAddressLayer::address),
            #[cfg(feature = "ftp")]
            ftp: optional::ftp(s)?,
            #[cfg(feature = "s3")]
            s3: optional::s3(s)?,
            // Last, since it makes a folder.
            #[cfg(feature = "cache")]
            cache: optional::cache(s)?,
        })
    }

    /// Puts `layer` in the place of its type, and says whether there is one.
    fn replace(&mut self, layer: &dyn Any) -> bool {
        fn put<L: Clone + 'static>(place: &mut L, layer: &dyn Any) -> bool {
            layer.downcast_ref().map(|layer| place.clone_from(layer)).is_some()
        }
        fn turn_on<L: Clone + 'static>(place: &mut Option<L>, layer: &dyn Any) -> bool {
            layer.downcast_ref::<L>().map(|layer| place.insert(layer.clone())).is_some()
        }
        #[cfg(feature = "cache")]
        if turn_on(&mut self.cache, layer) {
            return true;
        }
        #[cfg(feature = "ftp")]
        if put(&mut self.ftp, layer) {
            return true;
        }
        #[cfg(feature = "s3")]
        if put(&mut self.s3, layer) {
            return true;
        }
        put(&mut self.http_error, layer)
            || turn_on(&mut self.redirect, layer)
            || turn_on(&mut self.meta_refresh, layer)
            || turn_on(&mut self.retry, layer)
            || put(&mut self.offsite, layer)
            || put(&mut self.headers, layer)
            || turn_on(&mut self.referer, layer)
            || turn_on(&mut self.robots, layer)
            || put(&mut self.auth, layer)
            || turn_on(&mut self.cookies, layer)
            || put(&mut self.slots, layer)
            || turn_on(&mut self.autothrottle, layer)
            || put(&mut self.data_loss, layer)
            || put(&mut self.decompression, layer)
            || put(&mut self.size_limit, layer)
            || put(&mut self.timeout, layer)
            || put(&mut self.proxy, layer)
            || put(&mut self.bind_address, layer)
    }
}

/// The client that the settings describe, unless the user gave a builder.
pub(super) fn client(s: &Settings, given: Option<ClientBuilder>) -> ClientBuilder {
    let mut client = given.unwrap_or_else(|| {
        let in_flight: usize = s.get_or_default("CONCURRENT_REQUESTS");
        Client::builder().max_connections((in_flight + 64).max(512))
    });
    if !s.get_or_default::<bool>("DOWNLOAD_VERIFY_CERTIFICATES") {
        client = client.verify_certificates(false);
    }
    if s.get_or_default("DOWNLOAD_HTTP2") { client } else { client.http2(false) }
}

fn headers(s: &Settings) -> Result<DefaultHeadersLayer, Error> {
    let agent =
        s.get::<Option<String>>("USER_AGENT")?.map(|agent| (USER_AGENT.to_string(), Some(agent.into())));
    let headers =
        agent.into_iter().chain(s.get::<BTreeMap<String, Option<Value>>>("DEFAULT_REQUEST_HEADERS")?);
    headers.filter_map(|(name, value)| Some((name, value?))).try_fold(
        DefaultHeadersLayer::empty(),
        |layer, (name, value)| {
            let value =
                HeaderValue::try_from(value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            let invalid = || {
                Error::config(
                    format_args!("the default header {name:?}"),
                    "it has a character that HTTP does not allow",
                )
            };
            let (name, value) = HeaderName::try_from(&name).ok().zip(value.ok()).ok_or_else(invalid)?;
            Ok(layer.header(name, value))
        },
    )
}

fn auth(s: &Settings) -> Result<AuthLayer, Error> {
    let (user, password): (String, String) =
        (s.get_or_default("HTTPAUTH_USER"), s.get_or_default("HTTPAUTH_PASS"));
    match s.get::<Option<String>>("HTTPAUTH_DOMAIN")? {
        _ if user.is_empty() && password.is_empty() => Ok(AuthLayer::new()),
        None => Ok(AuthLayer::basic_everywhere(&user, &password)),
        Some(domain) if !domain.is_empty() && !domain.contains('/') => {
            Ok(AuthLayer::basic_for(domain, &user, &password))
        }
        Some(_) => Err(Error::config(
            "HTTPAUTH_DOMAIN",
            "with HTTPAUTH_USER or HTTPAUTH_PASS, it must be the host[:port] that they are for, or null for every host",
        )),
    }
}

fn slots(s: &Settings) -> Result<SlotLayer, Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Own {
        concurrency: Option<std::num::NonZeroUsize>,
        delay: Option<f64>,
        jitter: Option<f64>,
    }
    let jitter = if s.get("RANDOMIZE_DOWNLOAD_DELAY")? { s.get("DOWNLOAD_DELAY_JITTER")? } else { 0.0 };
    let all = SlotConfig::new(s.get("CONCURRENT_REQUESTS_PER_DOMAIN")?, s.duration("DOWNLOAD_DELAY"), jitter);
    let layer = SlotLayer::new()
        .concurrency(all.concurrency)
        .delay(all.delay)
        .jitter(jitter)
        .max_retry_after(s.duration("RETRY_AFTER_MAX"));
    s.get::<BTreeMap<String, Own>>("DOWNLOAD_SLOTS")?.into_iter().try_fold(layer, |layer, (name, own)| {
        let delay = own
            .delay
            .map_or(Ok(all.delay), Duration::try_from_secs_f64)
            .map_err(|cause| Error::config("DOWNLOAD_SLOTS", cause))?;
        let concurrency = own.concurrency.map_or(all.concurrency, Into::into);
        Ok(layer.slot(name, SlotConfig::new(concurrency, delay, own.jitter.unwrap_or(jitter))))
    })
}

fn proxy(s: &Settings) -> Result<ProxyLayer, Error> {
    let utf8 =
        match &*s.get::<String>("HTTPPROXY_AUTH_ENCODING")?.to_ascii_lowercase().replace(['-', '_'], "") {
            "latin1" | "iso88591" => false,
            "utf8" => true,
            _ => return Err(Error::config("HTTPPROXY_AUTH_ENCODING", "expected latin-1 or utf-8")),
        };
    let layer = if s.get("HTTPPROXY_ENABLED")? { ProxyLayer::from_env() } else { ProxyLayer::new() }
        .utf8_credentials(utf8);
    let Some(proxies) = s.get::<Option<Vec<String>>>("PROXY_POOL")? else { return Ok(layer) };
    let pool = ProxyPool::new(proxies).map_err(|cause| Error::config("PROXY_POOL", cause))?;
    Ok(layer.pool(pool.rest(s.duration("PROXY_POOL_REST")).pin_jars(s.get("PROXY_POOL_PIN_JARS")?)))
}
