//! SOCKS5 (RFC 1928), with passwords (RFC 1929).

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
};

use super::{
    Connection, proxy,
    wire::{Io, Wire},
};
use crate::{
    record::request::Message,
    script::reply::{Action, Fault},
};

const VERSION: u8 = 5;
const NO_PASSWORD: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

const SUCCEEDED: u8 = 0;
const FAILED: u8 = 1;
const NOT_ALLOWED: u8 = 2;
const REFUSED: u8 = 5;
const BAD_COMMAND: u8 = 7;
const BAD_ADDRESS_TYPE: u8 = 8;

pub(super) async fn serve(connection: &Connection, mut wire: Wire) -> io::Result<()> {
    let mut handshake = Handshake { wire: &mut wire, raw: Vec::new() };
    let target = handshake.run(connection.host.credentials.as_ref()).await;
    let mut raw = handshake.raw;
    let (target, problem) = match target {
        Ok(target) => (target, None),
        Err(error) => {
            raw.extend_from_slice(&wire.buffer);
            (String::new(), Some(format!("SOCKS5 handshake failed: {error}")))
        }
    };
    let (method, head_len) = ("CONNECT".to_owned(), raw.len());
    let message = Message { raw, method, target, version: "SOCKS5", head_len, problem, ..Message::default() };
    let shared = &connection.shared;
    let request = shared.stamp(message, &connection.peer);
    if request.problem().is_some() {
        shared.record_only(&request);
        return wire.close_gently().await;
    }
    let (reply, _) = shared.dispatch(&request);
    if let Some(wait) = shared.wait(&reply) {
        wait.await;
    }
    match reply.action {
        Action::Forward => match proxy::dial(connection, &request).await {
            Ok(mut upstream) => {
                wire.send(&answer(SUCCEEDED)).await?;
                proxy::tunnel(&mut wire, &mut upstream).await;
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                wire.send(&answer(NOT_ALLOWED)).await?
            }
            Err(_) => wire.send(&answer(REFUSED)).await?,
        },
        Action::Respond => wire.send(&answer(FAILED)).await?,
        Action::Raw => wire.send(&reply.body).await?,
        Action::Fail(Fault::Stall) => wire.closed().await,
        Action::Fail(Fault::Reset) => wire.arm_reset(),
        Action::Fail(Fault::HangUp) | Action::RefuseStream | Action::GoAway => {}
    }
    Ok(())
}

fn answer(code: u8) -> [u8; 10] {
    [VERSION, code, 0, 1, 0, 0, 0, 0, 0, 0]
}

struct Handshake<'a> {
    wire: &'a mut Wire,
    raw: Vec<u8>,
}

impl Handshake<'_> {
    /// Returns the `host:port` asked for.
    async fn run(&mut self, credentials: Option<&(String, String)>) -> io::Result<String> {
        if self.array().await? != [VERSION] {
            return Err(io::Error::other("the version is not 5"));
        }
        let offered = self.counted().await?;
        // An open proxy also takes a client that insists on giving a password.
        let method =
            if credentials.is_none() && offered.contains(&NO_PASSWORD) { NO_PASSWORD } else { PASSWORD };
        if !offered.contains(&method) {
            return self.refuse(&[VERSION, NO_METHOD], "the client offered no usable way to log in").await;
        }
        self.wire.send(&[VERSION, method]).await?;
        if method == PASSWORD {
            let [_version] = self.array().await?;
            let (user, password) = (self.counted().await?, self.counted().await?);
            if credentials
                .is_some_and(|wanted| wanted.0.as_bytes() != user || wanted.1.as_bytes() != password)
            {
                return self.refuse(&[1, FAILED], "wrong user or password").await;
            }
            self.wire.send(&[1, SUCCEEDED]).await?;
        }
        let [_version, command, _reserved, address_type] = self.array().await?;
        let host = match address_type {
            1 => Ipv4Addr::from(self.array::<4>().await?).to_string(),
            3 => String::from_utf8_lossy(&self.counted().await?).into_owned(),
            4 => format!("[{}]", Ipv6Addr::from(self.array::<16>().await?)),
            _ => return self.refuse(&answer(BAD_ADDRESS_TYPE), "unknown address type").await,
        };
        let port = u16::from_be_bytes(self.array().await?);
        if command != CONNECT {
            return self.refuse(&answer(BAD_COMMAND), "only CONNECT is supported").await;
        }
        Ok(format!("{host}:{port}"))
    }

    async fn refuse(&mut self, answer: &[u8], cause: &str) -> io::Result<String> {
        self.wire.send(answer).await?;
        Err(io::Error::other(cause))
    }

    async fn take(&mut self, length: usize) -> io::Result<Vec<u8>> {
        self.wire.fill_to(length).await?;
        let bytes = self.wire.buffer.split_to(length).to_vec();
        self.raw.extend(&bytes);
        Ok(bytes)
    }

    async fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let bytes = self.take(N).await?;
        Ok(std::array::from_fn(|index| bytes[index]))
    }

    /// A length in one byte, and then that many bytes.
    async fn counted(&mut self) -> io::Result<Vec<u8>> {
        let [length] = self.array().await?;
        self.take(length.into()).await
    }
}
