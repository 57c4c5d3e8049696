//! A script's `[[hosts]]`.

use std::net::IpAddr;

use serde::Deserialize;

use super::{Scope, Seconds, keyword};
use crate::{Certificate, Endpoint, Host, Server};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HostSpec {
    name: String,
    kind: Option<String>,
    ip: Option<IpAddr>,
    #[serde(default)]
    port: u16,
    certificate: Option<String>,
    #[serde(default)]
    http2: bool,
    user: Option<String>,
    password: Option<String>,
    #[serde(default)]
    accept_delay: Seconds,
}

impl HostSpec {
    pub(super) fn open(self, server: &Server, scope: &Scope<'_>) -> Result<(String, Endpoint), String> {
        let name = self.name.trim().to_owned();
        if name.is_empty()
            || name.contains(char::is_whitespace)
            || scope.hosts.iter().any(|(taken, _)| *taken == name)
        {
            return Err(format!("a host cannot be named {name:?}; use one word that no other host has"));
        }
        let kinds = [
            ("http", Host::http()),
            ("https", Host::https()),
            ("proxy", Host::proxy()),
            ("socks5", Host::socks5()),
            ("refusing", Host::refusing()),
            ("silent", Host::silent()),
            ("obsolete_tls", Host::obsolete_tls()),
        ];
        let mut host = keyword("kind", self.kind.as_deref().unwrap_or("http"), &kinds)?;
        if let Some(certificate) = &self.certificate {
            let certificates = [
                ("valid", Certificate::Valid),
                ("expired", Certificate::Expired),
                ("self_signed", Certificate::SelfSigned),
                ("wrong_name", Certificate::WrongName),
            ];
            host = host.certificate(keyword("certificate", certificate, &certificates)?);
        }
        match (&self.user, &self.password) {
            (None, None) => {}
            (Some(user), Some(password)) if host.is_proxy() => host = host.password(user, password),
            _ => return Err("`user` and `password` go together, on a proxy or socks5 host".to_owned()),
        }
        if self.http2 {
            host = host.http2();
        }
        if let Some(ip) = self.ip {
            host = host.ip(ip);
        }
        let endpoint = server.try_listen(host.port(self.port).accept_delay(self.accept_delay.0));
        Ok((name, endpoint.map_err(|error| error.to_string())?))
    }
}
