//! Connections that arrive at the peer port.

use std::io;
use std::time::Duration;

use futures::{StreamExt, TryFutureExt};
use ottla_node::{Authentication, PEER_LISTENER};
use ottla_quorum::Member;
use ottla_reactor::Command;
use ottla_tls::Stream;
use ottla_wire::hello::{Hello, Purpose};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::codec::FramedRead;

use crate::control_links::codec;
use crate::driver::Input;
use crate::greeter::{Greeter, hand_over, read_hello};
use crate::seldom::Seldom;
use crate::sockets::Door;
use crate::stage::{Running, Stage};

const HELLO_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn serve(mut door: Door, greeter: Greeter, stage: watch::Receiver<Stage>) {
    let (mut connections, warnings) = (JoinSet::new(), Seldom::default());
    loop {
        tokio::select! {
            tcp = door.next() => {
                let remote = tcp.peer_addr().ok();
                let answering = answer(tcp, greeter.clone(), stage.clone());
                connections.spawn(answering.map_err(move |error| (remote, error)));
            }
            Some(ended) = connections.join_next() => if let Ok(Err((remote, error))) = ended {
                if error.kind() == io::ErrorKind::InvalidData && warnings.allows() {
                    tracing::warn!(?remote, "the peer port refused a connection: {error}");
                } else {
                    tracing::debug!(?remote, %error, "a connection to the peer port ended");
                }
            },
        }
    }
}

async fn answer(
    tcp: TcpStream,
    greeter: Greeter,
    mut stage: watch::Receiver<Stage>,
) -> io::Result<()> {
    let mut stream = greeter.accept(tcp).await?;
    let theirs = timeout(HELLO_TIMEOUT, read_hello(&mut stream)).await?;
    let purpose = theirs
        .as_ref()
        .map_or(Purpose::Bootstrap, |theirs| theirs.purpose);
    // The hello says that the link is up, so it waits while a member recovers its logs.
    let settled = |it: &Stage| {
        purpose == Purpose::Bootstrap || it.standing.cluster().is_none() || it.running.is_ok()
    };
    let settled = timeout(HELLO_TIMEOUT, stage.wait_for(settled)).await?;
    let Stage { standing, running } = settled.map(|it| it.clone()).map_err(io::Error::other)?;

    // Even a caller that we can't understand gets our hello, which tells it why.
    let cluster = standing.cluster().map(|cluster| cluster.id());
    greeter.say_hello(&mut stream, purpose, cluster).await?;
    let theirs = theirs?;
    if purpose == Purpose::Bootstrap {
        stream.write_all(&serde_json::to_vec(&standing)?).await?;
        return stream.shutdown().await;
    }
    if theirs.cluster != cluster && (purpose != Purpose::Admin || theirs.cluster.is_some()) {
        return Err(io::Error::other(format!(
            "node {} is in another cluster",
            theirs.node
        )));
    }
    route(stream, theirs, running.map_err(io::Error::other)?).await
}

async fn route(stream: Stream, theirs: Hello, running: Running) -> io::Result<()> {
    let Hello {
        purpose,
        node,
        disk,
        ..
    } = theirs;
    if purpose != Purpose::Admin {
        running.peers.contact.notify_waiters();
    }
    match purpose {
        Purpose::Raft => {
            running
                .quorum
                .serve(Member { node, disk }, Box::new(stream))
                .await?
        }
        Purpose::Control => {
            let mut messages = FramedRead::new(stream, codec());
            while let Some(message) = messages.next().await {
                let input = Input::Message(node, message?.freeze());
                running
                    .driver
                    .send(input)
                    .await
                    .map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
        }
        Purpose::Replication => {
            running.reactor.send(Command::Peer {
                node,
                stream: hand_over(stream)?,
            });
        }
        Purpose::Admin => {
            let listener = PEER_LISTENER.into();
            running.reactor.send(Command::Client {
                listener,
                // Whoever may use the peer port is trusted with everything.
                authentication: Authentication::None,
                stream: hand_over(stream)?,
            });
        }
        Purpose::Bootstrap => {}
    }
    Ok(())
}
