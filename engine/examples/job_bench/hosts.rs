//! A broad crawl over loopback addresses, by a process that may open 1,024 descriptors.

use std::{net::Ipv4Addr, process::Command};

use tokio::time::{Duration, Instant};
use tower_crawl::{Crawler, Request, Result, spider_fn};
use tower_crawl_testserver::{Host, Reply, Server};

const PAGES_A_HOST: u64 = 5;

fn address(host: u32) -> Ipv4Addr {
    Ipv4Addr::new(127, 1, (host / 250) as u8, (host % 250 + 1) as u8)
}

/// Serves the hosts, of which every `stalled_every`th never answers, and runs the crawl as a child.
pub(crate) fn serve(hosts: u32, stalled_every: u32) -> Result {
    let server = Server::start();
    let links: String = (1..PAGES_A_HOST).map(|n| format!("<a href=/{n}>page</a>")).collect();
    server.route("*", Reply::html(links).delay(Duration::from_millis(50)));
    server.route("/robots.txt", 404);
    let (port, is_stalled) =
        (server.addr().port(), |host: &u32| stalled_every != 0 && host.is_multiple_of(stalled_every));
    for host in 0..hosts {
        server.try_listen(
            if is_stalled(&host) { Host::silent() } else { Host::http() }.ip(address(host)).port(port),
        )?;
    }
    let answering = (0..hosts).filter(|host| !is_stalled(host)).count();
    let mut child = Command::new("sh");
    child
        .args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh"])
        .arg(std::env::current_exe()?)
        .arg("crawl-hosts");
    let status = child.args([hosts.to_string(), port.to_string(), answering.to_string()]).status()?;
    if status.success() { Ok(()) } else { Err(status.to_string().into()) }
}

/// Times the crawl of the hosts that answer.
pub(crate) async fn crawl(hosts: u32, port: &str, answering: u64) -> Result {
    let spider = spider_fn::<_, ()>(|page, out| {
        out.follow_all(page.links(), ());
        Ok(())
    });
    let starts: Vec<_> =
        (0..hosts).map(|host| Request::get(format!("http://{}:{port}/", address(host)), ())).collect();
    let crawler =
        Crawler::new(spider).set("CONCURRENT_REQUESTS", 512).set("HTTPPROXY_ENABLED", false).requests(starts);
    let (stats, started) = (crawler.control().stats().clone(), Instant::now());
    let watch = async {
        while stats.count("page_count") < answering * PAGES_A_HOST
            && started.elapsed() < Duration::from_secs(120)
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        report = crawler.run() => drop(report?),
        () = watch => {}
    }
    let [pages, retries, failures] =
        ["page_count", "retry/count", "request_failed_count"].map(|name| stats.count(name));
    let (elapsed, megabytes) = (started.elapsed(), super::peak_bytes()? / 1_000_000);
    println!(
        "{pages} pages of {answering} hosts in {elapsed:.1?} and {megabytes} MB; {retries} retries, {failures} failures"
    );
    Ok(())
}
