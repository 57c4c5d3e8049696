//! `Meta`, and a stack that checks itself.

use tower::Service;
use tower_crawl_middleware::{
    BoxError,
    auth::{HttpPass, HttpUser},
    key,
    meta::{BUILT_IN, Owner, Owners},
    offsite::OffsiteLayer,
    retry::RetryTimes,
};

use crate::support::*;

key!(Shelf, "shelf", u32);
key!(Token, "token", String, secret);

#[test]
fn a_clone_is_a_copy_and_a_share_is_not() {
    let meta = Meta::new().with(Shelf, 1u32);
    let (copy, shared) = (meta.clone(), meta.share());
    meta.set(Shelf, 2);
    assert_eq!((copy.get(Shelf).unwrap(), shared.get(Shelf).unwrap()), (Some(1), Some(2)));
    meta.remove(Shelf);
    assert!(!shared.contains(Shelf) && copy.contains(Shelf));
}

#[test]
fn sticky_keys_pass_down_the_generations_and_stay_secret() {
    let parent = Meta::new().with(Shelf, 1u32).with(Token, "hunter2").with(RetryTimes, 2u32);
    parent.stick(Token);
    parent.stick(Shelf);
    let (child, grandchild) = (Meta::new().with(Shelf, 7u32), Meta::new());
    child.inherit(&parent, &[]);
    let stored: Meta = serde_json::from_str(&serde_json::to_string(&child).unwrap()).unwrap();
    grandchild.inherit(&stored, &[]);
    assert_eq!(
        json!(grandchild.printable()),
        json!({"shelf": 7, "token": "***", "sticky_keys": ["token", "shelf"]})
    );
    assert_eq!(grandchild.get(Token).unwrap().unwrap(), "hunter2");
}

#[tokio::test(start_paused = true)]
async fn sticky_credentials_stay_on_their_first_origin() {
    let (server, stack) = in_memory();
    server.route("*", "ok");
    let page = stack.send(get("http://a.test/").with(HttpUser, "u").with(HttpPass, "p")).await.unwrap();
    for url in ["http://b.test/", "http://a.test/"] {
        let mut link = get(url);
        link.meta().inherit(page.meta().unwrap(), &["http_user".into(), "http_pass".into()]);
        stack.send(link).await.unwrap();
    }
    assert_eq!(sent(&server, "*", "authorization"), ["Basic dTpw", "-", "Basic dTpw"]);
}

