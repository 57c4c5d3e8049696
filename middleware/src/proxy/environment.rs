//! The proxies that the environment's variables name.

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

const SCHEMES: [&str; 3] = ["http", "https", "ftp"];

pub(super) struct Environment {
    /// For each of [`SCHEMES`], as the variables have them.
    proxies: [Option<String>; 3],
    /// Asked only whether `no_proxy` exempts a host.
    matcher: Matcher,
}

impl Environment {
    /// `None` if no variable names a proxy.
    pub(super) fn read(lookup: impl Fn(&str) -> Option<String>) -> Option<Self> {
        // Under CGI, a client's `Proxy` header arrives as HTTP_PROXY.
        let trusted = |name: &String| name != "HTTP_PROXY" || lookup("REQUEST_METHOD").is_none();
        let variable = |name: &str| {
            let mut spellings = [name.to_owned(), name.to_uppercase()].into_iter().filter(trusted);
            spellings.find_map(|name| lookup(&name)).filter(|value| !value.trim().is_empty())
        };
        let proxies =
            SCHEMES.map(|scheme| variable(&format!("{scheme}_proxy")).or_else(|| variable("all_proxy")));
        let matcher = Matcher::builder().all("http://proxy").no(variable("no_proxy").unwrap_or_default());
        proxies.iter().any(Option::is_some).then(|| Self { proxies, matcher: matcher.build_lossy() })
    }

    pub(super) fn proxy_for(&self, uri: &Uri) -> Option<&str> {
        let scheme = SCHEMES.into_iter().position(|scheme| Some(scheme) == uri.scheme_str())?;
        let proxy = self.proxies[scheme].as_deref()?;
        // The matcher knows only HTTP.
        let host = Uri::builder().scheme("http").authority(uri.authority()?.clone()).path_and_query("/");
        self.matcher.intercept(&host.build().ok()?).map(|_| proxy)
    }
}

impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
