//! `--metrics`: the statistics for Prometheus, on loopback and behind a secret.

use std::{collections::BTreeMap, convert::Infallible, fmt::Write, net::Ipv4Addr, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};
use tower_crawl::{Control, Result, Settings};

const MOST_CONNECTIONS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) async fn serve(port: u16, settings: &Settings, control: Control) -> Result {
    let given: String = settings.get("METRICS_SECRET")?;
    let is_plain = given.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let secret = match given.len() {
        0 => format!("{:016x}{:016x}", random()?, random()?),
        16.. if is_plain => given.clone(),
        _ => return Err("the setting METRICS_SECRET must be 16 or more letters, digits, - and _".into()),
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|cause| format!("cannot serve metrics on 127.0.0.1:{port}: {cause}"))?;
    let url = format!(
        "http://{}/metrics/{}",
        listener.local_addr()?,
        if given.is_empty() { &secret } else { "***" }
    );
    // Whatever the level of the log, a random secret is of no use unless it is told.
    let line = format!("Metrics are at {url}");
    crate::terminal::note(if crate::log::is_json() {
        serde_json::json!({"message": line}).to_string()
    } else {
        line
    });

    let (path, room) =
        (Arc::<str>::from(format!("/metrics/{secret}")), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
    tokio::spawn(async move {
        while let Ok(place) = Arc::clone(&room).acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let (path, control) = (Arc::clone(&path), control.clone());
            let answer = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(answer(&request, &path, &control)))
            });
            let connection =
                http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), answer);
            tokio::spawn(async move { drop((timeout(PATIENCE, connection).await, place)) });
        }
    });
    Ok(())
}

fn random() -> Result<u64> {
    getrandom::u64().map_err(|cause| format!("cannot make a secret: {cause}").into())
}

fn answer<B>(request: &Request<B>, path: &str, control: &Control) -> Response<String> {
    let asked = request.uri().path();
    // The time that this takes says nothing of how much of a guess was right.
    let differences =
        asked.bytes().zip(path.bytes()).fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b)));
    let mut response = Response::default();
    if differences == 0 && asked.len() == path.len() {
        *response.body_mut() = exposition(control);
        let media_type = http::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, media_type);
    } else {
        *response.status_mut() = StatusCode::NOT_FOUND;
    }
    response
}

/// `a/b_count/c` becomes `tower_crawl_a_b_count{key="c"}`, so that hosts and fields stay out of the names.
fn exposition(control: &Control) -> String {
    let mut families = BTreeMap::<String, String>::new();
    let queued = ("queued".to_owned(), control.queued().into());
    for (stat, value) in
        control.stats().snapshot().into_iter().chain([queued]).filter(|(_, value)| value.is_number())
    {
        let (name, key) =
            stat.find("_count/").map_or((&*stat, None), |at| (&stat[..at + 6], Some(&stat[at + 7..])));
        let name = format!("tower_crawl_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let key = key.map(|key| key.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
        let labels = key.map(|key| format!("{{key=\"{key}\"}}")).unwrap_or_default();
        let kind =
            if stat == "queued" || stat.ends_with("_max") || value.is_f64() { "gauge" } else { "counter" };
        let lines = families.entry(name.clone()).or_insert_with(|| format!("# TYPE {name} {kind}\n"));
        let _ = writeln!(lines, "{name}{labels} {value}");
    }
    families.into_values().collect()
}
