//! Connections that arrive at the listeners for Kafka's clients.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use futures::FutureExt;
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
/// One address may have half of them.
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
    let (mut shares, name) = (Shares::default(), &*listener.name);
    loop {
        tokio::select! {
            tcp = door.next(), if arriving.len() < MAX_HANDSHAKES => {
                let Ok(remote) = tcp.peer_addr() else { continue };
                if shares.take(remote.ip()) > MAX_HANDSHAKES / 2 && listener.tls.is_some() {
                    shares.give_back(remote.ip());
                    if warnings.allows() {
                        tracing::warn!(listener = name, %remote, "too many handshakes at once");
                    }
                    continue;
                }
                let admitting = admit(tcp, listener.clone(), reactor.clone());
                arriving.spawn(admitting.map(move |outcome| (remote, outcome)));
            }
            Some(ended) = arriving.join_next() => if let Ok((remote, outcome)) = ended {
                shares.give_back(remote.ip());
                // A load balancer's health check connects and hangs up, which is no news.
                if let Err(error) = outcome
                    && error.kind() == io::ErrorKind::InvalidData
                    && warnings.allows()
                {
                    tracing::warn!(listener = name, %remote, "a TLS handshake failed: {error}");
                }
            },
        }
    }
}

/// How many connections are arriving from each address, so that no one caller takes every place.
#[derive(Default)]
struct Shares(BTreeMap<IpAddr, usize>);

impl Shares {
    /// Returns how many the address has now.
    fn take(&mut self, address: IpAddr) -> usize {
        let count = self.0.entry(address).or_default();
        *count += 1;
        *count
    }

    fn give_back(&mut self, address: IpAddr) {
        if let Some(count @ 2..) = self.0.remove(&address) {
            self.0.insert(address, count - 1);
        }
    }
}

async fn admit(tcp: TcpStream, listener: Arc<Listener>, reactor: Handle) -> io::Result<()> {
    let stream = match &listener.tls {
        Some(tls) => handshakes::accept(tls.get(), tcp).await?,
        None => Stream::Left(tcp),
    };
    let authentication = match listener.login {
        Login::None => Authentication::None,
        Login::Scram => Authentication::Sasl {
            encrypted: listener.tls.is_some(),
        },
        Login::Tls => {
            Authentication::Certificate(ottla_tls::subject(&stream).ok_or_else(|| {
                io::Error::new(io::ErrorKind::InvalidData, "its certificate has no subject")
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
