//! Every layer as a method of `ServiceBuilder`.

use tower::{ServiceBuilder, layer::util::Stack};

/// Adds each layer to a [`ServiceBuilder`] with its defaults. To configure one, pass it to
/// [`ServiceBuilder::layer`] instead.
pub trait CrawlBuilderExt<L>: Into<ServiceBuilder<L>> {
    /// Adds [`AuthLayer`](crate::auth::AuthLayer).
    #[cfg(feature = "auth")]
    fn auth(self) -> ServiceBuilder<Stack<crate::auth::AuthLayer, L>> {
        self.into().layer(crate::auth::AuthLayer::new())
    }

    /// Adds [`AutoThrottleLayer`](crate::autothrottle::AutoThrottleLayer).
    #[cfg(feature = "autothrottle")]
    fn autothrottle(self) -> ServiceBuilder<Stack<crate::autothrottle::AutoThrottleLayer, L>> {
        self.into().layer(crate::autothrottle::AutoThrottleLayer::new())
    }

    /// Adds [`BindAddressLayer`](crate::bind_address::BindAddressLayer).
    #[cfg(feature = "bind-address")]
    fn bind_address(self) -> ServiceBuilder<Stack<crate::bind_address::BindAddressLayer, L>> {
        self.into().layer(crate::bind_address::BindAddressLayer::new())
    }

    /// Adds [`CacheLayer`](crate::cache::CacheLayer).
    #[cfg(feature = "cache")]
    fn cache(self) -> ServiceBuilder<Stack<crate::cache::CacheLayer, L>> {
        self.into().layer(crate::cache::CacheLayer::new())
    }

    /// Adds [`CookiesLayer`](crate::cookies::CookiesLayer).
    #[cfg(feature = "cookies")]
    fn cookies(self) -> ServiceBuilder<Stack<crate::cookies::CookiesLayer, L>> {
        self.into().layer(crate::cookies::CookiesLayer::new())
    }

    /// Adds [`DataLossLayer`](crate::data_loss::DataLossLayer).
    #[cfg(feature = "data-loss")]
    fn data_loss(self) -> ServiceBuilder<Stack<crate::data_loss::DataLossLayer, L>> {
        self.into().layer(crate::data_loss::DataLossLayer::new())
    }

    /// Adds [`DecompressionLayer`](crate::decompression::DecompressionLayer).
    #[cfg(feature = "decompression")]
    fn decompress(self) -> ServiceBuilder<Stack<crate::decompression::DecompressionLayer, L>> {
        self.into().layer(crate::decompression::DecompressionLayer::new())
    }

    /// Adds [`DefaultHeadersLayer`](crate::default_headers::DefaultHeadersLayer).
    #[cfg(feature = "default-headers")]
    fn default_headers(self) -> ServiceBuilder<Stack<crate::default_headers::DefaultHeadersLayer, L>> {
        self.into().layer(crate::default_headers::DefaultHeadersLayer::new())
    }

    /// Adds [`FtpLayer`](crate::ftp::FtpLayer).
    #[cfg(feature = "ftp")]
    fn ftp(self) -> ServiceBuilder<Stack<crate::ftp::FtpLayer, L>> {
        self.into().layer(crate::ftp::FtpLayer::new())
    }

    /// Adds [`HttpErrorLayer`](crate::http_error::HttpErrorLayer).
    #[cfg(feature = "http-error")]
    fn http_error(self) -> ServiceBuilder<Stack<crate::http_error::HttpErrorLayer, L>> {
        self.into().layer(crate::http_error::HttpErrorLayer::new())
    }

    /// Adds [`LatencyLayer`](crate::latency::LatencyLayer).
    #[cfg(feature = "latency")]
    fn latency(self) -> ServiceBuilder<Stack<crate::latency::LatencyLayer, L>> {
        self.into().layer(crate::latency::LatencyLayer::new())
    }

    /// Adds [`LocalLayer`](crate::local::LocalLayer).
    #[cfg(feature = "local")]
    fn local(self) -> ServiceBuilder<Stack<crate::local::LocalLayer, L>> {
        self.into().layer(crate::local::LocalLayer::new())
    }

