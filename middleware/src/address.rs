//! Telling public addresses from those of the user's own machine and network.

use std::net::{IpAddr, Ipv4Addr};

use url::{Host, Url};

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
