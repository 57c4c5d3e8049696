//! `new`: writes a spider to start from.

use std::{fs, io::Write, path::Path};

use serde_json::Value;
use tower_crawl::{Result, Url, middleware::urls};

use crate::{args::NewArgs, exit::Exit, outputs::cannot_write, terminal};

pub(crate) fn run(args: &NewArgs) -> Result<Exit> {
    let name = args.name.strip_suffix(".toml").unwrap_or(&args.name);
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name == "tower-crawl" {
        return Err(format!(
            "{name:?} cannot name a spider; start with a letter, and use letters, digits, - and _"
        )
        .into());
    }
    let url = urls::parse(&if args.url.contains("://") {
        args.url.clone()
    } else {
        format!("https://{}", args.url)
    })?;
    if !urls::is_http(&url) || urls::userinfo(&url).is_some() {
        return Err(
            "give an http or https URL with no password; credentials go in TOWER_CRAWL_HTTPAUTH_* variables"
                .into(),
        );
    }
    if args.rust {
        project(name, &url, args.git.as_deref())?;
        terminal::note(format_args!("Wrote {name}/. Next: cd {name} && cargo test && cargo run"));
    } else {
        let text =
            fill(include_str!("templates/spider.toml"), name, &url, &url.as_str().replace("${", "$${"));
        create(format!("{name}.toml").as_ref(), &text)?;
        terminal::note(format_args!("Wrote {name}.toml. Next: tower-crawl run {name}.toml -O {name}.csv"));
    }
    Ok(Exit::Done)
}

/// For ASCII, a JSON string is also one in TOML and in Rust.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

fn fill(template: &str, name: &str, url: &Url, start: &str) -> String {
    let host = url.host_str().unwrap_or_default();
    let domain = host.strip_prefix("www.").filter(|rest| rest.contains('.')).unwrap_or(host);
    template.replace("@NAME@", name).replace("@DOMAIN@", &quoted(domain)).replace("@URL@", &quoted(start))
}

fn project(name: &str, url: &Url, git: Option<&str>) -> Result {
    let built_from = env!("CARGO_MANIFEST_DIR");
    let source = match git {
        Some(git) => format!("git = {}", quoted(git)),
        None if Path::new(built_from).join("Cargo.toml").is_file() => {
            format!("path = {}", quoted(built_from))
        }
        None => {
            return Err(
                "the source of this program is not on this machine; name its repository with --git URL"
                    .into(),
            );
        }
    };
    let folder = Path::new(name);
    fs::create_dir(folder)
        .and_then(|()| fs::create_dir(folder.join("src")))
        .map_err(|cause| cannot_write(folder, &cause))?;
    let manifest =
        include_str!("templates/manifest.toml").replace("@NAME@", name).replace("@SOURCE@", &source);
    create(&folder.join("Cargo.toml"), &manifest)?;
    create(&folder.join(".gitignore"), "/target\n/items.jsonl\n")?;
    create(&folder.join("src/main.rs"), &fill(include_str!("templates/main.rs.in"), name, url, url.as_str()))
}

fn create(path: &Path, text: &str) -> Result {
    fs::File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|cause| cannot_write(path, &cause))
}
