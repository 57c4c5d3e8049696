//! The measurements in `docs/jobs.md`. Memory is read from `/proc`, so they need Linux.

mod hosts;

use std::convert::Infallible;

use tokio::time::{Duration, Instant};
use tower_crawl::{
    Crawler, Request, Result, Spider,
    middleware::{Body, FullBody},
    spider_fn,
};

const USAGE: &str = "usage: job_bench queue DIR URLS HOSTS | resume DIR | seen URLS | hosts HOSTS STALLED_EVERY \
                     | redis URL PAGES HOSTS CONCURRENCY LATENCY_MS";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["queue", dir, urls, hosts] => queue(dir, urls.parse()?, hosts.parse()?).await,
        ["resume", dir] => resume(dir).await,
        ["seen", urls] => seen(urls.parse()?).await,
        ["hosts", hosts, stalled_every] => hosts::serve(hosts.parse()?, stalled_every.parse()?),
        ["crawl-hosts", hosts, port, answering] => {
            hosts::crawl(hosts.parse()?, port, answering.parse()?).await
        }
        ["redis", url, pages, hosts, concurrency, latency] => {
            redis(url, pages.parse()?, hosts.parse()?, concurrency.parse()?, latency.parse()?).await
        }
        _ => Err(USAGE.into()),
    }
}

/// A crawler whose every request gets an empty page, with no network.
fn offline<S: Spider>(spider: S, latency: Duration) -> Crawler<S> {
    Crawler::new(spider).stack(tower::service_fn(move |_: http::Request<Body>| async move {
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        Ok::<_, Infallible>(http::Response::new(FullBody::default()))
    }))
}

fn url(n: u64, hosts: u64) -> String {
    format!("https://www.shop{}.example/catalogue/garden-furniture/product/{n}", n % hosts)
}

fn number(url: &tower_crawl::Url) -> Result<u64> {
    Ok(url.path().rsplit('/').next().unwrap_or_default().parse()?)
}

fn peak_bytes() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? * 1024)
}

/// Queues `urls` links, a thousand from each of a chain of pages, and then exits as if killed.
async fn queue(dir: &str, urls: u64, hosts: u64) -> Result {
    let spider = spider_fn::<_, ()>(move |page, out| {
        if page.url().host_str() == Some("index.example") {
            let first = number(page.url())?;
            (first..urls.min(first + 1000)).for_each(|n| out.follow(url(n, hosts), ()));
            out.request(Request::get((first < urls).then(|| format!("/{}", first + 1000)), ()).priority(1));
        }
        Ok(())
    });
    let crawler = offline(spider, Duration::ZERO).job_dir(dir).start("https://index.example/0", ());
    let (crawler, started) = (crawler.set("CONCURRENT_REQUESTS", 1), Instant::now());
    let mut settings = tower_crawl::Settings::new();
    settings.set("JOBDIR", dir)?;
    let watch = async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let status = tower_crawl::job::status(&settings, "spider").await.unwrap_or_default();
            if status.queued + status.leased + status.done > urls + urls.div_ceil(1000) {
                println!("{status:?} after {:.1?}, in {} MB", started.elapsed(), peak_bytes()? / 1_000_000);
                std::process::exit(0);
            }
        }
    };
    tokio::select! {
        report = crawler.run() => Ok(report.map(drop)?),
        result = watch => result,
    }
}

/// Resumes what `queue` left, for 200,000 pages.
async fn resume(dir: &str) -> Result {
    let (started, first) = (Instant::now(), std::sync::Once::new());
    let spider = spider_fn::<_, ()>(move |_, _| {
        first.call_once(|| println!("the first page came after {:.2?}", started.elapsed()));
        Ok(())
    });
    offline(spider, Duration::ZERO).job_dir(dir).set("CLOSESPIDER_PAGECOUNT", 200_000).run().await?;
    println!("200,000 pages after {:.1?}, in {} MB", started.elapsed(), peak_bytes()? / 1_000_000);
    Ok(())
}

/// Page `n` links to the pages `2n` and `2n + 1`.
fn tree(pages: u64, hosts: u64) -> impl Spider<Visit = (), Item = ()> {
    spider_fn(move |page, out| {
        let n = number(page.url())?;
        [2 * n, 2 * n + 1].into_iter().filter(|n| *n <= pages).for_each(|n| out.follow(url(n, hosts), ()));
        Ok(())
    })
}

/// Crawls `urls` pages with no job. The queue stays short, so what grows is the duplicate filter.
async fn seen(urls: u64) -> Result {
    let (before, started) = (peak_bytes()?, Instant::now());
    let report = offline(tree(urls, 1), Duration::ZERO).start(url(1, 1), ()).run().await?;
    let each = (peak_bytes()? - before) as f64 / urls as f64;
    println!("{} of {urls} pages in {:.1?}, at {each:.1} bytes each", report.pages(), started.elapsed());
    Ok(())
}

/// Crawls through Redis. `versus_scrapy_redis.py` runs this and reads the server's CPU time.
async fn redis(redis_url: &str, pages: u64, hosts: u64, concurrency: u64, latency: u64) -> Result {
    let crawler = offline(tree(pages, hosts), Duration::from_millis(latency)).set("REDIS_URL", redis_url);
    let crawler =
        crawler.set("CONCURRENT_REQUESTS", concurrency).set("CONCURRENT_REQUESTS_PER_DOMAIN", concurrency);
    println!("{}", crawler.start(url(1, hosts), ()).run().await?.pages());
    Ok(())
}
