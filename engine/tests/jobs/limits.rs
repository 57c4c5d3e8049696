//! The limits of `docs/jobs.md`, each at its edge and just past it.

use std::time::Duration;

use tokio::time::{self, Instant};
use tower_crawl::{Ending, Request};
use tower_crawl_testserver::{Gate, Reply, Server};

use crate::common::{Home, ROOT, follower, until};

#[tokio::test(start_paused = true)]
async fn ten_failing_requests_park_a_host_and_nine_do_not() {
    for route in ["/x*", "/robots.txt"] {
        for (requests, parked, ending) in [(9, 0, Ending::Finished), (10, 1, Ending::HostsAway)] {
            let (home, server) = (Home::memory(), Server::in_memory());
            server.route("*", "page");
            server.route(route, 503);
            let starts = (0..requests).map(|n| Request::get(format!("http://a.example/x{n}"), ()));
            let crawler = home.crawler(&server, follower()).requests(starts).set("ROBOTSTXT_OBEY", true);
            let report = crawler.run().await.unwrap();
            assert_eq!((report.stats.count("outage/parked"), report.ending), (parked, ending), "{route}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn probes_are_at_most_a_minute_apart_and_end_at_the_timeout() {
    let (home, server) = (Home::memory(), Server::in_memory());
    server.route("*", 503);
    let starts = (0..10).map(|n| Request::get(format!("http://a.example/x{n}"), ()));
    home.crawler(&server, follower()).requests(starts).run().await.unwrap();
    let mut times: Vec<_> = server.requests().iter().map(|request| request.at().as_secs()).collect();
    times.dedup();
    assert_eq!(times, [0, 1, 3, 7, 15, 31, 63, 123, 183, 243, 303, 363, 423, 483, 543, 600]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_is_at_least_half_a_second() {
    let (home, server) = (Home::redis(), Server::in_memory());
    server.route("*", "page");
    let run = |lease| home.crawler(&server, follower()).set("REDIS_LEASE_SECS", lease).start(ROOT, ()).run();
    assert_eq!(run(0.499).await.unwrap_err().to_string(), "REDIS_LEASE_SECS: it must be at least 0.5");
    assert_eq!(run(0.5).await.unwrap().pages(), 1);
}

/// The clock is paused only while Redis is away, so that no real answer can come too late for it.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_worker_waits_ten_minutes_for_redis_and_five_seconds_once_it_is_ending() {
    for (is_ending, patience) in [(false, 600), (true, 5)] {
        let (mut home, server, gate) = (Home::redis(), Server::in_memory(), Gate::new());
        server.route("*", Reply::ok().gate(&gate));
        let crawler = home.crawler(&server, follower()).start(ROOT, ());
        let control = crawler.control();
        let outage = async {
            until(async || server.in_flight() == 1).await;
            home.redis.as_mut().unwrap().kill();
            until(async || control.stats().count("job/redis_outages") == 1).await;
            time::pause();
            if is_ending {
                control.shutdown();
            }
            gate.open();
            Instant::now()
        };
        let (result, since) = tokio::join!(crawler.run(), outage);
        assert!(result.unwrap_err().to_string().contains("cannot use Redis at 127.0.0.1"));
        // One try may take its ten seconds to connect, and the real time before the pause is not counted.
        let expected = Duration::from_secs(patience - 2)..Duration::from_secs(patience + 25);
        assert!(expected.contains(&since.elapsed()), "{:?}", since.elapsed());
        time::resume();
    }
}
