//! Against libunftp, behind a relay that records and can rewrite the control connection.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use libunftp::{ServerBuilder, options::ActivePassiveMode};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tower_crawl_middleware::{cache::CacheLayer, ftp::FtpLayer, proxy::ProxyLayer};

use crate::support::*;

struct Ftp {
    address: SocketAddr,
    root: tempfile::TempDir,
    commands: Arc<Mutex<Vec<(IpAddr, String)>>>,
    /// Its own threads, so that what it logs is not taken for ours.
    runtime: Option<tokio::runtime::Runtime>,
}

impl Ftp {
    fn start() -> Self {
        Self::rewriting("", "")
    }

    /// Replaces `from` with `to` in the server's replies.
    fn rewriting(from: &'static str, to: &'static str) -> Self {
        let (root, commands) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        std::fs::write(root.path().join("a.txt"), "by\r\nftp\n").unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, path, record) =
            (listener.local_addr().unwrap(), root.path().to_owned(), Arc::clone(&commands));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.spawn(async move {
            let (outer, inner) =
                (TcpListener::from_std(listener).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
            while let Ok((client, peer)) = outer.accept().await {
                let (path, record) = (path.clone(), Arc::clone(&record));
                let server =
                    ServerBuilder::new(Box::new(move || unftp_sbe_fs::Filesystem::new(&path).unwrap()));
                let server = server.active_passive_mode(ActivePassiveMode::ActiveAndPassive).build().unwrap();
                // The server expects the data connection from the same address.
                let socket = tokio::net::TcpSocket::new_v4().unwrap();
                socket.bind(SocketAddr::new(peer.ip(), 0)).unwrap();
                let upstream: TcpStream = socket.connect(inner.local_addr().unwrap()).await.unwrap();
                tokio::spawn(server.service(inner.accept().await.unwrap().0));
                let ((from_client, to_client), (from_server, to_server)) =
                    (client.into_split(), upstream.into_split());
                tokio::spawn(relay(from_server, to_client, move |line| line.replacen(from, to, 1)));
                tokio::spawn(relay(from_client, to_server, move |line| {
                    record.lock().unwrap().push((peer.ip(), line.clone()));
                    line
                }));
            }
        });
        Self { address, root, commands, runtime: Some(runtime) }
    }

    fn url(&self, path: &str) -> String {
        format!("ftp://{}/{path}", self.address)
    }

    fn arguments(&self, verb: &str) -> Vec<String> {
        self.commands
            .lock()
            .unwrap()
            .iter()
            .filter_map(|(_, line)| Some(line.strip_prefix(verb)?.trim().to_owned()))
            .collect()
    }
}

impl Drop for Ftp {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn relay(
    from: tokio::net::tcp::OwnedReadHalf,
    mut to: tokio::net::tcp::OwnedWriteHalf,
    edit: impl Fn(String) -> String,
) {
    let mut lines = BufReader::new(from).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        drop(to.write_all((edit(line) + "\r\n").as_bytes()).await);
    }
}

fn stack(layers: Layers) -> Stack {
    layers.on_sockets(&Server::in_memory())
}

