use std::{
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    thread::sleep,
};

use tempfile::TempDir;

use crate::common::ms;

/// An append-only `redis-server` on loopback, which stops when this is dropped.
pub(crate) struct Redis {
    pub(crate) port: u16,
    options: Vec<String>,
    dir: TempDir,
    process: Option<Child>,
    /// The other nodes of its cluster.
    peers: Vec<Redis>,
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Redis {
    pub(crate) fn start(options: &[&str]) -> Self {
        let options = options.iter().map(|option| option.to_string()).collect();
        let dir = tempfile::tempdir().unwrap();
        let mut redis = Self { port: free_port(), options, dir, process: None, peers: Vec::new() };
        redis.revive();
        redis
    }

    pub(crate) fn cluster() -> Self {
        let buses = [(); 3].map(|()| free_port().to_string());
        let mut nodes: Vec<_> = buses
            .iter()
            .map(|bus| Self::start(&["--cluster-enabled", "yes", "--cluster-port", bus]))
            .collect();
        let first = nodes[0].port.to_string();
        for (node, [from, to]) in nodes.iter().zip([["0", "5000"], ["5001", "11000"], ["11001", "16383"]]) {
            node.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", from, to]);
            node.call::<()>(&["CLUSTER", "MEET", "127.0.0.1", &first, &buses[0]]);
        }
        let is_up = |node: &Self| node.call::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
        assert!(
            (0..600).inspect(|_| sleep(ms(100))).any(|_| nodes.iter().all(is_up)),
            "the cluster did not form"
        );
        let mut first = nodes.remove(0);
        first.peers = nodes;
        first
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.peers)
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn call<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub(crate) fn revive(&mut self) {
        let mut command = Command::new("redis-server");
        command.args([
            "--bind",
            "127.0.0.1",
            "--appendonly",
            "yes",
            "--save",
            "",
            "--port",
            &self.port.to_string(),
        ]);
        command.args(&self.options).current_dir(self.dir.path()).stdout(Stdio::null());
        self.process = Some(command.spawn().expect("redis-server is installed"));
        let is_up = |_| TcpStream::connect(("127.0.0.1", self.port)).is_ok();
        assert!((0..3000).inspect(|_| sleep(ms(10))).any(is_up), "redis-server did not start");
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
