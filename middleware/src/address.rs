//! Telling public addresses from those of the user's own machine and network.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use url::{Host, Url};

use crate::{Error, ErrorKind, Source};

type Trust = dyn Fn(&str) -> bool + Send + Sync;

/// Keeps public pages from leading to private addresses.
#[derive(Clone)]
pub(crate) struct Guard {
    pub(crate) is_public: fn(IpAddr) -> bool,
    pub(crate) trusted: Option<Arc<Trust>>,
}

impl Default for Guard {
    fn default() -> Self {
        Self { is_public, trusted: None }
    }
}

impl Guard {
    /// Refuses a private `address` for `url` if a public page led there, unless the user named the host.
    #[inline]
    pub(crate) fn check(&self, source: Option<&Source>, url: &Url, address: IpAddr) -> Result<(), Error> {
        let refused = source
            .is_some_and(|source| source.public && !(self.is_public)(address) && source.guards(url))
            && !self.trusted.as_ref().is_some_and(|trusted| trusted(url.host_str().unwrap_or_default()));
        if !refused {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::ForbiddenAddress,
            format!("a public page led to the private address {address}"),
        ))
    }
}

/// The addresses that pass `check`, or its error if none does.
pub(crate) fn allowed(
    mut addresses: Vec<IpAddr>,
    check: impl Fn(IpAddr) -> Result<(), Error>,
) -> Result<Vec<IpAddr>, Error> {
    let mut refusal = None;
    addresses.retain(|address| check(*address).map_err(|error| refusal = Some(error)).is_ok());
    refusal.filter(|_| addresses.is_empty()).map_or(Ok(addresses), Err)
}

/// Whether anyone on the internet could reach this address.
pub(crate) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !matches!(
            v4.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18 | 19, ..]
        ),
        IpAddr::V6(v6) => {
            let embedded = |high: u16, low: u16| {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            };
            match v6.segments() {
                // NAT64 and 6to4 lead to the IPv4 address inside them.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
                [first, ..] => (0x2000..0x4000).contains(&first),
            }
        }
    }
}

/// The address that a URL's host stands for without asking DNS.
pub(crate) fn literal(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(v4) => Some(v4.into()),
        Host::Ipv6(v6) => Some(v6.into()),
        Host::Domain(name) if crate::urls::is_within(name.trim_end_matches('.'), "localhost") => {
            Some(Ipv4Addr::LOCALHOST.into())
        }
        Host::Domain(name) => name.parse().ok(),
    }
}

/// The best guess where the address that was dialled is not known.
pub(crate) fn looks_public(url: &Url) -> bool {
    url.has_host() && literal(url).is_none_or(is_public)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_private_range_ends_where_it_should() {
        let private = "0.0.0.0 10.9.8.7 100.64.0.1 127.8.0.1 169.254.0.1 172.31.0.1 192.168.0.1 224.0.0.1 \
                       :: ::1 fd00::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        let public = "11.0.0.1 100.128.0.1 172.32.0.1 203.0.113.1 2001:db8::1 64:ff9b::cb00:7101";
        for (list, expected) in [(private, false), (public, true)] {
            for address in list.split_whitespace() {
                assert_eq!(super::is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
