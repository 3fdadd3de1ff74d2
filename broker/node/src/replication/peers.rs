//! Links coming and going, and the messages that cross them.

use bytes::Bytes;
use ottla_wire::{NodeId, PartitionId, Payload};

use super::follower::Follower;
use super::link::{Link, Urgency};
use super::message::{Follow, Malformed, Message};
use super::{Change, Replicas, Role, Shared};

impl Replicas {
    pub fn handle_link_up(&mut self, node: NodeId) {
        self.shared
            .links
            .insert(node, Link::new(self.shared.now.moment));
        self.restart_streams(node);
    }

    /// Says whether there was such a link.
    pub fn handle_link_down(&mut self, node: NodeId) -> bool {
        let existed = self.shared.links.remove(&node).is_some();
        if existed {
            self.restart_streams(node);
        }
        existed
    }

    fn restart_streams(&mut self, node: NodeId) {
        for replica in self.table.values_mut() {
            match &mut replica.role {
                Role::Leader(leader) => leader.handle_link_down(node),
                Role::Follower(follower) if follower.leader == node => {
                    follower.follow(&mut self.shared)
                }
                _ => {}
            }
        }
    }

    /// An error means that the link must go.
    pub fn handle_frame(&mut self, from: NodeId, mut frame: Bytes) -> Result<(), Malformed> {
        let Some(link) = self.shared.links.get_mut(&from) else {
            return Ok(());
        };
        link.received(self.shared.now.moment, frame.len());
        while !frame.is_empty() {
            self.handle_message(from, Message::decode(&mut frame)?);
        }
        Ok(())
    }

    fn handle_message(&mut self, from: NodeId, message: Message<Bytes>) {
        tracing::trace!(%from, %message, "received");
        match message {
            Message::Ping => {}
            Message::Credit(bytes) => {
                if let Some(link) = self.shared.links.get_mut(&from) {
                    link.credited(bytes);
                }
            }
            Message::Follow(follow) => self.handle_follow(from, follow),
            Message::Ack(stream, held) => {
                if let Some((leader, shared)) = self.leading(stream.partition) {
                    leader.handle_ack(from, stream, held, shared);
                }
            }
            Message::Diverged(stream, epoch, end) => {
                if let Some((follower, shared)) = self.following(stream.partition, from) {
                    follower.handle_diverged(stream, epoch, end, shared);
                }
            }
            Message::Restart(stream, start, legacy) => {
                if let Some((follower, shared)) = self.following(stream.partition, from) {
                    follower.handle_restart(stream, start, legacy, shared);
                }
            }
            Message::Push(stream, marks, records) => {
                if let Some((follower, shared)) = self.following(stream.partition, from) {
                    follower.handle_push(stream, marks, records, shared);
                }
            }
            Message::Coordination(bytes) => {
                self.shared
                    .changes
                    .push_back(Change::Coordination(from, bytes));
            }
        }
    }

    fn following(
        &mut self,
        partition: PartitionId,
        leader: NodeId,
    ) -> Option<(&mut Follower, &mut Shared)> {
        match &mut self.table.get_mut(&partition)?.role {
            Role::Follower(follower) if follower.leader == leader => {
                Some((follower, &mut self.shared))
            }
            _ => None,
        }
    }

    /// A follower asks once an epoch, so a request from the future is kept. One from the past can
    /// be dropped: its sender will ask again when it hears what we have.
    fn handle_follow(&mut self, from: NodeId, follow: Follow) {
        if follow.seen > self.shared.seen || !self.is_registered() {
            if let Some(link) = self.shared.links.get_mut(&from) {
                link.early.push(follow);
            }
        } else if let Some((leader, shared)) = self.leading(follow.stream.partition) {
            leader.handle_follow(from, follow, shared);
        }
    }

    /// Call it once everything from the latest metadata has been assigned.
    pub fn finish_metadata(&mut self) {
        let links = self.shared.links.iter_mut();
        let early =
            links.flat_map(|(node, link)| link.early.drain(..).map(|follow| (*node, follow)));
        for (node, follow) in early.collect::<Vec<_>>() {
            self.handle_follow(node, follow);
        }
    }

    /// Sends the coordinators' message, unless there is no link to that node.
    pub fn send_coordination(&mut self, to: NodeId, bytes: Bytes) {
        self.shared.send(to, Message::Coordination(bytes.into()));
    }

    /// Gives one follower that is behind its turn, if the links and the throttle allow any.
    pub fn feed_follower(&mut self) -> bool {
        let mut urgencies = [Urgency::InSync, Urgency::CatchingUp, Urgency::Moving].into_iter();
        let Some((node, partition)) = urgencies.find_map(|urgency| self.next_behind(urgency))
        else {
            return false;
        };
        if let Some((leader, shared)) = self.leading(partition)
            && let Some(ticket) = leader.catch_up(node, shared)
        {
            shared.links.entry(node).and_modify(|link| link.reads += 1);
            self.reads.insert(ticket, (partition, node));
        }
        true
    }

    fn next_behind(&mut self, urgency: Urgency) -> Option<(NodeId, PartitionId)> {
        if urgency == Urgency::Moving && self.shared.now.moment < self.shared.moves_resume {
            return None;
        }
        let mut links = self.shared.links.iter_mut();
        links.find_map(|(node, link)| Some((*node, link.next_behind(urgency)?)))
    }

    /// Pings quiet links, and returns the peers that have gone silent.
    pub fn keep_alive(&mut self) -> Vec<NodeId> {
        let (now, links) = (self.shared.now.moment, self.shared.links.iter_mut());
        links
            .filter_map(|(node, link)| (!link.keep_alive(now)).then_some(*node))
            .collect()
    }

    /// Hands over all that this turn has to say to peers.
    pub fn flush(&mut self, mut send: impl FnMut(NodeId, Payload)) {
        let has_room = !self.shared.store.is_backlogged();
        for (node, link) in &mut self.shared.links {
            if has_room {
                link.give_credit();
            }
            while let Some(frame) = link.poll_frame(self.shared.now.moment) {
                send(*node, frame);
            }
        }
    }
}
