//! A client's connections: one to each node, dropped at the first timeout.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Debug;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use ottla_wire::NodeId;
use ottla_wire::api::{self, Header};

use crate::network::{Host, Packet, Purpose, Socket};
use crate::world::World;

struct Connection {
    socket: Socket,
    sent: i32,
    answered: i32,
}

/// Each call gives `None` when the connection fails, which leaves the request's fate unknown.
pub struct Connections<'a> {
    world: &'a World,
    open: BTreeMap<NodeId, Connection>,
    pub timeout: Duration,
}

impl<'a> Connections<'a> {
    pub fn new(world: &'a World) -> Self {
        Self {
            world,
            open: BTreeMap::new(),
            timeout: world.dice.millis(700, 4000),
        }
    }

    pub async fn call<R>(&mut self, node: NodeId, request: &R, version: i16) -> Option<R::Response>
    where
        R: Request<Response: Debug>,
    {
        self.send(node, R::KEY, request, version).await?;
        self.receive::<R>(node, version).await
    }

    pub async fn send(
        &mut self,
        node: NodeId,
        key: i16,
        body: &impl Encodable,
        version: i16,
    ) -> Option<()> {
        let world = self.world;
        if let Entry::Vacant(slot) = self.open.entry(node) {
            let me = Host::Client(world.task());
            let socket = world.cluster().network.dial(me, node, Purpose::Kafka);
            slot.insert(Connection {
                socket,
                sent: 0,
                answered: 0,
            });
            self.next_packet(node).await?;
        }
        let connection = self.open.get_mut(&node)?;
        connection.sent += 1;
        let client_id = StrBytes::from_static_str("sim");
        let header = Header {
            key,
            version,
            correlation_id: connection.sent,
            client_id,
        };
        let frame = api::request(&header, body).expect("the request fits its version");
        let (network, frame) = (&mut world.cluster().network, frame.freeze().into());
        // Giving up at once stands for a timeout, and leaves more time for the retry to overtake.
        if network.stragglers > 0 && world.dice.percent(4) {
            tracing::debug!(%node, key, "gave up on a request");
            network.send_late(connection.socket, frame, world.dice.millis(0, 1500));
            self.open.remove(&node);
            return None;
        }
        network.send(connection.socket, frame);
        Some(())
    }

    /// The last request has no reply.
    pub fn expect_nothing(&mut self, node: NodeId) {
        self.open
            .entry(node)
            .and_modify(|connection| connection.answered += 1);
    }

    pub async fn receive<R>(&mut self, node: NodeId, version: i16) -> Option<R::Response>
    where
        R: Request<Response: Debug>,
    {
        let frame = self.receive_frame(node).await?;
        let (_, reply) = api::decode_reply::<R>(frame, version).expect("the reply is well formed");
        tracing::trace!(%node, ?reply);
        Some(reply)
    }

    /// The next reply, with its header.
    pub async fn receive_frame(&mut self, node: NodeId) -> Option<Bytes> {
        let Packet::Frame(frame) = self.next_packet(node).await? else {
            unreachable!("a connection is accepted once");
        };
        let connection = self.open.get_mut(&node)?;
        connection.answered += 1;
        assert_eq!(
            (&frame[..]).get_i32(),
            connection.answered,
            "node {node} answered out of order"
        );
        Some(frame)
    }

    async fn next_packet(&mut self, node: NodeId) -> Option<Packet> {
        let (world, socket) = (self.world, self.open.get(&node)?.socket);
        let packet = world
            .within(self.timeout, || world.cluster().network.receive(socket))
            .await;
        if let Some(Packet::Accepted | Packet::Frame(_)) = packet {
            return packet;
        }
        tracing::debug!(%node, ?packet, "connection lost");
        self.open.remove(&node);
        world.cluster().network.close(socket);
        None
    }
}
