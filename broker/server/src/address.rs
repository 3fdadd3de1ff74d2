//! Network addresses as people write them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// `HOST:PORT`. A name is resolved each time that it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// An IPv6 address is kept without its brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address: {cause}")]
pub struct InvalidAddress {
    text: String,
    cause: &'static str,
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self {
            host: "127.0.0.1".to_owned(),
            port,
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Whether it stands for every interface, which can be listened on but not dialled.
    pub fn is_wildcard(&self) -> bool {
        self.host
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let invalid = |cause| InvalidAddress {
            text: text.to_owned(),
            cause,
        };
        let (host, port) = text
            .trim()
            .rsplit_once(':')
            .ok_or(invalid("write HOST:PORT"))?;
        let port = port.parse().ok().filter(|port| *port > 0);
        let port = port.ok_or(invalid("the port must be a number from 1 to 65535"))?;
        let in_a_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
        {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            None if (1..=253).contains(&host.len()) && host.chars().all(in_a_name) => host,
            _ if host.contains("://") => return Err(invalid("write HOST:PORT, with no scheme")),
            _ => return Err(invalid("the host must be a name, 1.2.3.4 or [::1]")),
        };
        Ok(Self {
            host: host.to_owned(),
            port,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_kinds_of_ip_address_print_as_they_were_written() {
        for text in ["demo-0.ns.svc.:9093", "10.0.0.1:1", "[::1]:65535"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_address_is_refused_with_the_cause() {
        let cases = [
            ("host", "HOST:PORT"),
            ("host:0", "1 to 65535"),
            ("host:65536", "1 to 65535"),
            (":9092", "the host"),
            ("::1:9092", "[::1]"),
            ("PLAINTEXT://host:9092", "no scheme"),
        ];
        for (text, cause) in cases {
            let error = text.parse::<Address>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
