//! Connections that arrive at the listeners for Kafka's clients.

use std::io;
use std::sync::Arc;

use ottla_node::Authentication;
use ottla_reactor::{Command, Handle};
use ottla_tls::Stream;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::greeter::hand_over;
use crate::listener::{Listener, Login};
use crate::seldom::Seldom;
use crate::sockets::{Door, FileBudget, Reserved};
use crate::{Error, handshakes};

/// With this many handshakes under way on a listener, further clients wait in its backlog.
const MAX_HANDSHAKES: usize = 1024;

/// Opens the ports once the node is admitted, and returns only if one won't open.
///
/// Until then they refuse connections, which sends clients on to a broker that can answer.
pub(crate) async fn serve(
    ports: Vec<(Listener, Reserved)>,
    files: FileBudget,
    reactor: Handle,
    mut admitted: watch::Receiver<bool>,
) -> Error {
    let mut doors = JoinSet::new();
    if admitted.wait_for(|admitted| *admitted).await.is_ok() {
        for (listener, port) in ports {
            match port.open(files.clients()) {
                Ok(door) => doors.spawn(accept(door, Arc::new(listener), reactor.clone())),
                Err(error) => return error,
            };
        }
        tracing::info!("serving");
    }
    std::future::pending().await
}

async fn accept(mut door: Door, listener: Arc<Listener>, reactor: Handle) {
    let (mut arriving, warnings) = (JoinSet::new(), Seldom::default());
    loop {
        tokio::select! {
            tcp = door.next(), if arriving.len() < MAX_HANDSHAKES => {
                arriving.spawn(admit(tcp, listener.clone(), reactor.clone()));
            }
            Some(admitted) = arriving.join_next() => {
                // A load balancer's health check connects and hangs up, which is no news.
                if let Ok(Err(error)) = admitted
                    && error.kind() == io::ErrorKind::InvalidData
                    && warnings.allows()
                {
                    tracing::warn!(listener = &*listener.name, "a TLS handshake failed: {error}");
                }
            }
        }
    }
}

async fn admit(tcp: TcpStream, listener: Arc<Listener>, reactor: Handle) -> io::Result<()> {
    let remote = tcp.peer_addr()?;
    let from = |error: io::Error| io::Error::new(error.kind(), format!("{remote}: {error}"));
    let stream = match &listener.tls {
        Some(tls) => handshakes::accept(tls.get(), tcp).await.map_err(from)?,
        None => Stream::Left(tcp),
    };
    let authentication = match listener.login {
        Login::None => Authentication::None,
        Login::Scram => Authentication::Sasl {
            encrypted: listener.tls.is_some(),
        },
        Login::Tls => {
            Authentication::Certificate(ottla_tls::subject(&stream).ok_or_else(|| {
                from(io::Error::new(
                    io::ErrorKind::InvalidData,
                    "its certificate has no subject",
                ))
            })?)
        }
    };
    let (listener, stream) = (listener.name.clone(), hand_over(stream)?);
    reactor.send(Command::Client {
        listener,
        authentication,
        stream,
    });
    Ok(())
}
