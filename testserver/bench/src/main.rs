//! Times tower-crawl-testserver, wiremock and httpmock. Each measurement runs in a fresh process, the
//! servers take turns, and the table shows medians.

mod servers;

use std::{
    env,
    io::{BufRead, BufReader, Read, Write, stdin},
    net::{SocketAddr, TcpStream},
    process::{Command, Stdio},
    time::Instant,
};

use cpu_time::ProcessTime;

const ROUNDS: usize = 7;
const REQUESTS: usize = 16_000;

struct Load {
    connections: usize,
    routes: usize,
    body: usize,
}

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    let number = |text: &str| text.parse::<usize>().unwrap();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["start", name, skip, count, alive] => time_starts(name, number(skip), number(count), number(alive)),
        ["serve", name, routes, body] => serve(name, number(routes), number(body)),
        _ => report(),
    }
}

fn report() {
    println!("| | {} | Lead |\n| --- | --: | --: | --: | --: | --: |", servers::NAMES.join(" | "));
    for (column, until) in ["Start", "Start and first response"].into_iter().enumerate() {
        for (label, shape) in [
            ("the first in a process", ["0", "1", "1"]),
            ("each of 20 alive at once", ["0", "20", "20"]),
            ("each of 200 in turn", ["10", "200", "1"]),
        ] {
            let [ours, a, b, bare] = medians(ROUNDS * 3, |name| {
                let output = child().args(["start", name]).args(shape).output().unwrap();
                String::from_utf8(output.stdout)
                    .unwrap()
                    .split_whitespace()
                    .nth(column)
                    .unwrap()
                    .parse()
                    .unwrap()
            });
            let lead = a.min(b) / ours;
            println!("| {until}, µs: {label} | {ours:.0} | {a:.0} | {b:.0} | {bare:.0} | {lead:.1}x |");
        }
    }
    for (label, load) in [
        ("1 connection, 1 route, 100 B", Load { connections: 1, routes: 1, body: 100 }),
        ("16 connections, 1 route, 100 B", Load { connections: 16, routes: 1, body: 100 }),
        ("16 connections, 50 routes, 20 KB", Load { connections: 16, routes: 50, body: 20_000 }),
        ("16 connections, 1,000 routes, 2 KB", Load { connections: 16, routes: 1000, body: 2000 }),
    ] {
        let [ours, a, b, bare] = medians(ROUNDS, |name| requests_per_cpu_second(name, &load) / 1000.0);
        let lead = ours / a.max(b);
        println!(
            "| Requests per CPU-second: {label} | {ours:.0}k | {a:.0}k | {b:.0}k | {bare:.0}k | {lead:.1}x |"
        );
    }
}

fn medians(rounds: usize, measure: impl Fn(&str) -> f64) -> [f64; 4] {
    let samples: Vec<_> = (0..rounds).map(|_| servers::NAMES.map(&measure)).collect();
    std::array::from_fn(|server| {
        let mut column: Vec<f64> = samples.iter().map(|round| round[server]).collect();
        column.sort_by(f64::total_cmp);
        column[rounds / 2]
    })
}

fn child() -> Command {
    Command::new(env::current_exe().unwrap())
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Prints the mean times from asking for a server with one route to having it, and to its first response.
fn time_starts(name: &str, skip: usize, count: usize, alive: usize) {
    let runtime = runtime();
    let (mut started, mut answered, mut servers) = (0.0, 0.0, Vec::new());
    for index in 0..skip + count {
        let start = Instant::now();
        let (addr, server) = servers::start(name, &runtime, 1, "x");
        let ready = start.elapsed();
        let mut client = Client::connect(addr);
        client.send(0);
        client.receive(1);
        if index >= skip {
            started += ready.as_secs_f64();
            answered += start.elapsed().as_secs_f64();
        }
        drop(client);
        servers.push(server);
        if servers.len() == alive {
            servers.clear();
        }
    }
    println!("{} {}", started * 1e6 / count as f64, answered * 1e6 / count as f64);
}

/// Prints its address, and once stdin closes, the CPU time that it has used since.
fn serve(name: &str, routes: usize, body: usize) {
    let runtime = runtime();
    let (addr, _server) = servers::start(name, &runtime, routes, &"x".repeat(body));
    let start = ProcessTime::now();
    println!("{addr}");
    stdin().read_line(&mut String::new()).unwrap();
    println!("{}", start.elapsed().as_secs_f64());
}

fn requests_per_cpu_second(name: &str, load: &Load) -> f64 {
    let mut command = child();
    command.args(["serve", name, &load.routes.to_string(), &load.body.to_string()]);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let addr = lines.next().unwrap().parse().unwrap();
    let mut clients: Vec<_> = (0..load.connections).map(|_| Client::connect(addr)).collect();
    for round in 0..REQUESTS / load.connections {
        clients.iter_mut().for_each(|client| client.send(round % load.routes));
        clients.iter_mut().for_each(|client| client.receive(load.body));
    }
    drop(server.stdin.take());
    let seconds: f64 = lines.next().unwrap().parse().unwrap();
    server.wait().unwrap();
    REQUESTS as f64 / seconds
}

/// The least that a keep-alive client can be, which still checks each status and length.
struct Client {
    socket: TcpStream,
    buffer: Vec<u8>,
}

impl Client {
    fn connect(addr: SocketAddr) -> Self {
        let socket = TcpStream::connect(addr).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, buffer: vec![0; 32 << 10] }
    }

    fn send(&mut self, page: usize) {
        let request = format!(
            "GET /page/{page} HTTP/1.1\r\nHost: localhost\r\nUser-Agent: bench/1.0\r\nAccept: */*\r\n\
             Accept-Encoding: gzip, br\r\n\r\n"
        );
        self.socket.write_all(request.as_bytes()).unwrap();
    }

    fn receive(&mut self, body: usize) {
        let mut filled = 0;
        loop {
            let read = self.socket.read(&mut self.buffer[filled..]).unwrap();
            assert!(read > 0, "the server hung up");
            filled += read;
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut response = httparse::Response::new(&mut headers);
            if let httparse::Status::Complete(head) = response.parse(&self.buffer[..filled]).unwrap() {
                assert_eq!(response.code, Some(200));
                if filled >= head + body {
                    return assert_eq!(filled, head + body);
                }
            }
        }
    }
}
