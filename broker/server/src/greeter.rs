//! How a connection between peers begins: TLS if it is configured, then the hellos.

use std::io;
use std::time::Duration;

use ottla_quorum::Member;
use ottla_tls::{Live, Peer, Stream};
use ottla_wire::ClusterId;
use ottla_wire::hello::{Hello, Purpose};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::handshakes;
use crate::sockets::watch_for_silence;

/// For a name to resolve and the connection to open.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Greeter {
    pub me: Member,
    pub tls: Option<Live<Peer>>,
}

impl Greeter {
    /// Connects, and trades hellos.
    pub async fn dial(
        &self,
        address: &str,
        purpose: Purpose,
        cluster: Option<ClusterId>,
    ) -> io::Result<(Stream, Hello)> {
        let tcp = timeout(DIAL_TIMEOUT, TcpStream::connect(address)).await??;
        tcp.set_nodelay(true)?;
        watch_for_silence(&tcp, SILENCE)?;
        // A new leader greets every node at once. If it is short of CPU and gave up early, it would
        // lose all those handshakes together, and again on the next try.
        let greeting = async {
            let mut stream = match &self.tls {
                Some(tls) => tls.get().connector.connect(address, tcp).await?,
                None => Stream::Left(tcp),
            };
            self.say_hello(&mut stream, purpose, cluster).await?;
            let theirs = read_hello(&mut stream).await?;
            Ok((stream, theirs))
        };
        timeout(SILENCE, greeting).await?
    }

    pub async fn accept(&self, tcp: TcpStream) -> io::Result<Stream> {
        watch_for_silence(&tcp, SILENCE)?;
        match &self.tls {
            Some(tls) => handshakes::accept(tls.get().acceptor, tcp).await,
            None => Ok(Stream::Left(tcp)),
        }
    }

    pub async fn say_hello(
        &self,
        stream: &mut Stream,
        purpose: Purpose,
        cluster: Option<ClusterId>,
    ) -> io::Result<()> {
        let Member { node, disk } = self.me;
        let hello = Hello {
            purpose,
            cluster,
            node,
            disk,
        };
        stream.write_all(&hello.encode()).await?;
        stream.flush().await
    }
}

pub(crate) async fn read_hello(stream: &mut Stream) -> io::Result<Hello> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut bytes = [0; Hello::LEN];
    stream.read_exact(&mut bytes[..1]).await?;
    // TLS's alert and handshake records, which are too short to wait for.
    if matches!(bytes[0], 21 | 22) {
        return Err(invalid(
            "the other side speaks TLS: give every node --peer-tls".to_owned(),
        ));
    }
    stream.read_exact(&mut bytes[1..]).await?;
    Hello::decode(&bytes).map_err(|error| invalid(error.to_string()))
}

/// Makes a connection one that the data thread can take.
pub(crate) fn hand_over(stream: Stream) -> io::Result<ottla_reactor::Stream> {
    ottla_tls::into_std(stream).map(|(tcp, tls)| ottla_reactor::Stream { tcp, tls })
}
