//! The test server as a program, for tests in any language.

use std::{
    error::Error,
    fs,
    io::{self, Write},
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    process::ExitCode,
};

use clap::Parser;
use tower_crawl_testserver::{Folder, Host, Httpbin, Server, Shop};

const AFTER_HELP: &str = "\
With no script, folder or shop, it serves httpbin's routes.

The first line on stdout ends with the base URL. Each of a script's hosts follows as NAME URL.
GET /__requests gives the record as JSON, and DELETE /__requests clears it.
GET /__summary gives the counts and any unmet expectations.

A script:
  [[routes]]
  when = \"GET /flaky\"
  replies = [{ status = 503, times = 2 }, { body = \"at last\" }]";

/// A scripted, recording server for testing any HTTP client.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Options {
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The address to listen on. Whoever can reach it can read the record
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    ip: IpAddr,
    /// Serve the routes of a TOML or JSON script
    #[arg(long, value_name = "FILE", group = "site")]
    script: Option<PathBuf>,
    /// Serve a folder of saved pages
    #[arg(long, value_name = "DIR", group = "site")]
    folder: Option<PathBuf>,
    /// Serve a generated shop with this many products
    #[arg(long, value_name = "PRODUCTS", group = "site")]
    shop: Option<usize>,
    /// Speak HTTPS
    #[arg(long)]
    https: bool,
    /// Offer HTTP/2 as well
    #[arg(long)]
    http2: bool,
    /// Write the generated CA's certificate here, as PEM
    #[arg(long, value_name = "FILE")]
    write_ca: Option<PathBuf>,
    /// Keep only the latest so many requests [default: 100000]
    #[arg(long, value_name = "REQUESTS")]
    record_limit: Option<usize>,
}

fn main() -> ExitCode {
    match start(Options::parse()) {
        // The server has its own thread, and runs until a signal ends the process.
        Ok(_server) => loop {
            std::thread::park();
        },
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn start(options: Options) -> Result<Server, Box<dyn Error>> {
    let host = if options.https { Host::https() } else { Host::http() };
    let host = if options.http2 { host.http2() } else { host };
    let server = Server::try_start_with(host.ip(options.ip).port(options.port))?;
    server.expose_record();
    if let Some(limit) = options.record_limit {
        server.set_record_limit(limit);
    }
    if let Some(path) = &options.write_ca {
        fs::write(path, server.ca_pem())
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    let mut banner = format!("Listening on {}\n", server.url(""));
    if let Some(script) = &options.script {
        banner.extend(
            server.load_script(script)?.iter().map(|(name, endpoint)| format!("{name} {endpoint}\n")),
        );
    } else if let Some(folder) = &options.folder {
        server.route("*", Folder::new(folder)?);
    } else if let Some(products) = options.shop {
        server.route("*", Shop::new(products));
    } else {
        server.route("*", Httpbin);
    }
    // Whoever started us may read one line and close the pipe.
    let _ = io::stdout().write_all(banner.as_bytes());
    Ok(server)
}
