use std::{
    collections::HashMap,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::json;
use tower_crawl_pipeline::{
    BoxError, Context, Fetcher, FileStatus, Files, Flow, Outcome, Pipeline, StoredFile,
};

use crate::common::{Log, names, text};

/// Serves the bodies that it was given, and `hello` for any other URL with no `404` in it.
#[derive(Clone, Default)]
struct Site {
    bodies: HashMap<&'static str, Vec<u8>>,
    asked: Log<String>,
}

impl Fetcher for Site {
    fn fetch<'a>(&'a self, url: &'a str, file: &'a Path) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            self.asked.push(url.into());
            tokio::task::yield_now().await;
            std::fs::write(file, self.bodies.get(url).map_or(&b"hello"[..], Vec::as_slice))?;
            if url.contains("404") { Err("status 404".into()) } else { Ok(()) }
        })
    }
}

#[derive(Serialize)]
struct Item {
    file_urls: Vec<String>,
    files: Vec<StoredFile>,
}

async fn download(options: Files, context: Context, urls: &[&str]) -> Vec<StoredFile> {
    let stored = Log::default();
    let noted = stored.clone();
    let files = Pipeline::new().files(
        options,
        |item: &Item| item.file_urls.clone(),
        |item, files| item.files = files,
    );
    let note = move |item: Item| {
        noted.push(item.files.clone());
        Flow::Keep(item)
    };
    let running = files.stage(note).boxed().open(context).await.unwrap();
    let item = Item { file_urls: urls.iter().map(|&url| url.into()).collect(), files: Vec::new() };
    running.process([item], None).await.unwrap();
    assert_eq!(running.close(Outcome::Succeeded).await.unwrap().scraped, 1);
    stored.all().concat()
}

/// The name and checksum are those that Scrapy records for this URL and body.
async fn stores_once_then_finds_it_fresh(store: &str, context: Context) {
    let site = Site::default();
    let context = context.with_extension(Arc::new(site.clone()) as Arc<dyn Fetcher>);
    let url = "https://shop.example/a.pdf";
    let expected = |status: FileStatus| -> StoredFile {
        let path = "full/b49ac05d15c5c11674d9510a85a7e0aca926b005.pdf";
        let checksum = "5d41402abc4b2a76b9719d911017c592";
        serde_json::from_value(json!({"url": url, "path": path, "checksum": checksum, "status": status}))
            .unwrap()
    };
    let first = download(Files::new(store), context.clone(), &[url, "https://shop.example/404", url]).await;
    assert_eq!(first, [expected(FileStatus::Downloaded), expected(FileStatus::Downloaded)]);
    assert_eq!(download(Files::new(store), context.clone(), &[url]).await, [expected(FileStatus::UpToDate)]);
    assert_eq!((site.asked.all().len(), context.stats().count("file_status_count/failed")), (2, 1));
    let expired = download(Files::new(store).expires(Duration::ZERO), context, &[url]).await;
    assert_eq!(expired, [expected(FileStatus::Downloaded)]);
}

#[tokio::test]
async fn a_folder_stores_each_file_once() {
    let dir = tempfile::tempdir().unwrap();
    stores_once_then_finds_it_fresh(dir.path().to_str().unwrap(), Context::new("shop")).await;
    assert_eq!((names(dir.path()), names(&dir.path().join("full")).len()), (vec!["full".to_owned()], 1));
}

#[cfg(feature = "s3")]
#[tokio::test]
#[ignore = "needs an S3 server at TEST_S3_ENDPOINT with the bucket `test`"]
async fn a_bucket_stores_each_file_once() {
    let context = Context::new("shop")
        .with_settings([("AWS_ENDPOINT_URL", std::env::var("TEST_S3_ENDPOINT").unwrap().into())]);
    stores_once_then_finds_it_fresh(&format!("s3://id:secret@test/files-{}/", std::process::id()), context)
        .await;
}

#[tokio::test]
async fn a_file_is_fresh_for_90_days() {
    let dir = tempfile::tempdir().unwrap();
    let options = Files::new(dir.path().to_str().unwrap()).fetcher(Site::default());
    let get = async || download(options.clone(), Context::new("shop"), &["x://a"]).await.remove(0);
    let path = dir.path().join(get().await.path);
    for (minutes, status) in
        [(90 * 24 * 60 - 10, FileStatus::UpToDate), (90 * 24 * 60, FileStatus::Downloaded)]
    {
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_mins(minutes)).unwrap();
        assert_eq!(get().await.status, status);
    }
}

/// Takes a second to find nothing.
struct Slow;

