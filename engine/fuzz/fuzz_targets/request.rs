//! The test server answers any bytes or closes the connection, and stays up.
#![no_main]

use std::{sync::LazyLock, time::Duration};

use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    runtime::{Builder, Runtime},
};
use tower::ServiceExt;
use tower_crawl_testserver::{Server, Shop};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().start_paused(true).build().unwrap());

async fn exchange(server: &Server, bytes: &[u8]) -> Vec<u8> {
    let connection = server.connector().oneshot("http://a.example/".parse().unwrap()).await.unwrap();
    let (mut connection, mut answer) = (TokioIo::new(connection), Vec::new());
    let _ = tokio::time::timeout(Duration::from_secs(1), async {
        connection.write_all(bytes).await?;
        connection.read_to_end(&mut answer).await
    })
    .await;
    answer
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    RUNTIME.block_on(async {
        let server = Server::in_memory();
        server.route("*", Shop::new(3));
        exchange(&server, bytes).await;
        for request in server.requests() {
            let _ = (
                request.url(),
                request.cookies().count(),
                request.basic_auth(),
                request.query_pairs().count(),
            );
        }
        assert!(exchange(&server, b"GET /cart HTTP/1.0\r\n\r\n").await.ends_with(b"</html>\n"));
    });
});
