//! One request, as it came.

use std::{borrow::Cow, fmt, net::SocketAddr, ops::Range, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};

/// A request as the server received it. Clones are cheap.
#[derive(Clone)]
pub struct Request(Arc<Inner>);

struct Inner {
    message: Message,
    peer: Arc<Peer>,
    at: Duration,
}

/// What was read from the wire.
#[derive(Default)]
pub(crate) struct Message {
    pub(crate) raw: Vec<u8>,
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) version: &'static str,
    /// Where each name and value lies in `raw`.
    pub(crate) headers: Vec<(Range<usize>, Range<usize>)>,
    /// Where the body starts in `raw`.
    pub(crate) head_len: usize,
    /// The body, if it was chunked.
    pub(crate) decoded: Option<Vec<u8>>,
    pub(crate) problem: Option<String>,
}

/// The connection that a request came on.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub(crate) connection: u64,
    pub(crate) client: SocketAddr,
    /// `ip:port` of a socket, or the name dialled in memory.
    pub(crate) listener: String,
    pub(crate) is_https: bool,
    pub(crate) is_proxy: bool,
    pub(crate) server_name: Option<String>,
}

impl Message {
    pub(crate) fn header_values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named =
            self.headers.iter().filter(|(at, _)| self.raw[at.clone()].eq_ignore_ascii_case(name.as_bytes()));
        named.map(|(_, at)| &self.raw[at.clone()])
    }

    /// Whether a header that holds a list, such as `Connection`, has this member.
    pub(crate) fn has_token(&self, name: &str, token: &str) -> bool {
        let mut tokens = self.header_values(name).flat_map(|value| value.split(|byte| *byte == b','));
        tokens.any(|found| found.trim_ascii().eq_ignore_ascii_case(token.as_bytes()))
    }
}

impl Request {
    pub(crate) fn new(message: Message, peer: Arc<Peer>, at: Duration) -> Self {
        Self(Arc::new(Inner { message, peer, at }))
    }

    pub(crate) fn message(&self) -> &Message {
        &self.0.message
    }

    pub(super) fn peer(&self) -> &Arc<Peer> {
        &self.0.peer
    }

    /// The bytes as they came, body and chunk headers included, after TLS.
    ///
    /// An HTTP/2 request is written out in HTTP/1's layout. For SOCKS5 this is the client's handshake.
    pub fn raw(&self) -> &[u8] {
        &self.message().raw
    }

