//! Times whole crawls through the library, against the test server on loopback.
//!
//!     cargo bench -p tower-crawl --bench crawl -- [features|cores|latency|idle|soak]...

use std::{net::Ipv4Addr, time::Duration};

use cpu_time::{ProcessTime, ThreadTime};
use serde_json::{Value, json};
use tokio::{runtime::Builder, time::Instant};
use tower_crawl::{
    Crawler, Feed, LinkExtractor, Out, Page, Report, Request, Result, Rule, Sitemaps, Spider,
    middleware::{
        Client,
        cookies::{CookiesLayer, Jar},
    },
    spider_fn,
};
use tower_crawl_testserver::{Faults, Host, Reply, Server, Shop};

type Parse = fn(&Page, &mut Out<(), Value>) -> Result;

const CSS: Parse = |page, out| {
    out.item(json!([
        page.css("h1::text")?.get(),
        page.css(".price::text")?.get(),
        page.css(".tags li::text")?.all()
    ]));
    Ok(())
};

fn crawler(parse: Parse) -> Crawler<impl Spider<Visit = (), Item = Value>> {
    Crawler::new(spider_fn(parse))
        .set("CONCURRENT_REQUESTS", 64)
        .set("CONCURRENT_REQUESTS_PER_DOMAIN", 64)
        .set("HTTPPROXY_ENABLED", false)
}

fn by_rule(parse: Parse, url: &str) -> Crawler<impl Spider<Visit = (), Item = Value> + use<>> {
    crawler(parse).start(url, ()).rules([Rule::new(LinkExtractor::new(), ())])
}

fn serve(shop: Shop) -> Server {
    let server = Server::start();
    server.set_record_limit(0);
    server.route("*", shop);
    server
}

fn run<S: Spider>(threads: usize, crawler: Crawler<S>) -> Result<Report> {
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    Ok(builder.worker_threads(threads).enable_all().build()?.block_on(crawler.run())?)
}

/// CPU microseconds a page on the crawler's thread, which leaves out the server's and any that write to disk.
fn cost<S: Spider>(crawler: Crawler<S>) -> Result<f64> {
    let started = ThreadTime::now();
    let report = run(1, crawler)?;
    assert_eq!(report.stats.count("spider_exceptions/count") + report.stats.count("retry/max_reached"), 0);
    Ok(started.elapsed().as_secs_f64() * 1e6 / report.pages() as f64)
}

/// What one way of crawling costs on a shop of this many products.
fn feature(name: &str, products: usize) -> Result<f64> {
    let server = serve(Shop::new(products).seed(5));
    let (home, dir) = (server.url("/"), tempfile::tempdir()?);
    match name {
        "rules, CSS" => cost(by_rule(CSS, &home)),
        "follow_all, CSS" => cost(
            crawler(|page, out| CSS(page, out).map(|()| out.follow_all(page.links(), ()))).start(&home, ()),
        ),
        "rules, XPath" => cost(by_rule(
            |page, out| {
                out.item(json!([
                    page.xpath("//h1/text()")?.get(),
                    page.xpath("//dt[.='Price']/following-sibling::dd[1]/text()")?.get()
                ]));
                Ok(())
            },
            &home,
        )),
        "sitemap, JSON-LD" => {
            let products: Parse = |page, out| {
                out.items.extend(page.json_ld_of("Product"));
                Ok(())
            };
            cost(crawler(products).sitemaps(Sitemaps::new([server.url("/robots.txt")], ())))
        }
        "JSON API, POST" => {
            server.route(
                "POST /api",
                Reply::json(json!({"rows": vec![json!({"id": 7, "name": "Teapot"}); 20]}).to_string()),
            );
            let api = server.url("/api");
            let rows: Parse = |page, out| {
                out.items.extend(page.json_path("$.rows[*]")?.into_iter().cloned());
                Ok(())
            };
            cost(crawler(rows).requests(
                (0..products).map(move |page| Request::post(&api, ()).json(&json!({"page": page}))),
            ))
        }
        "HTTPS" | "HTTP/2" => {
            let host = server.listen(if name == "HTTPS" { Host::https() } else { Host::https().http2() });
            cost(by_rule(CSS, &host.url("/")).client(Client::builder().tls_config(server.client_config())))
        }
        "proxy" => cost(
            by_rule(CSS, "http://shop.example/")
                .set("PROXY_POOL", [server.listen(Host::proxy()).to_string()].as_slice()),
        ),
        "cache, filling" | "cache, replaying" => {
            let cached = || {
                by_rule(CSS, &home)
                    .set("HTTPCACHE_ENABLED", true)
                    .set("HTTPCACHE_DIR", dir.path().to_string_lossy())
            };
            let filling = cost(cached())?;
            if name == "cache, filling" { Ok(filling) } else { cost(cached()) }
        }
        "robots.txt, a rule for each product" => {
            let rules: String =
                (0..products).map(|n| format!("Disallow: /product/{n}/reviews*sort=\n")).collect();
            server.route("/robots.txt", Reply::text(format!("User-agent: *\nDisallow: /cart\n{rules}")));
            cost(by_rule(CSS, &home))
        }
        "jar, a cookie for each product" => {
            let (cookies, mut jar) = (CookiesLayer::new(), Jar::new());
            for n in 0..products {
                let site = if n < 20 { home.clone() } else { format!("http://{}.example/", n / 20) };
                jar.store(
                    &site.parse()?,
                    format!("cookie{n}=0123456789abcdef"),
                    std::time::SystemTime::now(),
                );
            }
            cookies.jars().set((), jar);
            cost(by_rule(CSS, &home).layer(cookies))
        }
        other => Err(format!("no way called {other}").into()),
    }
}