impl Fetcher for Slow {
    fn fetch<'a>(&'a self, _: &'a str, _: &'a Path) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Err("status 404".into())
        })
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_64_files_are_fetched_at_once() {
    let dir = tempfile::tempdir().unwrap();
    let options = Files::new(dir.path().to_str().unwrap()).fetcher(Slow);
    let pipeline = Pipeline::new().files(options, |item: &u32| vec![format!("x://{item}")], |_, _| ());
    let running = pipeline.boxed().open(Context::new("shop")).await.unwrap();
    for (items, seconds) in [(64, 1), (65, 2)] {
        let start = tokio::time::Instant::now();
        running.process(0..items, None).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
}

#[tokio::test]
async fn odd_urls_get_short_plain_names_inside_the_store() {
    let dir = tempfile::tempdir().unwrap();
    let long = format!("https://shop.example/a.{}", "x".repeat(5000));
    let cases = [
        ("https://shop.example/a.PDF?x=b.exe#c.js", ".pdf"),
        ("https://shop.example/../../a./../../b", ""),
        ("https://shop.example/a.b\\..\\c", ""),
        ("https://shop.example/con.txt:stream", ""),
        ("https://shop.example/a.p\0f", ""),
        ("https://shop.example", ""),
        ("https://shop.example/a.abcd1234", ".abcd1234"),
        ("https://shop.example/a.abcd12345", ""),
        ("data:text/plain,a/b.c", ""),
        (&long, ""),
    ];
    let options = Files::new(dir.path().to_str().unwrap()).fetcher(Site::default());
    let stored = download(options, Context::new("shop"), &cases.map(|case| case.0)).await;
    assert_eq!(
        Vec::from_iter(stored.iter().map(|file| &file.path["full/".len() + 40..])),
        cases.map(|case| case.1)
    );
    assert!(stored.iter().all(|file| text(dir.path().join(&file.path)) == "hello"));
}

#[cfg(feature = "images")]
#[tokio::test]
async fn images_are_checked_converted_and_shrunk() {
    let png = |width, height| {
        let mut bytes = std::io::Cursor::new(Vec::new());
        image::RgbaImage::new(width, height).write_to(&mut bytes, image::ImageFormat::Png).unwrap();
        bytes.into_inner()
    };
    let bodies = [
        ("x://good", png(40, 20)),
        ("x://low", png(40, 19)),
        ("x://narrow", png(39, 20)),
        ("x://huge", png(801, 1)),
    ]
    .into();
    let (log, _guard) = crate::common::capture_logs();
    let images = tower_crawl_pipeline::Images::new().min_size(40, 20).max_pixels(800);
    let dir = tempfile::tempdir().unwrap();
    let options = Files::new(dir.path().to_str().unwrap()).fetcher(Site { bodies, ..Site::default() });
    let options = options.images(images.thumbnail("small", 10, 10).thumbnail("big", 500, 500));
    let stored = download(
        options,
        Context::new("shop"),
        &["x://low", "x://narrow", "x://good", "x://huge", "x://text"],
    )
    .await;
    let warnings = crate::common::logged(&log, "WARN").concat();
    for cause in ["40x19, smaller than 40x20", "39x20, smaller than 40x20", "801x1, more than 800 pixels"] {
        assert!(warnings.contains(cause), "{warnings}");
    }
    assert_eq!(Vec::from_iter(stored.iter().map(|file| &file.url)), ["x://good"]);
    for (folder, size) in [("full", (40, 20)), ("thumbs/small", (10, 5)), ("thumbs/big", (40, 20))] {
        let image = image::open(dir.path().join(stored[0].path.replace("full", folder))).unwrap().into_rgb8();
        assert_eq!((image.dimensions(), image.get_pixel(0, 0).0), (size, [255; 3]));
    }
}

#[cfg(feature = "images")]
#[tokio::test]
async fn an_image_of_over_50_million_pixels_is_refused_by_its_header() {
    let ((log, _guard), dir) = (crate::common::capture_logs(), tempfile::tempdir().unwrap());
    // A screen of 10,000 by 5,001, and a frame of one pixel.
    let gif = b"GIF89a\x10\x27\x89\x13\x80\0\0\0\0\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02\x44\x01\0;";
    let url = "https://shop.example/logo@2x.gif";
    let site = Site { bodies: [(url, gif.to_vec())].into(), ..Site::default() };
    let options = Files::new(dir.path().to_str().unwrap()).fetcher(site).images(Default::default());
    assert_eq!(download(options, Context::new("shop"), &[url]).await, []);
    let warning = crate::common::logged(&log, "WARN").concat();
    assert!(warning.contains(url) && warning.contains("10000x5001, more than 50000000 pixels"), "{warning}");
}
