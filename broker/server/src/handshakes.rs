//! TLS handshakes with strangers, on a thread of their own so that a flood delays no heartbeat.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use ottla_tls::{Acceptor, Stream};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

/// A client that is short of CPU and is cut off starts again, and is shorter of it still.
const TIMEOUT: Duration = Duration::from_secs(30);

static THREAD: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("handshakes")
        .enable_time()
        .build()
});

pub(crate) async fn accept(acceptor: Acceptor, tcp: TcpStream) -> io::Result<Stream> {
    let thread = THREAD
        .as_ref()
        .map_err(|error| io::Error::other(error.to_string()))?;
    let handshake = async move { tokio::time::timeout(TIMEOUT, acceptor.accept(tcp)).await? };
    thread.spawn(handshake).await?
}
