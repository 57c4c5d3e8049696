//! Slots, AutoThrottle and robots.txt.

use tokio::time::sleep;
use tower_crawl_middleware::{
    Url,
    autothrottle::AutoThrottleLayer,
    retry::RetryLayer,
    robots::{RobotsLayer, RobotsTxt},
    slot::{SlotConfig, SlotLayer},
};

use crate::support::*;

fn obeying() -> (Server, Stack) {
    let server = Server::in_memory();
    server.route("*", "ok");
    let stack = Layers { robots: Some(RobotsLayer::new()), ..Layers::default() }.in_memory(&server);
    (server, stack)
}

#[tokio::test(start_paused = true)]
async fn each_host_gets_four_at_a_time_and_waiting_costs_no_timeout() {
    let (server, stack) = in_memory();
    server.route("*", Reply::text("ok").delay(seconds(100)));
    let outcomes =
        stack.all((0..20).map(|n| get(format!("http://{}.test:{}/", ["a", "b"][n % 2], 80 + n)))).await;
    assert!(outcomes.iter().all(|outcome| outcome.is_ok() && outcome.key("retry_times").is_null()));
    assert_eq!((server.peak_in_flight_at("a.test"), server.peak_in_flight()), (4, 8));
}

#[tokio::test(start_paused = true)]
async fn a_delay_spaces_requests_and_a_requests_own_delay_holds_nobody() {
    let server = Server::in_memory();
    server.route("*", "ok");
    let stack = Layers { slots: SlotLayer::new().delay(seconds(2)).jitter(0.0), ..Layers::default() }
        .in_memory(&server);
    let late = get("http://a.test/late").keys(json!({"delay": 30}));
    stack.all([late].into_iter().chain((0..3).map(|_| get("http://a.test/page")))).await;
    assert_eq!((arrivals(&server, "/page"), arrivals(&server, "/late")), (vec![0, 2, 4], vec![30]));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_request_gives_its_place_back() {
    let (server, stack) = in_memory();
    server.route("/stall", Reply::stall());
    server.route("/", "ok");
    tokio::time::timeout(seconds(1), stack.all((0..8).map(|_| get("http://a.test/stall"))))
        .await
        .unwrap_err();
    stack.all((0..4).map(|_| get("http://a.test/"))).await;
    assert_eq!(arrivals(&server, "/"), [1; 4]);
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_the_whole_host_and_no_other() {
    let (server, stack) = in_memory();
    server.route("/busy", Reply::status(429).header("Retry-After", "20"));
    server.route("/", "ok");
    stack.send(get("http://a.test/busy").keys(json!({"dont_retry": true}))).await.unwrap_err();
    stack.all([get("http://a.test/"), get("http://b.test/")]).await;
    assert_eq!(
        (arrivals(&server, "http://a.test/"), arrivals(&server, "http://b.test/")),
        (vec![20], vec![0])
    );
}

#[tokio::test(start_paused = true)]
async fn the_throttle_follows_latency_and_quick_errors_never_speed_it_up() {
    let server = Server::in_memory();
    server.route("/slow", Reply::ok().delay(seconds(16)));
    server.route("/quick", "ok");
    server.route("/error", 429);
    let slots = SlotLayer::new().jitter(0.0);
    let layers =
        Layers { slots: slots.clone(), throttle: Some(AutoThrottleLayer::new()), ..Layers::default() };
    let stack = Layers { retry: RetryLayer::new().times(0), ..layers }.in_memory(&server);
    for (path, exempt, gap) in [
        ("error", false, 5),
        ("slow", false, 16),
        ("error", false, 16),
        ("quick", true, 16),
        ("quick", false, 8),
    ] {
        let keys = json!({"autothrottle_dont_adjust_delay": exempt});
        drop(stack.send(get(format!("http://a.test/{path}")).keys(keys)).await);
        assert_eq!(slots.get("a.test").pace().gap.as_secs(), gap, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_request_that_waits_for_robots_txt_is_checked_against_it() {
    let (server, stack) = obeying();
    server
        .route("/robots.txt", Reply::text("User-agent: *\nDisallow: /no\nCrawl-delay: 3").delay(seconds(5)))
        .expect(1);
    let outcomes = stack.all((0..6).map(|n| get(format!("http://a.test/{}", ["no", "yes"][n % 2])))).await;
    assert!(outcomes.iter().step_by(2).all(|outcome| outcome.kind() == ErrorKind::RobotsForbidden));
    assert_eq!((arrivals(&server, "/yes"), stack.count("robotstxt/forbidden")), (vec![5, 8, 11], 3));
    assert_eq!(
        stack.send(get("http://a.test/no").keys(json!({"dont_obey_robotstxt": true}))).await.text(),
        "ok"
    );
}

#[tokio::test(start_paused = true)]
async fn while_robots_txt_is_unavailable_nothing_is_fetched_and_it_is_asked_for_again() {
    for failure in [Reply::status(503), Reply::status(429), Reply::stall(), Reply::hang_up()] {
        let (server, stack) = obeying();
        server.route("/robots.txt", failure.times(3).then(404)).expect(4);
        for wait in [50, 11] {
            let outcome = stack.get("http://a.test/page").await;
            assert!(
                outcome.kind() == ErrorKind::RobotsForbidden && outcome.message().contains("unavailable")
            );
            sleep(seconds(wait)).await;
        }
        server.assert_received("/page", 0);
        assert_eq!(stack.get("http://a.test/page").await.text(), "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn robots_txt_is_read_however_it_is_served() {
    let rules = "User-agent: *\r\nDisallow: /no\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{rules}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (reply, forbids) in [
        (Reply::text(format!("\u{feff}{rules}")), true),
        (Reply::text(utf16), true),
        (Reply::text("USER-AGENT : * # all\rdisallow:/no"), true),
        (Reply::text(rules).compress(tower_crawl_testserver::Coding::Gzip), true),
        (Reply::redirect(301, "https://cdn.test/rules"), true),
        (Reply::text(rules).with_status(404), false),
        (Reply::text(rules).with_status(403), false),
        (Reply::redirect(302, "/robots.txt"), false),
        (Reply::html("<html>Not found</html>"), false),
    ] {
        let (server, stack) = obeying();
        server.route("/rules", Reply::text(rules));
        server.route("/robots.txt", reply);
        assert_eq!(stack.get("http://a.test/no").await.is_err(), forbids);
        assert_eq!(stack.get("http://a.test/yes").await.text(), "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn rules_follow_each_requests_user_agent() {
    let (server, stack) = obeying();
    server.route("/robots.txt", "User-agent: ShopBot\nDisallow: /\n\nUser-agent: *\nDisallow: /no");
    for (agent, allowed) in
        [("Mozilla/5.0 (compatible; shopbot/2.1)", false), ("Other/1", true), ("ShopBot", false)]
    {
        assert_eq!(
            stack.send(get("http://a.test/").header("user-agent", agent)).await.is_ok(),
            allowed,
            "{agent}"
        );
    }
}

#[test]
fn a_crawl_delay_belongs_to_the_agents_just_above_it() {
    let robots = RobotsTxt::parse(
        b"User-agent: a\nUser-agent: b\nCrawl-delay: 60\n\nUser-agent: *\nDisallow: /x\n\nUser-agent: c\nDisallow:\nCrawl-delay: 2.0",
    );
    let delays = ["a", "b", "c", "d"].map(|agent| robots.crawl_delay(agent).map(|delay| delay.as_secs()));
    assert_eq!(delays, [Some(60), Some(60), Some(2), None]);
}

#[test]
fn a_pattern_built_to_backtrack_is_answered() {
    let robots = RobotsTxt::parse(format!("User-agent: *\nDisallow: /{}b$", "*a".repeat(2000)).as_bytes());
    let url = |end| Url::parse(&format!("http://a.test/{}{end}", "a".repeat(4000))).unwrap();
    assert!(robots.allows("bot", &url("")) && !robots.allows("bot", &url("b")));
}

#[tokio::test(start_paused = true)]
async fn a_rule_matches_a_character_that_is_escaped_on_the_way() {
    for (raw, escaped) in [("|", "%7c"), ("{", "%7B"), ("}", "%7D"), ("^", "%5E"), ("`", "%60"), ("'", "%27")]
    {
        for rule in [raw, escaped] {
            let (server, stack) = obeying();
            server.route("/robots.txt", Reply::text(format!("User-agent: *\nDisallow: /*a{rule}b")));
            for target in [format!("a{raw}b"), format!("?a{raw}b"), format!("a{escaped}b")] {
                assert!(stack.get(format!("http://a.test/{target}")).await.is_err(), "{rule} {target}");
            }
            assert_eq!(stack.get("http://a.test/ab").await.text(), "ok");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_retries_and_the_longest_delay_of_robots_txt_can_be_set() {
    let server = Server::in_memory();
    server.route("/robots.txt", Reply::status(503).times(3).then("User-agent: *\nCrawl-delay: 9"));
    server.route("/", "ok");
    let robots = RobotsLayer::new().retry(RetryLayer::new().times(3)).max_crawl_delay(seconds(2));
    let stack = Layers { robots: Some(robots), ..Layers::default() }.in_memory(&server);
    stack.all([get("http://a.test/"), get("http://a.test/")]).await;
    let times = arrivals(&server, "/");
    assert_eq!(times[1] - times[0], 2);
}

#[test]
fn a_clone_shares_its_slots_until_it_is_given_other_limits() {
    let base = SlotLayer::new().concurrency(2).slot("b", SlotConfig::new(3, std::time::Duration::ZERO, 0.0));
    let (same, other) = (base.clone(), base.clone().concurrency(9));
    assert!(std::sync::Arc::ptr_eq(&base.get("a"), &same.get("a")));
    let limits = |layer: &SlotLayer| ["a", "b"].map(|name| layer.get(name).pace().concurrency);
    assert_eq!((limits(&base), limits(&other)), ([2, 3], [9, 3]));
}
