use std::{collections::BTreeSet, fs};

use tower_crawl_testserver::{Folder, Server, Shop};

use crate::support::*;

pub(crate) fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).map(move |rest| rest.split_once(close).unwrap().0)
}

#[tokio::test]
async fn following_the_links_finds_exactly_the_known_answer() {
    for shop in [Shop::new(0), Shop::new(1), Shop::new(40), Shop::new(53).per_page(3).seed(9)] {
        let server = Server::in_memory();
        server.route("*", shop);
        let (mut seen, mut queue) = (BTreeSet::from(["/".to_owned()]), vec!["/".to_owned()]);
        while let Some(path) = queue.pop() {
            let (status, page) = fetch(&server, &path).await.unwrap();
            assert_eq!(status, 200);
            queue.extend(
                between(&page, "href=\"", "\"").map(str::to_owned).filter(|link| seen.insert(link.clone())),
            );
        }
        assert_eq!(seen, shop.pages().chain(["/cart".into()]).collect());

        assert_eq!(shop.pages().count(), shop.listings() + shop.products().count());

        for product in shop.products() {
            let page = fetch(&server, &product.path).await.unwrap().1;
            let title = between(&page, "<h1>", "</h1>").next().unwrap();
            assert_eq!(title.replace("&quot;", "\"").replace("&amp;", "&"), product.title);
            assert!(between(&page, "class=\"price\">", "<").eq([&product.price]));
            let data: serde_json::Value =
                between(&page, "ld+json\">", "</script>").next().unwrap().parse().unwrap();
            assert_eq!(data["name"], product.title);
            assert_eq!(data["offers"]["price"], product.price[1..]);
            assert_eq!(fetch(&server, &product.image).await.unwrap().0, 200);
        }
        for missing in ["/product/0", "/product/01", "/product/54", "/page/1", "/page/99999999999999999999"] {
            assert_eq!(fetch(&server, missing).await.unwrap().0, 404);
        }
    }
}

#[tokio::test]
async fn robots_txt_leads_to_sitemaps_of_every_product() {
    let (server, shop) = (Server::in_memory(), Shop::new(10_001).crawl_delay(SECOND / 2));
    server.route("*", shop);
    let robots = fetch(&server, "https://shop.example/robots.txt").await.unwrap().1;
    assert!(robots.contains("Disallow: /cart\nCrawl-delay: 0.5\n"));
    let index = fetch(&server, between(&robots, "Sitemap: ", "\n").next().unwrap()).await.unwrap().1;
    let mut urls = Vec::new();
    for sitemap in between(&index, "<loc>", "</loc>") {
        urls.extend(between(&fetch(&server, sitemap).await.unwrap().1, "<loc>", "</loc>").map(str::to_owned));
    }
    assert!(
        urls.into_iter().eq(shop.products().map(|product| format!("https://shop.example{}", product.path)))
    );
}

#[cfg(unix)]
#[test]
fn a_folder_serves_its_files_and_nothing_outside() {
    let outer = tempfile::tempdir().unwrap();
    let (root, secret) = (outer.path().join("site"), outer.path().join("secret"));
    fs::create_dir_all(root.join("docs")).unwrap();
    fs::write(&secret, "SECRET").unwrap();
    for (name, body) in [("docs/index.html", "index"), ("a é.css", "style"), ("list?page=2", "second")] {
        fs::write(root.join(name), body).unwrap();
    }
    std::os::unix::fs::symlink(&secret, root.join("link")).unwrap();
    std::os::unix::fs::symlink(outer.path(), root.join("up")).unwrap();
    let server = Server::start();
    server.route("*", Folder::new(&root).unwrap());
    server.route("/saved/*", Folder::new(&root).unwrap().under("/saved/"));
    let get = |path: &str| exchange(server.addr(), format!("GET {path} HTTP/1.1\r\n\r\n"));

    assert!(get("/docs/").ends_with("index") && get("/saved/docs/?x").ends_with("index"));
    assert!(get("//docs?x").contains("Location: /docs/?x\r\n"));
    assert!(get("/a%20%C3%A9.css").contains("Content-Type: text/css\r\n"));
    assert!(get("/list?page=2").ends_with("second"));
    let absolute = format!("/{}", secret.display());
    for path in [
        "/../secret",
        "/%2e%2e/secret",
        "/docs/..%2f..%2fsecret",
        "/link",
        "/up/secret",
        "/up",
        "/%00",
        "/list?/../../secret",
        &absolute,
    ] {
        assert!(get(path).starts_with("HTTP/1.1 404"), "{path}");
    }
    assert!(Folder::new(&secret).unwrap_err().to_string().contains("secret"));
}
