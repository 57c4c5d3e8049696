//! A connection that comes back after an outage.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::{
    Client, Config, Transaction,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    BoxError,
    error::{Fallible, describe},
};

/// How long a transaction may go unanswered before it counts as an outage.
const LONGEST: Duration = Duration::from_secs(3600);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    config: Config,
    tls: MakeRustlsConnect,
    client: Option<Client>,
    retry_for: Duration,
}

/// The SQLSTATE of an error that the server sent.
pub(super) fn code(error: &BoxError) -> Option<&str> {
    Some(error.downcast_ref::<tokio_postgres::Error>()?.code()?.code())
}

/// Whether trying again can help: the server is away, restarting, full, failing over or deadlocked.
fn passes(error: &BoxError) -> bool {
    match code(error) {
        Some(code) => {
            ["08", "40", "57P", "53300", "55P03", "25006"].iter().any(|class| code.starts_with(class))
        }
        None => error.is::<tokio_postgres::Error>() || error.is::<tokio::time::error::Elapsed>(),
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

impl Connection {
    /// Connects once, so that a wrong address or password is reported at once.
    pub(super) async fn open(url: &str, retry_for: Duration) -> Fallible<Self> {
        // Every TLS connection is verified, which is what libpq calls verify-full.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse()?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("tower-crawl");
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(30)).keepalives_idle(Duration::from_secs(15));
        }
        // Local servers often have a certificate that nobody can verify, and need none.
        if !url.contains("sslmode=")
            && config.get_hostaddrs().is_empty()
            && config.get_hosts().iter().all(is_local)
        {
            config.ssl_mode(SslMode::Disable);
        }
        let mut roots = rustls::RootCertStore::empty();
        if config.get_ssl_mode() != SslMode::Disable {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
        let mut connection = Self { config, tls: MakeRustlsConnect::new(tls), client: None, retry_for };
        connection.client = Some(connection.connect().await.map_err(|error| {
            let cause = describe(&*error);
            let hint = "; name its authority in SSL_CERT_FILE, or add `sslmode=disable` to the URL";
            format!("{cause}{}", if cause.contains("certificate") { hint } else { "" })
        })?);
        Ok(connection)
    }

    /// Runs `work` in a transaction that commits exactly once, trying again through an outage.
    pub(super) async fn transact<T>(
        &mut self,
        work: impl AsyncFn(&Transaction<'_>) -> Fallible<T>,
    ) -> Fallible<T> {
        let (mut away_since, mut pause, mut in_doubt) = (None, Duration::from_millis(50), None);
        loop {
            let error = match timeout(LONGEST, self.attempt(&work, &mut in_doubt)).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => error,
                Err(elapsed) => elapsed.into(),
            };
            if !passes(&error) {
                return Err(error);
            }
            let cause = describe(&*error);
            if away_since.get_or_insert_with(Instant::now).elapsed() >= self.retry_for {
                return Err(format!("gave up after {:?}: {cause}", self.retry_for).into());
            }
            tracing::warn!("PostgreSQL: {cause}; trying again in {pause:?}");
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    /// `in_doubt` holds a transaction whose commit was sent but not answered, and its result.
    async fn attempt<T>(
        &mut self,
        work: &impl AsyncFn(&Transaction<'_>) -> Fallible<T>,
        in_doubt: &mut Option<(Option<i64>, T)>,
    ) -> Fallible<T> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => self.connect().await?,
        };
        let mut committed = false;
        while let Some((id, _)) = in_doubt {
            match client.query_one("SELECT txid_status($1)", &[id]).await?.try_get(0)? {
                Some("in progress") => sleep(Duration::from_millis(200)).await,
                status => {
                    committed = status == Some("committed");
                    break;
                }
            }
        }
        if !committed {
            *in_doubt = None;
            let transaction = client.transaction().await?;
            transaction.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
            let value = work(&transaction).await?;
            let id = transaction.query_one("SELECT txid_current_if_assigned()", &[]).await?.try_get(0)?;
            *in_doubt = Some((id, value));
            transaction.commit().await?;
        }
        self.client = Some(client);
        Ok(in_doubt.take().ok_or("the transaction gave nothing")?.1)
    }

    async fn connect(&self) -> Fallible<Client> {
        let within = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_WITHIN);
        let (client, driver) = timeout(within, self.config.connect(self.tls.clone())).await??;
        tokio::spawn(driver);
        Ok(client)
    }
}
