//! What the keys of a spider file do.

use serde_json::{Value, json};
use tower_crawl_testserver::{Host, Reply, Request, Shop};

use crate::common::World;

#[test]
fn scrapes_every_product_of_a_shop() {
    let (world, shop) = (World::new(), Shop::new(45));
    world.server.route("*", Shop::new(45));
    let spider = r#"
        start_urls = ["SITE/"]
        allowed_domains = ["127.0.0.1"]
        [[rules]]
        allow = ["/product/"]
        [rules.item]
        title = "h1::text"
        tags = { css = "ul.tags li::text", all = true }
        price = { xpath = "//dt[.='Price']/following-sibling::dd[1]/text()" }
        sku.json_ld = "Product"
        sku.path = "$.sku"
        [[rules]]
    "#;
    let ran = world.run(spider, &[]);
    let mut lines: Vec<_> = ran.exits(0).stdout.lines().collect();
    let item = |it: tower_crawl_testserver::Product| {
        let url = world.server.url(&it.path);
        json!({"url": url, "title": it.title, "tags": it.tags, "price": it.price, "sku": it.sku}).to_string()
    };
    let mut expected: Vec<_> = shop.products().map(item).collect();
    lines.sort_unstable();
    expected.sort();
    assert_eq!(lines, expected);
}

#[test]
fn reads_each_kind_of_field() {
    let world = World::new();
    let html = r#"<base href="/b/"><meta property="og:title" content="Oak"><h1> Oak
        <b>desk</b></h1><p>Was $12.50, now $9</p><img src="i.png"><a href="x">1</a><a>2</a>
        <div itemscope itemtype="https://schema.org/Offer"><span itemprop="price">9</span></div>
        <script type="application/ld+json">{"@type": "Product", "image": "p.png", "colors?": ["a", "b"]}</script>
        <script>window.state = {stock: 3, note: ' a  b '}</script>"#;
    world.server.route("/page.rss", Reply::html(html));
    let spider = r#"
        [args]
        count = 1
        [[requests]]
        url = "SITE/page.rss"
        meta = { shelf = 7, http_pass = "hunter2", http_user = "ada" }
        [[rules]]
        [rules.item]
        text = { css = "h1", text = true }
        first = { css = "p::text", re = '\$([\d.]+)' }
        every = { css = "p::text", re = '\$([\d.]+)', all = true }
        image = { css = "img::attr(src)", absolute = true }
        links = { css = "a", absolute = true, all = true }
        missing = "h2::text"
        none = { css = "h2", all = true }
        og = { open_graph = "og:title" }
        micro = { microdata = "Offer", path = "$.price" }
        images = { json_ld = "Product", path = "$.image", all = true, absolute = true }
        colors = { json_ld = "Product", path = "$['colors?']", all = true }
        stock = { script = "state", path = "$.stock" }
        note = { script = "state", path = "$.note", text = true }
        shelf = { meta = "shelf" }
        password = { meta = "http_pass" }
        count = { value = "${count}" }
        day = { value = 2025-01-31 }
    "#;
    let url = |path: &str| world.server.url(path);
    let expected = json!({
        "url": url("/page.rss"), "text": "Oak desk", "first": "12.50", "every": ["12.50", "9"], "image": url("/b/i.png"),
        "links": [url("/b/x")], "missing": null, "none": [], "og": "Oak", "micro": "9", "images": [url("/b/p.png")],
        "colors": ["a", "b"], "stock": 3, "note": "a b", "shelf": 7, "password": "***", "count": 5, "day": "2025-01-31",
    });
    let ran = world.run(spider, &["-a", "count=5"]);
    assert_eq!(ran.exits(0).stdout, format!("{expected}\n"));
    ran.says("spider.toml:14: the field `missing` never matched");
}

#[test]
fn makes_an_item_of_each_row_and_turns_the_pages() {
    let world = World::new();
    world
        .server
        .route("/list", Reply::html("<li><a href=/a>A</a><li><a href=/b>B</a></li><a rel=next href=two>"));
    world.server.route("/two", Reply::html("<li><a href=/c>C</a><li><a href=/a>A</a><li></li><a rel=next>"));
    let spider = r#"
        start_urls = "SITE/list"
        unique = "url"
        require = ["name"]
        [[rules]]
        allow = "/list"
        each = "li"
        next = "a[rel=next]"
        item = { name = "a::text", url = { css = "a", absolute = true } }
    "#;
    let ran = world.run(spider, &[]);
    assert_eq!(ran.column("url"), json!(["/a", "/b", "/c"].map(|path| world.server.url(path))));
    assert_eq!(world.targets(), ["/list", "/two"]);
    ran.says("Duplicate: 1").says("MissingField: 1");
}

