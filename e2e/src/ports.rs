//! Loopback ports that stay free while their server is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

/// Below the range from which Linux numbers outgoing connections, so none of those takes one.
pub(crate) const PORTS: Range<u16> = 20_000..32_768;

/// A TCP port that no other test, in this process or another, is given until it is dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock: the kernel gives it to one holder only.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        Ok(Self::reserve_pattern(&[0])?.remove(0))
    }

    /// Ports at these distances from one base.
    pub fn reserve_pattern(offsets: &[u16]) -> Result<Vec<Self>> {
        // Ports are not reused soon, so that a late client of one test meets no other's broker.
        static RESERVED: AtomicUsize = AtomicUsize::new(0);
        let first = std::process::id() as usize * 512;
        let skipped = (first + RESERVED.fetch_add(1, Ordering::Relaxed)) % PORTS.len();
        let mut bases = PORTS.skip(skipped).chain(PORTS.take(skipped));
        let ports = bases.find_map(|base| offsets.iter().map(|n| Self::take(base + n)).collect());
        ports.context("no loopback port is free")
    }

    fn take(number: u16) -> Option<Self> {
        let _lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        PORTS.contains(&number).then_some(Self { number, _lock })
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> String {
        format!("{}:{}", Ipv4Addr::LOCALHOST, self.number)
    }
}
