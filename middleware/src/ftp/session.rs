//! One FTP download, on a connection of its own.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::StreamBody;
use suppaftp::{
    FtpError, Mode, Status,
    tokio::{AsyncFtpStream, AsyncNoTlsStream, TransferStream},
    types::FileType,
};
use tokio::{io::AsyncReadExt, net::TcpStream};
use url::Url;

use crate::{
    Body, Error, ErrorKind, Source,
    address::{self, Guard},
    ext::Arrival,
    limits::{Limits, Meter},
    read_body, tcp, urls,
};

type Download = TransferStream<AsyncNoTlsStream>;
/// The first chunk and the rest, unless the file is empty.
type Start = Option<(Bytes, Download)>;

pub(super) struct Transfer {
    pub(super) url: Arc<Url>,
    pub(super) user: Vec<u8>,
    pub(super) password: Vec<u8>,
    pub(super) path: Vec<u8>,
    pub(super) passive: bool,
    pub(super) file: Option<PathBuf>,
    pub(super) limits: Limits,
    pub(super) bind: Option<SocketAddr>,
    pub(super) source: Option<Arc<Source>>,
    pub(super) guard: Guard,
}

impl Transfer {
    pub(super) async fn run(self) -> Result<Response<Body>, Error> {
        let (control, server) = self.connect().await?;
        let mut response = match self.retrieve(control, server).await {
            Ok(start) => self.respond(start).await?,
            Err(FtpError::UnexpectedResponse(reply)) => {
                let missing = reply.status == Status::FileUnavailable;
                let mut response = Response::new(reply.body.into());
                *response.status_mut() =
                    if missing { StatusCode::NOT_FOUND } else { StatusCode::SERVICE_UNAVAILABLE };
                response
            }
            Err(cause) => {
                return Err(Error::new(ErrorKind::ConnectionLost, "the FTP session failed").caused_by(cause));
            }
        };
        response
            .extensions_mut()
            .insert(Arrival { url: self.url, public: (self.guard.is_public)(server.ip()) });
        Ok(response)
    }

    async fn connect(&self) -> Result<(TcpStream, SocketAddr), Error> {
        let failed = |cause: io::Error| {
            Error::new(ErrorKind::Connect, format!("cannot connect to {}", urls::origin(&self.url)))
                .caused_by(cause)
        };
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port().unwrap_or(21);
        let found = tokio::net::lookup_host((host, port)).await.map_err(failed)?.map(|it| it.ip()).collect();
        let allowed = address::allowed(found, |ip| self.guard.check(self.source.as_deref(), &self.url, ip))?;
        let addresses: Vec<_> = allowed.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        let control = dial(self.bind, &addresses).await?.map_err(failed)?;
        let server = control.peer_addr().map_err(failed)?;
        Ok((control, server))
    }

    async fn retrieve(&self, control: TcpStream, server: SocketAddr) -> Result<Start, FtpError> {
        let local = self.bind.map(|local| SocketAddr::new(local.ip(), 0));
        // Only the port of a passive reply is used, or a server could point us at any address.
        let mut ftp =
            AsyncFtpStream::connect_with_stream(control).await?.passive_stream_builder(move |data| {
                Box::pin(async move {
                    let dialled = dial(local, &[SocketAddr::new(server.ip(), data.port())]).await;
                    dialled.map_err(io::Error::other).flatten().map_err(FtpError::ConnectionError)
                })
            });
        if !self.passive {
            // The attempt's own deadline limits the wait for the server to connect.
            ftp = ftp.active_mode(Duration::MAX);
        } else if server.is_ipv6() {
            ftp.set_mode(Mode::ExtendedPassive);
        }
        ftp.set_encoding(Wire { password: self.password.clone() }).await;
        ftp.login(&*as_text(&self.user), "***").await?;
        ftp.transfer_type(FileType::Binary).await?;
        // Some servers open the data connection first, and only then say that there is no such file.
        read(ftp.retr_as_stream(as_text(&self.path)).await?).await
    }

    async fn respond(&self, start: Start) -> Result<Response<Body>, Error> {
        let Some(file) = &self.file else {
            let mut response = Response::new(body(start, None));
            let media_type = mime_guess::from_path(self.url.path()).first_raw().map(HeaderValue::from_static);
            response.headers_mut().extend(media_type.map(|media_type| (CONTENT_TYPE, media_type)));
            return Ok(response);
        };
        // These bytes never reach the layer that would count them.
        let meter = Meter { limits: self.limits, url: Arc::clone(&self.url), total: 0 };
        read_body::save(body(start, Some(meter)), file).await?;
        Ok(Response::new(file.as_os_str().as_encoded_bytes().to_vec().into()))
    }
}

async fn dial(local: Option<SocketAddr>, addresses: &[SocketAddr]) -> Result<io::Result<TcpStream>, Error> {
    match local {
        Some(local) => tcp::connect_from(local, addresses).await,
        None => Ok(TcpStream::connect(addresses).await),
    }
}

/// The next chunk. The end of the data is the end of the file only if the server then says so.
async fn read(mut download: Download) -> Result<Start, FtpError> {
    let mut chunk = BytesMut::with_capacity(64 << 10);
    match download.read_buf(&mut chunk).await.map_err(FtpError::ConnectionError)? {
        0 => download.finish().await.map(|()| None),
        _ => Ok(Some((chunk.freeze(), download))),
    }
}

fn body(start: Start, mut meter: Option<Meter>) -> Body {
    let Some((first, download)) = start else { return Body::empty() };
    let chunks = stream::iter([Ok(first)]).chain(stream::try_unfold(download, read));
    Body::stream(StreamBody::new(chunks.map(move |chunk| {
        let chunk = chunk.map_err(Error::in_body)?;
        meter.as_mut().map_or(Ok(()), |meter| meter.add(chunk.len(), "received")).map(|()| Frame::data(chunk))
    })))
}

/// One character for each byte, since a file's name need not be UTF-8.
fn as_text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// Undoes [`as_text`], and puts the password in only now, since the library logs each command before this.
struct Wire {
    password: Vec<u8>,
}

impl std::fmt::Debug for Wire {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Wire").finish_non_exhaustive()
    }
}

impl suppaftp::Encoding for Wire {
    fn encode(&self, line: &str) -> io::Result<Vec<u8>> {
        if line.starts_with("PASS ") {
            return Ok([b"PASS ", &self.password[..], b"\r\n"].concat());
        }
        line.chars().map(|c| u8::try_from(c).map_err(io::Error::other)).collect()
    }

    fn decode(&self, bytes: &[u8]) -> String {
        as_text(bytes)
    }
}
