//! The connection to a Redis server or cluster, and the keys of one job on it.

use std::{collections::HashMap, fmt, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, RedisError, RedisResult,
    ScriptInvocation, aio::MultiplexedConnection, cluster::ClusterClient, cluster_async::ClusterConnection,
};
use url::form_urlencoded::byte_serialize;

use crate::{
    Error, Fingerprint,
    job::{Name, Status},
};

/// It covers the keys, the entries and the records in them.
const VERSION: u32 = 1;
const CLUSTER_SHARDS: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
enum Connection {
    One(MultiplexedConnection),
    Cluster(ClusterConnection),
}

#[derive(Clone)]
pub(super) struct Server {
    client: Client,
    connection: Connection,
    /// Whether it writes each change to disk.
    pub(super) is_append_only: bool,
}

impl Server {
    pub(super) async fn connect(url: &str) -> Result<Self, Error> {
        let client = Client::open(url.trim()).map_err(|cause| {
            Error::config(
                "REDIS_URL",
                format_args!("{cause}; expected redis://HOST:PORT or rediss://HOST:PORT"),
            )
        })?;
        if matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
            // The client takes the process's default, and a program may have chosen one already.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        match Self::dial(&client).await {
            Ok(server) => server,
            Err(cause) => Err(blame(&client, cause)),
        }
    }

    /// The inner error is a server that will not do.
    async fn dial(client: &Client) -> RedisResult<Result<Self, Error>> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let mut one = client.get_multiplexed_async_connection_with_config(&config).await?;
        let mut info: String = redis::cmd("INFO").query_async(&mut one).await?;
        let connection = if info.contains("cluster_enabled:1") {
            let cluster = ClusterClient::builder([client.get_connection_info().clone()]);
            let cluster = cluster.connection_timeout(TIMEOUT).response_timeout(TIMEOUT).retries(3).build()?;
            let mut cluster = cluster.get_async_connection().await?;
            let nodes: HashMap<String, String> = redis::cmd("INFO").query_async(&mut cluster).await?;
            info = nodes.into_values().collect();
            Connection::Cluster(cluster)
        } else {
            Connection::One(one)
        };
        // The `volatile` policies evict only keys that expire, and ours do not.
        if let Some(line) = info.lines().find(|line| line.starts_with("maxmemory_policy:allkeys")) {
            let cause = format!(
                "it may evict keys ({line}), which would lose requests; set maxmemory-policy to noeviction"
            );
            return Ok(Err(blame(client, cause)));
        }
        Ok(Ok(Self { client: client.clone(), connection, is_append_only: !info.contains("aof_enabled:0") }))
    }

    /// Tries once for a new connection. If there is none, the next call fails as the last one did.
    pub(super) async fn reconnect(&mut self) -> Result<(), Error> {
        if let Ok(server) = Self::dial(&self.client).await {
            *self = server?;
        }
        Ok(())
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match self.connection.clone() {
            Connection::One(mut connection) => command.query_async(&mut connection).await,
            Connection::Cluster(mut connection) => command.query_async(&mut connection).await,
        }
    }

    pub(super) async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        match self.connection.clone() {
            Connection::One(mut connection) => script.invoke_async(&mut connection).await,
            Connection::Cluster(mut connection) => script.invoke_async(&mut connection).await,
        }
    }

    pub(super) fn blame(&self, cause: impl fmt::Display) -> Error {
        blame(&self.client, cause)
    }
}

fn blame(client: &Client, cause: impl fmt::Display) -> Error {
    Error::job(format_args!("cannot use Redis at {}", client.get_connection_info().addr()), cause)
}

/// Whether waiting may mend it.
pub(super) fn is_passing(error: &RedisError) -> bool {
    error.is_io_error()
        || error.is_cluster_error()
        || error.is_unrecoverable_error()
        || matches!(
            error.code(),
            Some("LOADING" | "BUSY" | "MASTERDOWN" | "READONLY" | "NOSCRIPT" | "NOREPLICAS")
        )
}

/// The keys of a job. Each shard has its own hash tag, and holds all that concerns its hosts.
#[derive(Clone)]
pub(super) struct Keys {
    prefix: String,
    pub(super) shards: usize,
    /// Drawn when the job is made, which tells it from an earlier one of the same name.
    pub(super) token: String,
}

impl Keys {
    fn prefix(name: &Name) -> String {
        let plain = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        format!(
            "tower-crawl:{VERSION}:{{{}:{}",
            plain(&name.spider),
            plain(name.run.as_deref().unwrap_or_default())
        )
    }

    pub(super) async fn find(server: &Server, name: &Name) -> RedisResult<Option<Self>> {
        let mut keys = Self { prefix: Self::prefix(name), shards: 1, token: String::new() };
        let (token, shards): (Option<String>, Option<usize>) =
            server.query(redis::cmd("HMGET").arg(keys.job()).arg(&["token", "shards"])).await?;
        keys.shards = shards.unwrap_or(1).clamp(1, 1024);
        Ok(token.map(|token| Self { token, ..keys }))
    }

    /// Makes the job unless it is there, and says whether it did.
    pub(super) async fn make(server: &Server, name: &Name) -> RedisResult<bool> {
        let keys = Self { prefix: Self::prefix(name), shards: 1, token: super::random_name() };
        let shards = if matches!(server.connection, Connection::Cluster(_)) { CLUSTER_SHARDS } else { 1 };
        server.query::<()>(redis::cmd("HSETNX").arg(keys.job()).arg("shards").arg(shards)).await?;
        server.query(redis::cmd("HSETNX").arg(keys.job()).arg("token").arg(&keys.token)).await
    }

    pub(super) fn job(&self) -> String {
        format!("{}}}:job", self.prefix)
    }

    pub(super) fn of(&self, shard: usize, name: &str) -> String {
        format!("{}:{shard}}}:{name}", self.prefix)
    }

    pub(super) fn shard_of(&self, slot: &str) -> usize {
        (Fingerprint::of(slot).0 % self.shards as u128) as usize
    }

    pub(super) async fn starts_read(&self, server: &Server) -> RedisResult<bool> {
        server.query(redis::cmd("HEXISTS").arg(self.job()).arg("starts_read")).await
    }

    pub(super) async fn status(&self, server: &Server) -> RedisResult<Status> {
        // The shards are read one after another, so only two equal readings show that no work is moving.
        let (first, second) = (self.counts(server).await?, self.counts(server).await?);
        Ok(Status { finished: first == second && second.finished, ..second })
    }

    async fn counts(&self, server: &Server) -> RedisResult<Status> {
        let mut status = Status { finished: self.starts_read(server).await?, ..Status::default() };
        for shard in 0..self.shards {
            let (queued, leased, done): (Option<u64>, Option<u64>, Option<u64>) = server
                .query(redis::cmd("HMGET").arg(self.of(shard, "state")).arg(&["queued", "leased", "done"]))
                .await?;
            status.queued += queued.unwrap_or(0);
            status.leased += leased.unwrap_or(0);
            status.done += done.unwrap_or(0);
            status.failed += server.query::<u64>(redis::cmd("HLEN").arg(self.of(shard, "failed"))).await?;
        }
        status.finished &= status.queued + status.leased == 0;
        Ok(status)
    }
}
