//! The forward proxy, and the rule on where any proxy may go.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
};

use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    net::TcpStream,
};

use super::{
    Connection,
    http1::Next,
    pipe,
    wire::{Io, Wire},
};
use crate::{
    Reply, Request, lock,
    script::reply::{After, Fault},
};

/// The 407, if this is a proxy with a password that the request lacks.
pub(super) fn challenge(connection: &Connection, request: &Request) -> Option<Reply> {
    let wanted = connection.host.credentials.as_ref().filter(|_| request.is_to_proxy())?;
    (request.proxy_auth().as_ref() != Some(wanted))
        .then(|| Reply::status(407).header("Proxy-Authenticate", "Basic realm=\"testserver\""))
}

/// Connects to the host that a request names. No name is ever resolved, so nothing leaves the machine.
pub(super) async fn dial(connection: &Connection, request: &Request) -> io::Result<Wire> {
    let name = request.host().to_ascii_lowercase();
    let is_ours = connection.in_memory
        || name.ends_with(".example")
        || name.ends_with(".test")
        || lock(&connection.shared.hosts).contains_key(&name);
    if is_ours {
        let is_https = request.scheme() == "https" && request.method() != "CONNECT";
        return pipe::connect(&connection.shared, &name, is_https, Ipv4Addr::LOCALHOST.into())
            .await
            .map(Wire::new);
    }
    let ip = if name == "localhost" {
        Some(Ipv4Addr::LOCALHOST.into())
    } else {
        name.trim_matches(['[', ']']).parse().ok()
    };
    let Some(ip) = ip.filter(IpAddr::is_loopback) else {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "this proxy forwards only to loopback"));
    };
    let stream = TcpStream::connect((ip, request.port())).await?;
    stream.set_nodelay(true)?;
    Ok(Wire::new(stream))
}

/// Passes bytes both ways until both sides have closed. A reset is passed on too.
pub(super) async fn tunnel(client: &mut Wire, upstream: &mut Wire) {
    if copy_bidirectional(client, upstream).await.is_err() {
        client.arm_reset();
    }
}

/// Forwards a request, or gives the reply that says why not.
pub(super) async fn forward(
    connection: &Connection,
    request: &Request,
    client: &mut Wire,
) -> io::Result<Result<Next, Reply>> {
    let refusal = |status, text: String| Ok(Err(Reply::text(text).with_status(status)));
    let is_connect = request.method() == "CONNECT";
    if !is_connect && !request.target().contains("://") || request.target().starts_with('/') {
        return refusal(400, "a request to a proxy needs a whole URL, or CONNECT\n".to_owned());
    }
    let mut upstream = match dial(connection, request).await {
        Ok(upstream) => upstream,
        Err(error) => {
            let status = if error.kind() == io::ErrorKind::PermissionDenied { 403 } else { 502 };
            return refusal(status, format!("cannot reach {}: {error}\n", request.authority()));
        }
    };
    if is_connect {
        client.send(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
        tunnel(client, &mut upstream).await;
        // Dropping the connection as it stands keeps a reset that the tunnel armed.
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    upstream.send(&origin_form(request)).await?;
    // The answer is relayed unparsed, so that its faults reach the client as they are. The client's
    // next request is the sign that it has ended.
    let mut watch_client = client.buffer.is_empty();
    loop {
        tokio::select! {
            biased;
            more = upstream.fill() => match more {
                Ok(true) => client.send(&upstream.buffer.split()).await?,
                Ok(false) => return Ok(Ok(Next::End(Fault::HangUp))),
                Err(_) => return Ok(Ok(Next::End(Fault::Reset))),
            },
            more = client.fill(), if watch_client => if more? {
                return Ok(Ok(Next::Request(After::KeepAlive)));
            } else {
                watch_client = false;
                upstream.shutdown().await?;
            },
        }
    }
}

/// The request as an origin should see it: with only a path, and without the proxy's headers.
fn origin_form(request: &Request) -> Vec<u8> {
    let query = request.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut out =
        format!("{} {}{query} {}\r\n", request.method(), request.path(), request.version()).into_bytes();
    for (name, value) in request.headers() {
        // The proxy has the whole body already, so `Expect` has done its job.
        if !["proxy-authorization", "proxy-connection", "expect"]
            .iter()
            .any(|own| name.eq_ignore_ascii_case(own))
        {
            out.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
    }
    out.extend(b"\r\n");
    out.extend(&request.raw()[request.message().head_len..]);
    out
}
