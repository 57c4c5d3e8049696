use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;
use tower_crawl_testserver::Server;

/// A server, and a folder to run the binary in. In files and arguments, `SITE` is the server's URL.
pub(crate) struct World {
    pub(crate) server: Server,
    dir: TempDir,
}

pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl World {
    pub(crate) fn new() -> Self {
        let server = Server::start();
        server.route("/robots.txt", 404);
        Self { server, dir: TempDir::new().unwrap() }
    }

    pub(crate) fn fill(&self, text: &str) -> String {
        text.replace("SITE", self.server.url("/").trim_end_matches('/'))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), self.fill(text)).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tower-crawl"));
        command.args(args.iter().map(|arg| self.fill(arg))).current_dir(&self.dir).env_clear();
        command.env("TOWER_CRAWL_RETRY_BACKOFF", "0");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn exec(&self, args: &[&str]) -> Ran {
        self.exec_with(args, "")
    }

    pub(crate) fn exec_with(&self, args: &[&str], stdin: &str) -> Ran {
        let mut child = self.command(args).spawn().unwrap();
        child.stdin.take().unwrap().write_all(self.fill(stdin).as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// Runs this spider file, as `spider.toml`.
    pub(crate) fn run(&self, spider: &str, args: &[&str]) -> Ran {
        self.write("spider.toml", spider);
        self.exec(&[&["run", "spider.toml"], args].concat())
    }

    /// The targets of the requests so far, sorted, without robots.txt.
    pub(crate) fn targets(&self) -> Vec<String> {
        let mut targets: Vec<_> = self.server.requests().iter().map(|it| it.target().to_owned()).collect();
        targets.retain(|target| target != "/robots.txt");
        targets.sort();
        targets
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    pub(crate) fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of every item of a successful run, sorted by its JSON.
    #[track_caller]
    pub(crate) fn column(&self, name: &str) -> Value {
        let mut values: Vec<_> = self.exits(0).lines().iter().map(|item| item[name].clone()).collect();
        values.sort_by_key(Value::to_string);
        values.into()
    }
}

pub(crate) const TITLES: &str = r#"
start_urls = ["SITE/"]
[[rules]]
follow = true
[rules.item]
title = "h1::text"
"#;
