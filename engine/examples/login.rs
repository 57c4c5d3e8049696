//! Logs in through a form, hidden token and all, and then crawls what lies behind it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower_crawl::{Crawler, Feed, Out, Page, Request, Result, Spider};
use tower_crawl_testserver::{Reply, Server, When};

/// The spider. Its password is the argument `password`.
#[derive(Debug)]
pub struct Orders;

/// Its callbacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Visit {
    /// The page with the form.
    Login,
    /// Where the form leads.
    Account,
    /// One order.
    Order,
}

impl Spider for Orders {
    type Visit = Visit;
    type Item = Value;

    async fn parse(&self, page: &Page, visit: Visit, out: &mut Out<Visit, Value>) -> Result {
        match visit {
            Visit::Login => {
                let form = page
                    .form("#login")?
                    .set("user", "demo")
                    .set("password", out.arg("password").unwrap_or_default());
                out.request(Request::submit(form.submit()?, Visit::Account));
            }
            Visit::Account if !page.css(".error")?.is_empty() => out.stop("login_failed"),
            Visit::Account => out.follow_all(page.css("a.order")?, Visit::Order),
            Visit::Order => out.item(json!({"order": page.css("h1")?.text()})),
        }
        Ok(())
    }
}

/// A site with two orders behind a login.
pub fn demo_site() -> Server {
    let server = Server::start();
    let form = "<form id=login method=post action=/session><input type=hidden name=token value=t0k>
        <input name=user><input name=password type=password><button name=go value=1>Log in</button></form>";
    server.route("/robots.txt", 404);
    server.route("GET /login", Reply::html(form));
    server.route("POST /session", |request: &tower_crawl_testserver::Request| match request.body() {
        b"token=t0k&user=demo&password=secret&go=1" => {
            Reply::redirect(303, "/account").header("Set-Cookie", "id=7")
        }
        _ => Reply::html("<p class=error>Wrong password"),
    });
    let logged_in = |path: &str| When::new(path).header("Cookie", "id=7");
    server.route(
        logged_in("/account"),
        Reply::html("<a class=order href=/order/1>1</a><a class=order href=/order/2>2</a>"),
    );
    server.route(logged_in("/order/*"), |request: &tower_crawl_testserver::Request| {
        Reply::html(format!("<h1>{}</h1>", request.path()))
    });
    server
}

#[tokio::main]
async fn main() -> Result {
    let server = demo_site();
    let crawler = Crawler::new(Orders).start(server.url("/login"), Visit::Login).arg("password", "secret");
    crawler.feed(Feed::stdout()).run().await?;
    Ok(())
}