#[tokio::test]
async fn the_login_comes_from_the_keys_the_url_or_the_layer_and_is_never_logged() {
    let (log, ftp) = (Log::capture(), Ftp::start());
    let layer = FtpLayer::new().login("layer", "hunter2");
    let own = stack(Layers { ftp: layer.clone(), cache: Some(CacheLayer::new()), ..Layers::default() });
    let page = stack(Layers::default()).get(ftp.url("a.txt")).await.unwrap();
    assert_eq!(
        (&*page.body().text(), page.headers()["content-type"].to_str().unwrap()),
        ("by\r\nftp\n", "text/plain")
    );
    own.get(ftp.url("a.txt")).await.unwrap();
    own.get(ftp.url("a.txt").replace("://", "://url:hunter2%40@")).await.unwrap();
    own.send(get(ftp.url("a.txt")).keys(json!({"ftp_user": "zoë", "ftp_password": "hunter2 é"})))
        .await
        .unwrap();
    assert_eq!(ftp.arguments("USER"), ["anonymous", "layer", "url", "zoë"]);
    assert_eq!(ftp.arguments("PASS"), ["guest", "hunter2", "hunter2@", "hunter2 é"]);

    let other = Ftp::start();
    own.send(get(other.url("a.txt")).linked_from(&page)).await.unwrap();
    assert_eq!(other.arguments("USER"), ["anonymous"]);
    let shown = format!("{layer:?}{}", log.text());
    assert!(shown.contains("PASS") && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn a_large_file_arrives_in_either_mode_and_within_the_size_limit() {
    let (ftp, stack, content) = (Ftp::start(), stack(Layers::default()), "0123456789".repeat(100_000));
    std::fs::write(ftp.root.path().join("größer als.bin"), &content).unwrap();
    let request = |keys| get(ftp.url("größer als.bin")).keys(keys);
    for passive in [true, false] {
        assert!(stack.send(request(json!({"ftp_passive": passive}))).await.text() == content);
    }
    let active = self::stack(Layers { ftp: FtpLayer::new().passive(false), ..Layers::default() });
    active.get(ftp.url("a.txt")).await.unwrap();
    assert_eq!((ftp.arguments("PASV").len(), ftp.arguments("PORT").len()), (1, 2));

    let file = ftp.root.path().join("saved/copy");
    for keys in [json!({}), json!({"ftp_local_filename": file})] {
        assert_eq!(
            stack.send(request(keys).keys(json!({"download_maxsize": 999_999}))).await.kind(),
            ErrorKind::TooLarge
        );
    }
    assert!(!file.exists());
    assert_eq!(
        stack.send(request(json!({"ftp_local_filename": file, "download_maxsize": 1_000_000}))).await.text(),
        file.to_str().unwrap()
    );
    assert!(std::fs::read_to_string(file).unwrap() == content);
}

#[tokio::test]
async fn a_missing_file_or_a_directory_is_a_404_and_other_failures_are_retried() {
    for (ftp, path, status, retries) in [
        (Ftp::start(), "missing", Some(404), json!(null)),
        (Ftp::start(), "", Some(404), json!(null)),
        (Ftp::rewriting("230 ", "530 "), "a.txt", Some(503), json!(2)),
        (Ftp::rewriting("226 ", "426 "), "a.txt", None, json!(2)),
    ] {
        let outcome = stack(Layers::default()).get(ftp.url(path)).await;
        assert_eq!(
            outcome.kind(),
            if status.is_some() { ErrorKind::HttpStatus } else { ErrorKind::DataLoss }
        );
        assert_eq!(outcome.key("retry_times"), retries);
        assert_eq!(outcome.unwrap_err().status().map(|status| status.as_u16()), status);
    }
}

#[tokio::test]
async fn a_request_that_could_inject_a_command_or_dodge_a_proxy_is_not_sent() {
    let (ftp, server, plain) = (Ftp::start(), Server::start(), stack(Layers::default()));
    let proxy = server.listen(Host::proxy()).to_string();
    for request in [
        get(ftp.url("a.txt%0D%0ADELE%20a.txt")),
        get(ftp.url("a.txt%00")),
        get(ftp.url("a.txt").replace("://", "://u%0ADELE%20a.txt:p@")),
        get(ftp.url("a.txt")).keys(json!({"ftp_user": "u\rDELE a.txt"})),
        get(ftp.url("a.txt")).keys(json!({"ftp_password": "p\r\nDELE a.txt"})),
        get(ftp.url("a.txt")).keys(json!({"proxy": proxy})),
        get(ftp.url("a.txt")).sending(Method::PUT, "x"),
    ] {
        assert_eq!(plain.send(request).await.kind(), ErrorKind::InvalidRequest);
    }
    let proxy = ProxyLayer::from_variables(|name| (name == "all_proxy").then(|| proxy.clone()));
    assert!(
        stack(Layers { proxy, ..Layers::default() }).get(ftp.url("a.txt")).await.message().contains("proxy")
    );
    assert_eq!(
        plain.get(ftp.url("a.txt").replace("ftp:", "ftps:")).await.kind(),
        ErrorKind::UnsupportedScheme
    );
    server.route("/", "ok");
    let page = plain.get(server.url("/")).await.unwrap();
    assert_eq!(
        plain.send(get(ftp.url("a.txt")).linked_from(&page)).await.kind(),
        ErrorKind::UnsupportedScheme
    );
    assert!(ftp.arguments("").is_empty());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn both_connections_go_from_the_local_address_to_the_server_whatever_it_announces() {
    let ftp = Ftp::rewriting("(127,0,0,1,", "(127,0,0,9,");
    let outcome =
        stack(Layers::default()).send(get(ftp.url("a.txt")).keys(json!({"bindaddress": "127.0.0.7"}))).await;
    assert_eq!(outcome.text(), "by\r\nftp\n");
    assert!(ftp.commands.lock().unwrap().iter().all(|(client, _)| client.to_string() == "127.0.0.7"));
}

#[tokio::test]
async fn a_public_server_never_leads_to_a_private_one() {
    let (ftp, with) = (Ftp::start(), |ftp| stack(Layers { ftp, ..Layers::default() }));
    let page = with(FtpLayer::new().public_addresses(|_| true)).get(ftp.url("a.txt")).await.unwrap();
    let link = || get(ftp.url("a.txt").replace("127.0.0.1", "localhost")).linked_from(&page);
    assert_eq!(with(FtpLayer::new()).send(link()).await.kind(), ErrorKind::ForbiddenAddress);
    assert!(with(FtpLayer::new().trust_hosts(|host| host == "localhost")).send(link()).await.is_ok());
}
