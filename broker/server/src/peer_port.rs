//! Connections that arrive at the peer port.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use ottla_node::PEER_LISTENER;
use ottla_quorum::Member;
use ottla_reactor::Command;
use ottla_wire::hello::{Hello, Purpose};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::codec::FramedRead;

use crate::control_links::codec;
use crate::driver::Input;
use crate::peers::{SILENCE, read_hello};
use crate::sockets::{Door, watch_for_silence};
use crate::stage::{Running, Stage};

const HELLO_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn serve(mut door: Door, me: Member, stage: watch::Receiver<Stage>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            stream = door.next() => drop(connections.spawn(answer(stream, me, stage.clone()))),
            Some(ended) = connections.join_next() => if let Ok(Err(error)) = ended {
                tracing::debug!(%error, "a connection to the peer port ended");
            },
        }
    }
}

async fn answer(
    mut stream: TcpStream,
    me: Member,
    mut stage: watch::Receiver<Stage>,
) -> io::Result<()> {
    watch_for_silence(&stream, SILENCE)?;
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
    stream
        .write_all(
            &Hello {
                purpose,
                cluster,
                node: me.node,
                disk: me.disk,
            }
            .encode(),
        )
        .await?;
    let theirs = theirs?;
    if purpose == Purpose::Bootstrap {
        return stream.write_all(&serde_json::to_vec(&standing)?).await;
    }
    if theirs.cluster != cluster && (purpose != Purpose::Admin || theirs.cluster.is_some()) {
        return Err(io::Error::other(format!(
            "node {} is in another cluster",
            theirs.node
        )));
    }
    route(stream, theirs, running.map_err(io::Error::other)?).await
}

async fn route(stream: TcpStream, theirs: Hello, running: Running) -> io::Result<()> {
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
                stream: stream.into_std()?,
            });
        }
        Purpose::Admin => {
            let listener = PEER_LISTENER.into();
            running.reactor.send(Command::Client {
                listener,
                stream: stream.into_std()?,
            });
        }
        Purpose::Bootstrap => {}
    }
    Ok(())
}