#[test]
fn keeps_to_a_rules_options() {
    let world = World::new();
    let links = "<a href=/out></a><main><a href='/in?sid=1&p=2'></a><a href='/in?p=2&sid=3'></a><a href=/no rel=nofollow></a>
        <a href=/a.pdf></a><a href=/a.txt></a><a href=/denied></a><a href=http://localhost:1/></a></main>";
    world.server.route("*", Reply::html(links));
    let spider = r#"
        start_urls = ["SITE/"]
        [[rules]]
        restrict_css = "main"
        deny = "denied"
        deny_domains = "localhost"
        deny_extensions = ["txt"]
        ignore_params = ["sid"]
        obey_nofollow = true
    "#;
    let ran = world.run(spider, &[]);
    assert!(!ran.exits(0).stderr.contains("problem"), "{}", ran.stderr);
    assert_eq!(world.targets(), ["/", "/a.pdf", "/in?p=2"]);
}

#[test]
fn pages_through_an_api_by_a_cursor_in_the_body() {
    let world = World::new();
    world.server.route("POST /api", |request: &Request| {
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        let (id, after) = if body["vars"]["after"] == "c1" { (2, Value::Null) } else { (1, json!("c1")) };
        Reply::json(json!({"rows": [{"id": id, "q": body["q"]}], "after": after}).to_string())
    });
    let spider = r#"
        [[requests]]
        url = "SITE/api"
        headers = { X-Api-Key = "k" }
        json = { q = "${q}" }
        [[rules]]
        each = { json = "$.rows" }
        next = { json = "$.after", param = "vars.after" }
        item = { id = { json = "$.id" }, q = { json = "$.q" } }
    "#;
    let ran = world.run(spider, &["-a", r#"q=a", "x": "b"#]);
    assert_eq!(ran.column("id"), json!([1, 2]));
    assert_eq!(ran.column("q")[1], r#"a", "x": "b"#);
    world.server.requests().last().unwrap().assert_header("x-api-key", "k");
}

#[test]
fn paging_keeps_its_body_after_a_redirect_to_another_origin() {
    let world = World::new();
    let moved = world.server.listen(Host::http());
    world.server.route("POST /api", Reply::redirect(308, moved.url("/v2")));
    world.server.route("POST /v2", |request: &Request| {
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        Reply::json(if body["page"] == 3 { json!([]) } else { json!([body]) }.to_string())
    });
    let spider = r#"
        requests = [{ url = "SITE/api", json = { q = "desk", page = 1 } }]
        [[rules]]
        each = { json = "$[*]" }
        next = { param = "page" }
        item = { q = { json = "$.q" }, page = { json = "$.page" } }
    "#;
    let ran = world.run(spider, &[]);
    assert_eq!((ran.column("q"), ran.column("page")), (json!(["desk", "desk"]), json!([1, 2])));
}

#[test]
fn counts_pages_until_they_are_empty_or_repeat() {
    let world = World::new();
    world.server.route("/empty?page=1", Reply::json("[1, 2]"));
    world.server.route("/empty?page=2", Reply::json("[3]"));
    world.server.route("/empty?page=3", Reply::json("[]"));
    world.server.route("POST /stuck", Reply::json("[4]"));
    let spider = r#"
        start_urls = ["SITE/empty?page=1"]
        requests = [{ url = "SITE/stuck", form = { page = 0, q = "a b" } }]
        [[rules]]
        each = { json = "$[*]" }
        next = { param = "page" }
        item = { id = { json = "$" } }
    "#;
    assert_eq!(world.run(spider, &[]).column("id"), json!([1, 2, 3, 4]));
    let requests = world.server.requests();
    let bodies: Vec<_> = requests.iter().map(|it| it.body()).filter(|body| !body.is_empty()).collect();
    assert_eq!(bodies, [b"page=0&q=a+b", b"page=1&q=a+b"]);
}

#[test]
fn follows_links_in_json_and_keeps_headers_to_their_origin() {
    let world = World::new();
    let other = world.server.listen(Host::http());
    world.server.route(
        "/api/1",
        Reply::json(r#"{"next": "2", "urls": ["/p/1?sid=2", "/unwanted", "file:///p/etc"]}"#),
    );
    world.server.route("/api/2", Reply::json(json!({"next": other.url("/api/3")}).to_string()));
    world.server.route("/api/3", Reply::json(r#"{"next": false}"#));
    world.server.route("/p/1", Reply::html("<h1>One</h1>"));
    let spider = r#"
        requests = [{ url = "SITE/api/1", headers = { X-Api-Key = "k" } }]
        [[rules]]
        allow = "/api/"
        next = { json = "$.next" }
        links = { json = "$.urls" }
        [[rules]]
        allow = "/p/"
        ignore_params = "sid"
        item = { title = "h1::text" }
    "#;
    assert_eq!(world.run(spider, &[]).column("title"), json!(["One"]));
    assert_eq!(world.targets(), ["/api/1", "/api/2", "/api/3", "/p/1"]);
    world.server.assert_one("/api/2").assert_header("x-api-key", "k");
    world.server.assert_one("/api/3").assert_no_header("x-api-key");
}

#[test]
fn takes_from_sitemaps_what_is_new_and_wanted() {
    let world = World::new();
    let index = "<sitemapindex><sitemap><loc>SITE/products.xml</loc></sitemap><sitemap><loc>SITE/blog.xml</loc></sitemap></sitemapindex>";
    let urls = "<urlset><url><loc>SITE/p/new</loc><lastmod>2025-02-01</lastmod></url>
        <url><loc>SITE/p/old</loc><lastmod>2024-02-01</lastmod></url><url><loc>SITE/about</loc>
        <link href='SITE/p/about'/></url></urlset>";
    world.server.route("/index.xml", Reply::text(world.fill(index)));
    world.server.route("/products.xml", Reply::text(world.fill(urls)));
    world.server.route("/p/*", Reply::html("<h1>New</h1>"));
    let spider = r#"
        sitemaps = { urls = "SITE/index.xml", follow = "products", since = 2025-01-01 }
        [[rules]]
        allow = "/p/"
        item = { title = "h1::text" }
    "#;
    assert_eq!(world.run(spider, &[]).column("title"), json!(["New"]));
    assert_eq!(world.targets(), ["/index.xml", "/p/new", "/products.xml"]);
}

#[test]
fn an_argument_in_a_url_stays_text() {
    let world = World::new();
    world.server.route("*", "ok");
    let spider = "start_urls = ['${site}/c/${q}?q=${q}&n=${n}']\nargs = { n = 5 }\n[[rules]]";
    world.run(spider, &["-a", "site=SITE", "-a", "q=a/b?c&d=é #"]).exits(0);
    let text = "a%2Fb%3Fc%26d%3D%C3%A9%20%23";
    assert_eq!(world.targets(), [format!("/c/{text}?q={text}&n=5")]);
    world.run(spider, &["-a", "site=SITE", "-a", "q=.."]).exits(1).says("cannot be part of a URL's path");
    world.run(spider, &["-a", "site=SITE"]).exits(1).says("spider.toml:1: the argument `q` has no value");
    world
        .run(spider, &["-a", "site=SITE", "-a", "q=", "-a", "m=1"])
        .exits(1)
        .says("no argument `m`, only n, q, site");
}

#[cfg(feature = "files")]
#[test]
fn downloads_an_items_files() {
    let world = World::new();
    world.server.route("/", Reply::html("<a href=docs/a.pdf></a>"));
    world.server.route("/docs/a.pdf", "%PDF");
    let spider = "start_urls = 'SITE/'\n[[rules]]\nitem.file_urls = { css = 'a::attr(href)', all = true }";
    let files = world.run(spider, &["-s", "FILES_STORE=store"]).column("files");
    assert_eq!(world.read(&format!("store/{}", files[0][0]["path"].as_str().unwrap())), "%PDF");
    world.run(spider, &[]).exits(0).says("FILES_STORE is not set");
}

#[cfg(feature = "images")]
#[test]
fn stores_images_with_thumbnails() {
    let world = World::new();
    let gif = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    world.server.route("/", Reply::html("<img src=a.gif>"));
    world.server.route("/a.gif", Reply::ok().body(&gif[..]));
    let spider =
        "start_urls = 'SITE/'\nsettings.IMAGES_THUMBS.small = [5, 5]\n[[rules]]\nitem.image_urls = 'img'";
    let images = world.run(spider, &["-s", "IMAGES_STORE=store"]).column("images");
    let path = images[0][0]["path"].as_str().unwrap();
    assert!(world.path(&format!("store/{}", path.replace("full", "thumbs/small"))).is_file());
    let small = world.run(spider, &["-s", "IMAGES_STORE=other", "-s", "IMAGES_MIN_WIDTH=2"]);
    assert_eq!(small.column("images"), json!([[]]));
}
