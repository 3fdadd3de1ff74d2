//! Listening sockets, and the limit on open files.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::seldom::Seldom;
use crate::{Address, Error};

const BACKLOG: u32 = 4096;
const RETRY_ACCEPT: Duration = Duration::from_millis(100);

/// How the limit on open files is shared out, so that a flood of clients starves nothing else.
#[derive(Clone, Copy)]
pub(crate) struct FileBudget(u64);

impl FileBudget {
    /// Raises the limit as far as this process may.
    pub fn raise() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        if let Err(error) = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        ) {
            tracing::warn!(%error, "could not raise the limit on open files");
        }
        Self(
            getrlimit(Resource::Nofile)
                .current
                .unwrap_or(u32::MAX.into()),
        )
    }

    /// How many files the logs may keep open.
    pub fn logs(self) -> usize {
        (self.0 / 8) as usize
    }

    /// With this many files open, clients are turned away.
    pub fn clients(self) -> u64 {
        self.0 / 8 * 5
    }

    /// With this many files open, peers and probes are too.
    pub fn peers(self) -> u64 {
        self.0 / 8 * 6
    }
}

/// A port that is ours, and refuses connections until it is opened.
pub(crate) struct Reserved {
    socket: TcpSocket,
    purpose: String,
    address: Address,
}

impl Reserved {
    pub async fn bind(purpose: String, address: &Address) -> Result<Self, Error> {
        let address = address.clone();
        match Self::socket(&address).await {
            Ok(socket) => Ok(Self {
                socket,
                purpose,
                address,
            }),
            Err(cause) => Err(Error::Listen {
                purpose,
                address,
                cause,
            }),
        }
    }

    async fn socket(address: &Address) -> io::Result<TcpSocket> {
        let found = tokio::net::lookup_host((address.host.as_str(), address.port)).await?;
        let local = found
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if local.is_ipv4() {
            TcpSocket::new_v4()?
        } else {
            TcpSocket::new_v6()?
        };
        if local.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.set_reuseaddr(true)?;
        socket.bind(local)?;
        Ok(socket)
    }

    pub fn open(self, max_files: u64) -> Result<Door, Error> {
        let Self {
            socket,
            purpose,
            address,
        } = self;
        match socket.listen(BACKLOG) {
            Ok(listener) => Ok(Door {
                listener,
                max_files,
                warnings: Seldom::default(),
            }),
            Err(cause) => Err(Error::Listen {
                purpose,
                address,
                cause,
            }),
        }
    }
}

/// An open port. It turns connections away before they leave the logs too few files.
pub(crate) struct Door {
    listener: TcpListener,
    max_files: u64,
    warnings: Seldom,
}

impl Door {
    pub async fn next(&mut self) -> TcpStream {
        loop {
            let trouble = match self.listener.accept().await {
                // The kernel hands out the lowest free descriptor, so that many are open.
                Ok((stream, _)) if stream.as_raw_fd() as u64 >= self.max_files => {
                    "too many are open: raise the limit on open files".to_owned()
                }
                Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
                Ok(_) => continue,
                Err(error) => {
                    tokio::time::sleep(RETRY_ACCEPT).await;
                    error.to_string()
                }
            };
            if self.warnings.allows() {
                tracing::warn!("turning connections away: {trouble}");
            }
        }
    }
}

/// Has the kernel end a connection whose other end has been gone for `patience`, as a machine
/// that loses power sends no reset.
pub(crate) fn watch_for_silence(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, patience / 3)?;
    sockopt::set_tcp_keepintvl(stream, (patience / 10).max(Duration::from_secs(1)))?;
    Ok(sockopt::set_tcp_user_timeout(
        stream,
        patience.as_millis() as u32,
    )?)
}