fn features() -> Result {
    println!("{:<38}{:>14}{:>14}", "CPU µs a page", "3,000 pages", "30,000 pages");
    for name in [
        "rules, CSS",
        "follow_all, CSS",
        "rules, XPath",
        "sitemap, JSON-LD",
        "JSON API, POST",
        "HTTPS",
        "HTTP/2",
        "proxy",
        "cache, filling",
        "cache, replaying",
        "robots.txt, a rule for each product",
        "jar, a cookie for each product",
    ] {
        println!("{name:<38}{:>14.1}{:>14.1}", feature(name, 3000)?, feature(name, 30_000)?);
    }
    Ok(())
}

/// A callback that takes about a millisecond, on one thread and on two.
fn cores() -> Result {
    let server = serve(Shop::new(3000));
    let costly: Parse = |page, out| {
        out.item(
            (0..1_000_000)
                .fold(page.body().len(), |sum, n| std::hint::black_box(sum.wrapping_mul(31) ^ n))
                .into(),
        );
        Ok(())
    };
    let time = |threads| {
        let started = Instant::now();
        run(threads, by_rule(costly, &server.url("/"))).map(|_| started.elapsed().as_secs_f64())
    };
    let (one, two) = (time(1)?, time(2)?);
    println!("a costly callback: {one:.2} s on one core, {two:.2} s on two, {:.2}x", one / two);
    Ok(())
}

/// 1,000 hosts that answer in 100 ms, with 2,000 requests in flight. It needs some 6,000 descriptors.
fn latency() -> Result {
    const REQUESTS: usize = 200_000;
    let server = serve(Shop::new(1));
    server.route("/slow", Reply::html("<h1>Tea</h1>").delay(Duration::from_millis(100)));
    let hosts: Vec<_> = (0..1000)
        .map(|n| server.listen(Host::http().ip(Ipv4Addr::from(0x7f00_0101 + n))).url("/slow"))
        .collect();
    let requests = (0..REQUESTS).map(move |n| Request::get(format!("{}?{n}", hosts[n % hosts.len()]), ()));
    let started = Instant::now();
    let report = run(
        1,
        crawler(CSS)
            .set("CONCURRENT_REQUESTS", 2000)
            .set("CONCURRENT_REQUESTS_PER_DOMAIN", 2)
            .requests(requests),
    )?;
    let rate = report.pages() as f64 / started.elapsed().as_secs_f64();
    println!("slow hosts: {rate:.0} pages a second, {:.1}% of the ideal 20,000", rate / 200.0);
    Ok(())
}

fn idle() -> Result {
    let server = serve(Shop::new(100));
    let started = ProcessTime::now();
    let report =
        run(2, by_rule(CSS, &server.url("/")).set("DOWNLOAD_DELAY", 2).set("CLOSESPIDER_TIMEOUT", 10))?;
    println!(
        "a polite crawl: {:.1?} of CPU in 10 s, server included, for {} pages",
        started.elapsed(),
        report.pages()
    );
    Ok(())
}

/// A million pages, with a fault in one request of twenty.
fn soak() -> Result {
    let (shop, dir) = (Shop::new(1_000_000), tempfile::tempdir()?);
    let server = serve(shop);
    let cut = Reply::html("<h1>A page that is cut short</h1>").hang_up_after(9);
    server.route("*", Faults::new(shop).rate(0.03, 503).rate(0.01, Reply::reset()).rate(0.01, cut));
    let crawler = by_rule(CSS, &server.url("/"))
        .set("RETRY_TIMES", 8)
        .set("RETRY_BACKOFF", 0.01)
        .feed(Feed::create(dir.path().join("items.jsonl"))?);
    let (control, started) = (crawler.control(), Instant::now());
    std::thread::scope(|scope| {
        let crawl = scope.spawn(|| run(1, crawler));
        while !crawl.is_finished() {
            let status = std::fs::read_to_string("/proc/self/status")?;
            let memory = status.lines().find(|line| line.starts_with("VmRSS")).unwrap_or_default();
            let descriptors = std::fs::read_dir("/proc/self/fd")?.count();
            println!("{:>8} pages, {descriptors} descriptors, {memory}", control.stats().count("page_count"));
            std::thread::sleep(Duration::from_secs(3));
        }
        let report = crawl.join().map_err(|_| "the crawl panicked")??;
        assert_eq!(report.items() as usize, shop.pages().count());
        println!(
            "every one of {} items, after {} retries, in {:.0?}",
            report.items(),
            report.stats.count("retry/count"),
            started.elapsed()
        );
        Ok(())
    })
}

fn main() -> Result {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let all = [
        ("features", features as fn() -> Result),
        ("cores", cores),
        ("latency", latency),
        ("idle", idle),
        ("soak", soak),
    ];
    all.into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
        .try_for_each(|(_, bench)| bench())
}