#[tokio::test(start_paused = true)]
async fn a_control_that_no_layer_reads_is_an_error_that_names_the_layer() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let client = client(&server).connector(server.connector()).build();
    for key in BUILT_IN {
        let request = || get("http://a.test/").keys(json!({key.name: 1}));
        let outcome = client.clone().oneshot(request()).await.map(drop).map_err(|error| error.to_string());
        let names_both =
            |message: &String| message.contains(key.name) && message.contains(&key.owner.to_string());
        assert_eq!(outcome.as_ref().is_err_and(names_both), key.input, "{}: {outcome:?}", key.name);
        let mut excused = request();
        excused.excuse(Owners::NONE.with(key.owner));
        client.clone().oneshot(excused).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_of_the_wrong_type_is_named_with_the_type_wanted_before_anything_is_sent() {
    let server = Server::in_memory();
    server.route("/robots.txt", 404);
    server.define("p.test", Host::proxy());
    let layers =
        Layers { robots: Some(Default::default()), cache: Some(Default::default()), ..Layers::default() };
    let stack = Layers { throttle: Some(Default::default()), ..layers }.in_memory(&server);
    let typed = |key: &&tower_crawl_middleware::meta::BuiltIn| {
        key.input && key.kind != "any value" && !matches!(key.owner, Owner::Engine | Owner::Ftp | Owner::S3)
    };
    for key in BUILT_IN.iter().filter(typed) {
        let request = get("http://a.test/").keys(json!({"http_user": "u", "proxy": "p.test:1"}));
        let message = stack.send(request.keys(json!({key.name: [[0.5]]}))).await.message();
        assert!(message.contains(&format!("`{}` must be {}", key.name, key.kind)), "{}: {message}", key.name);
    }
    server.assert_received("/", 0);
}

#[tokio::test(start_paused = true)]
async fn an_order_that_would_leak_or_skip_a_check_is_refused_with_the_fix() {
    async fn assert_refused<S>(stack: S, first: &str, second: &str)
    where
        S: Service<Request<Body>, Error: Into<BoxError>>,
    {
        let error = stack
            .oneshot(Request::get("http://a.test/").body(Body::empty()).unwrap())
            .await
            .err()
            .unwrap()
            .into();
        assert!(
            error.to_string().contains(&format!("add {first}Layer to the stack before {second}Layer")),
            "{error}"
        );
    }
    let server = Server::in_memory();
    server.route("/robots.txt", 404);
    let (client, new) = (|| client(&server).connector(server.connector()).build(), ServiceBuilder::new);
    let (offsite, proxy) = (OffsiteLayer::default, tower_crawl_middleware::proxy::ProxyLayer::new);
    assert_refused(new().auth().redirects().service(client()), "Redirect", "Auth").await;
    assert_refused(new().cookies().retries().redirects().service(client()), "Redirect", "Cookies").await;
    assert_refused(new().offsite(offsite()).redirects().service(client()), "Redirect", "Offsite").await;
    assert_refused(new().robots().redirects().service(client()), "Redirect", "Robots").await;
    assert_refused(new().layer(proxy()).redirects().service(client()), "Redirect", "Proxy").await;
    assert_refused(new().slot().redirects().service(client()), "Redirect", "Slot").await;
    assert_refused(new().slot().robots().service(client()), "Robots", "Slot").await;
    assert_refused(new().robots().offsite(offsite()).service(client()), "Offsite", "Robots").await;
    assert_refused(new().cache().auth().read_body().service(client()), "Auth", "Cache").await;
    assert_refused(new().cache().cookies().read_body().service(client()), "Cookies", "Cache").await;
    #[cfg(feature = "ftp")]
    {
        assert_refused(new().ftp().layer(proxy()).service(client()), "Proxy", "Ftp").await;
        assert_refused(new().ftp().bind_address().service(client()), "BindAddress", "Ftp").await;
    }
    #[cfg(feature = "s3")]
    assert_refused(new().layer(proxy()).s3().service(client()), "S3", "Proxy").await;
    server.assert_received("/", 0);
}

#[tokio::test(start_paused = true)]
async fn other_orders_are_harmless() {
    let server = Server::in_memory();
    server.route("http://a.test/", Reply::redirect(302, "http://b.test/"));
    server.route("http://b.test/", Reply::status(503).then("ok"));
    let headers = tower_crawl_middleware::default_headers::DefaultHeadersLayer::new();
    let stack = ServiceBuilder::new()
        .retries()
        .layer(headers.header("x-api-key".parse().unwrap(), "k".parse().unwrap()))
        .redirects()
        .http_error()
        .service(client(&server).connector(server.connector()).build());
    let response = stack.oneshot(Request::get("http://a.test/").body(Body::empty()).unwrap()).await.unwrap();
    assert_eq!(response.url().unwrap().as_str(), "http://b.test/");
    assert_eq!(sent(&server, "*", "x-api-key"), ["k", "-", "k", "-"]);
}

#[test]
fn every_key_has_an_owner_and_a_row_that_names_it() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(root.join("../docs/keys.md")).unwrap();
    let rows = |text: &str| -> Vec<Vec<String>> {
        let cells = |line: &str| line.split('|').skip(1).map(|cell| cell.trim().replace('`', "")).collect();
        text.lines().filter(|line| line.starts_with("| `")).map(cells).collect()
    };
    assert_eq!(rows(page.split("## Our own").next().unwrap()).len(), 47);
    let public = rows(&page).into_iter().filter(|row| row[2] != "internal");
    let mut documented: Vec<_> = public.map(|row| (row[0].clone(), row[3].clone())).collect();
    documented.sort();
    let owner = |owner: Owner| if owner == Owner::Engine { "engine".to_owned() } else { owner.to_string() };
    assert_eq!(
        documented,
        BUILT_IN.iter().map(|key| (key.name.to_owned(), owner(key.owner))).collect::<Vec<_>>()
    );

    let (mut paths, mut declared) = (vec![root.join("src")], Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        for declaration in std::fs::read_to_string(path).unwrap().split("\nkey!(").skip(1) {
            let line =
                declaration.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("///"));
            declared.extend(
                line.unwrap().split('"').nth(1).filter(|name| !name.starts_with('_')).map(str::to_owned),
            );
        }
    }
    assert!(declared.iter().all(|name| BUILT_IN.iter().any(|key| key.name == name)), "{declared:?}");
    assert!(
        BUILT_IN.iter().all(|key| key.owner == Owner::Engine || declared.iter().any(|name| name == key.name))
    );
}