    /// [`raw`](Self::raw) as text, with bytes that are not UTF-8 replaced.
    pub fn raw_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.raw())
    }

    /// The method; `CONNECT` for SOCKS5, and empty if the request could not be read that far.
    pub fn method(&self) -> &str {
        &self.message().method
    }

    /// The target in the request line: a path and query, a whole URL (to a proxy, and over HTTP/2), or
    /// `host:port` for `CONNECT`.
    pub fn target(&self) -> &str {
        &self.message().target
    }

    /// `HTTP/1.0`, `HTTP/1.1`, `HTTP/2` or `SOCKS5`.
    pub fn version(&self) -> &str {
        self.message().version
    }

    /// The scheme, authority and remainder of a target that is a whole URL.
    fn absolute(&self) -> Option<(&str, &str, &str)> {
        let (scheme, rest) =
            Some(self.target()).filter(|target| !target.starts_with('/'))?.split_once("://")?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        Some((scheme, authority.rsplit_once('@').map_or(authority, |(_, host)| host), rest))
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &str {
        match self.absolute() {
            Some((scheme, ..)) => scheme,
            None if self.0.peer.is_https => "https",
            None => "http",
        }
    }

    /// The host asked for, with its port if the client named one.
    pub fn authority(&self) -> &str {
        match self.absolute() {
            Some((_, authority, _)) => authority,
            None if self.method() == "CONNECT" => self.target(),
            None => self.header("host").unwrap_or(self.listener()),
        }
    }

    /// The host asked for, without its port.
    pub fn host(&self) -> &str {
        split_port(self.authority()).0
    }

    /// The port asked for, or the scheme's own.
    pub fn port(&self) -> u16 {
        split_port(self.authority()).1.unwrap_or(if self.scheme() == "https" { 443 } else { 80 })
    }

    /// The path and query, not decoded.
    pub fn path_and_query(&self) -> &str {
        match self.absolute() {
            Some((.., "")) => "/",
            Some((.., rest)) => rest,
            None if self.method() == "CONNECT" => "",
            None => self.target(),
        }
    }

    /// The path, not decoded.
    pub fn path(&self) -> &str {
        match self.path_and_query().split_once('?') {
            Some(("", _)) => "/",
            Some((path, _)) => path,
            None => self.path_and_query(),
        }
    }

    /// The query, not decoded.
    pub fn query(&self) -> Option<&str> {
        self.path_and_query().split_once('?').map(|(_, query)| query)
    }

    /// The query's pairs, decoded.
    pub fn query_pairs(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        form_urlencoded::parse(self.query().unwrap_or_default().as_bytes())
    }

    /// The first value of a query parameter, decoded.
    pub fn param(&self, name: &str) -> Option<Cow<'_, str>> {
        self.query_pairs().find(|(found, _)| found == name).map(|(_, value)| value)
    }

    /// The whole URL, or `host:port` for `CONNECT`.
    pub fn url(&self) -> String {
        match self.method() {
            "CONNECT" => self.target().to_owned(),
            _ => format!("{}://{}{}", self.scheme(), self.authority(), self.path_and_query()),
        }
    }

    /// The headers in the order and letter case that they were sent in.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let Message { raw, headers, .. } = self.message();
        headers
            .iter()
            .map(|(name, value)| (str::from_utf8(&raw[name.clone()]).unwrap_or(""), &raw[value.clone()]))
    }

    /// The first value of a header that is UTF-8. The name may be in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.header_values(name).find_map(|value| str::from_utf8(value).ok())
    }

    /// Every value of a header, as bytes.
    pub fn header_values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.message().header_values(name)
    }

    /// The names and values in the `Cookie` headers.
    pub fn cookies(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.header_values("cookie").filter_map(|value| str::from_utf8(value).ok());
        let pairs = lines.flat_map(|line| line.split(';')).filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.trim(), value.trim()))
    }

    /// The user and password in a Basic `Authorization` header.
    pub fn basic_auth(&self) -> Option<(String, String)> {
        decode_basic(self.header("authorization")?)
    }

    /// The user and password in a Basic `Proxy-Authorization` header.
    pub fn proxy_auth(&self) -> Option<(String, String)> {
        decode_basic(self.header("proxy-authorization")?)
    }

    /// The body, without any chunk headers.
    pub fn body(&self) -> &[u8] {
        let message = self.message();
        message.decoded.as_deref().unwrap_or(&message.raw[message.head_len..])
    }

    /// The address that the request came from.
    pub fn client(&self) -> SocketAddr {
        self.0.peer.client
    }

    /// Where it arrived: the socket's `ip:port`, or the host name that was dialled in memory.
    pub fn listener(&self) -> &str {
        &self.0.peer.listener
    }

    /// The number of its connection, counted from 1 across the server.
    pub fn connection(&self) -> u64 {
        self.0.peer.connection
    }

    /// The name that the client sent in its TLS handshake (SNI).
    pub fn server_name(&self) -> Option<&str> {
        self.0.peer.server_name.as_deref()
    }

    /// Whether it was made to a proxy. What the proxy passes on is recorded as another request.
    pub fn is_to_proxy(&self) -> bool {
        self.0.peer.is_proxy
    }

    /// When it had arrived in full, counted from the server's start on tokio's clock.
    pub fn at(&self) -> Duration {
        self.0.at
    }

    /// What is wrong with it, if it was malformed, too large or half sent.
    pub fn problem(&self) -> Option<&str> {
        self.message().problem.as_deref()
    }

    /// Panics, showing the request, unless it has this header once and with this value.
    #[track_caller]
    pub fn assert_header(&self, name: &str, value: &str) {
        assert!(self.header_values(name).eq([value.as_bytes()]), "expected `{name}: {value}` in {self:?}");
    }

    /// Panics, showing the request, if it has this header.
    #[track_caller]
    pub fn assert_no_header(&self, name: &str) {
        assert!(self.header_values(name).next().is_none(), "expected no `{name}` header in {self:?}");
    }
}

/// One line: the time, the connection, the method and the URL.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}s, connection {}:", self.at().as_secs_f64(), self.connection())?;
        if !self.method().is_empty() {
            write!(f, " {} {:.200}", self.method(), self.url().escape_debug().to_string())?;
        }
        if self.is_to_proxy() {
            write!(f, " (to the proxy {})", self.listener())?;
        }
        self.problem().map_or(Ok(()), |problem| write!(f, " ({problem})"))
    }
}

/// That line, and then the first 2,000 bytes as they came.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{self}")?;
        let shown = &self.raw()[..self.raw().len().min(2000)];
        shown
            .split_inclusive(|byte| *byte == b'\n')
            .try_for_each(|line| writeln!(f, "    {}", line.escape_ascii()))
    }
}

fn decode_basic(header: &str) -> Option<(String, String)> {
    let (_, token) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    // Clients differ on whether credentials are UTF-8 or Latin-1.
    let text = String::from_utf8(BASE64_STANDARD.decode(token.trim()).ok()?)
        .unwrap_or_else(|latin1| latin1.as_bytes().iter().copied().map(char::from).collect());
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

/// Splits `host:port`. An IPv6 address keeps its brackets.
pub(crate) fn split_port(authority: &str) -> (&str, Option<u16>) {
    let split = authority.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    split.unwrap_or((authority, None))
}