    /// Adds [`OffsiteLayer`](crate::offsite::OffsiteLayer).
    #[cfg(feature = "offsite")]
    fn offsite(
        self,
        domains: crate::offsite::OffsiteLayer,
    ) -> ServiceBuilder<Stack<crate::offsite::OffsiteLayer, L>> {
        self.into().layer(domains)
    }

    /// Adds [`ProxyLayer`](crate::proxy::ProxyLayer), which follows the environment's variables.
    #[cfg(feature = "proxy")]
    fn proxy(self) -> ServiceBuilder<Stack<crate::proxy::ProxyLayer, L>> {
        self.into().layer(crate::proxy::ProxyLayer::from_env())
    }

    /// Adds [`ReadBodyLayer`](crate::read_body::ReadBodyLayer).
    #[cfg(feature = "read-body")]
    fn read_body(self) -> ServiceBuilder<Stack<crate::read_body::ReadBodyLayer, L>> {
        self.into().layer(crate::read_body::ReadBodyLayer::new())
    }

    /// Adds [`RedirectLayer`](crate::redirect::RedirectLayer).
    #[cfg(feature = "redirect")]
    fn redirects(self) -> ServiceBuilder<Stack<crate::redirect::RedirectLayer, L>> {
        self.into().layer(crate::redirect::RedirectLayer::new())
    }

    /// Adds [`RefererPolicyLayer`](crate::referer::RefererPolicyLayer).
    #[cfg(feature = "referer")]
    fn referer(self) -> ServiceBuilder<Stack<crate::referer::RefererPolicyLayer, L>> {
        self.into().layer(crate::referer::RefererPolicyLayer::new())
    }

    /// Adds [`RetryLayer`](crate::retry::RetryLayer).
    #[cfg(feature = "retry")]
    fn retries(self) -> ServiceBuilder<Stack<crate::retry::RetryLayer, L>> {
        self.into().layer(crate::retry::RetryLayer::new())
    }

    /// Adds [`RobotsLayer`](crate::robots::RobotsLayer).
    #[cfg(feature = "robots")]
    fn robots(self) -> ServiceBuilder<Stack<crate::robots::RobotsLayer, L>> {
        self.into().layer(crate::robots::RobotsLayer::new())
    }

    /// Adds [`S3Layer`](crate::s3::S3Layer).
    #[cfg(feature = "s3")]
    fn s3(self) -> ServiceBuilder<Stack<crate::s3::S3Layer, L>> {
        self.into().layer(crate::s3::S3Layer::new())
    }

    /// Adds [`SizeLimitLayer`](crate::size_limit::SizeLimitLayer).
    #[cfg(feature = "size-limit")]
    fn size_limit(self) -> ServiceBuilder<Stack<crate::size_limit::SizeLimitLayer, L>> {
        self.into().layer(crate::size_limit::SizeLimitLayer::new())
    }

    /// Adds [`SlotLayer`](crate::slot::SlotLayer).
    #[cfg(feature = "slot")]
    fn slot(self) -> ServiceBuilder<Stack<crate::slot::SlotLayer, L>> {
        self.into().layer(crate::slot::SlotLayer::new())
    }

    /// Adds [`TimeoutLayer`](crate::timeout::TimeoutLayer).
    #[cfg(feature = "timeout")]
    fn download_timeout(self) -> ServiceBuilder<Stack<crate::timeout::TimeoutLayer, L>> {
        self.into().layer(crate::timeout::TimeoutLayer::new())
    }

    /// Adds [`StatsLayer`](crate::stats::StatsLayer).
    fn stats(
        self,
        stats: impl crate::stats::Stats + 'static,
    ) -> ServiceBuilder<Stack<crate::stats::StatsLayer, L>> {
        self.into().layer(crate::stats::StatsLayer::new(stats))
    }
}

impl<L> CrawlBuilderExt<L> for ServiceBuilder<L> {}
