//! What the members of both kinds of group have in common.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupRequest;
use ottla_wire::ErrorCode;

use crate::context::Call;
use crate::names::{self, Name};
use crate::runtime::Scope;

/// The most members in a group, whatever the settings allow.
pub(super) const MAX_MEMBERS: usize = 10_000;

/// The most that the subscriptions of a group's members may come to, and likewise the assignments
/// of a classic group. Each is written to the log in one batch.
pub(super) const MAX_GROUP_BYTES: usize = 16 << 20;

const TABLES_WEIGHT: usize = 6000;
const MEMBER_WEIGHT: usize = 1000;

/// The most protocols that a member may offer.
const MAX_PROTOCOLS: usize = 100;

/// The process behind a member.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Client {
    /// Set for a static member, which keeps its place across restarts.
    #[prost(string, optional, tag = "1")]
    pub instance_id: Option<String>,
    #[prost(string, tag = "2")]
    pub client_id: String,
    #[prost(string, tag = "3")]
    pub host: String,
    #[prost(int32, tag = "4")]
    pub rebalance_timeout_ms: i32,
}

impl Client {
    pub fn new(call: &Call, instance_id: Option<&str>, rebalance_timeout_ms: i32) -> Self {
        Self {
            instance_id: instance_id.map(str::to_owned),
            client_id: call.header.client_id.to_string(),
            // The slash is how Java prints an address, and tools strip it.
            host: format!("/{}", call.caller.address),
            rebalance_timeout_ms,
        }
    }

    pub fn joining(call: &Call, request: &JoinGroupRequest) -> Self {
        let timeout_ms = match request.rebalance_timeout_ms {
            -1 => request.session_timeout_ms,
            stated => stated,
        };
        Self::new(call, request.group_instance_id.as_deref(), timeout_ms)
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Protocol {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub metadata: Bytes,
}

/// The terms on which a member joined with the classic protocol.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Offer {
    #[prost(int32, tag = "1")]
    pub session_timeout_ms: i32,
    /// The member's favourite first. No name is there twice.
    #[prost(message, repeated, tag = "2")]
    pub protocols: Vec<Protocol>,
}

impl Offer {
    pub fn parse(request: &JoinGroupRequest) -> Result<Self, ErrorCode> {
        let offered = request.protocols.iter().map(|protocol| &protocol.name);
        let own = [&request.member_id, &request.protocol_type];
        let mut stored = offered.chain(own).chain(&request.group_instance_id);
        if request.protocols.len() > MAX_PROTOCOLS || !stored.all(|name| names::fits(name)) {
            return Err(ErrorCode::InvalidRequest);
        }
        let mut seen = BTreeSet::new();
        let distinct = request
            .protocols
            .iter()
            .filter(|protocol| seen.insert(&protocol.name));
        let protocols = distinct.map(|protocol| Protocol {
            name: protocol.name.to_string(),
            // A copy, or it would pin the buffer that the request was read into.
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        });
        Ok(Self {
            session_timeout_ms: request.session_timeout_ms,
            protocols: protocols.collect(),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.protocols.iter().map(|protocol| protocol.name.as_str())
    }

    pub fn metadata(&self, name: &str) -> Bytes {
        let protocol = self.protocols.iter().find(|protocol| protocol.name == name);
        protocol
            .map(|protocol| protocol.metadata.clone())
            .unwrap_or_default()
    }
}

/// What a [`Roster`] needs to know of a member. None of it may change while it is in one.
pub(crate) trait Listed {
    fn client(&self) -> &Client;
    fn offer(&self) -> Option<&Offer>;
    /// The size of its subscription.
    fn bytes(&self) -> usize;
}

/// A group's members, and the tallies that would otherwise take a pass over all of them.
pub(crate) struct Roster<M> {
    members: BTreeMap<Name, M>,
    instances: BTreeMap<String, Name>,
    /// How many members offer each classic protocol.
    supporters: BTreeMap<String, usize>,
    classic_members: usize,
    bytes: usize,
}

impl<M> Default for Roster<M> {
    fn default() -> Self {
        Self {
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            supporters: BTreeMap::new(),
            classic_members: 0,
            bytes: 0,
        }
    }
}

impl<M: Listed> Roster<M> {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_all_classic(&self) -> bool {
        self.classic_members == self.len()
    }

    pub fn get(&self, id: &str) -> Option<&M> {
        self.members.get(id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut M> {
        self.members.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &M)> + Clone {
        self.members.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Name, &mut M)> {
        self.members.iter_mut()
    }

    pub fn ids(&self) -> Vec<Name> {
        self.members.keys().cloned().collect()
    }

    pub fn of_instance(&self, instance_id: Option<&str>) -> Option<&Name> {
        self.instances.get(instance_id?)
    }

    /// The member that a request speaks for.
    pub fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<(&Name, &M), ErrorCode> {
        match self.of_instance(instance_id) {
            Some(holder) if **holder != *id => Err(ErrorCode::FencedInstanceId),
            None if instance_id.is_some() => Err(ErrorCode::UnknownMemberId),
            _ => self
                .members
                .get_key_value(id)
                .ok_or(ErrorCode::UnknownMemberId),
        }
    }

    /// The member that a LeaveGroup names. An administrator gives the instance id alone.
    pub fn identify_leaver(&self, id: &str, instance_id: Option<&str>) -> Result<Name, ErrorCode> {
        match self.of_instance(instance_id) {
            Some(holder) if id.is_empty() => Ok(holder.clone()),
            _ => self.identify(id, instance_id).map(|(id, _)| id.clone()),
        }
    }

    /// Whether every classic member offers the protocol.
    pub fn all_support(&self, protocol: &str) -> bool {
        self.supporters.get(protocol).copied().unwrap_or(0) == self.classic_members
    }

    pub fn weight(&self) -> usize {
        let tables = if self.is_empty() { 0 } else { TABLES_WEIGHT };
        tables + self.len() * MEMBER_WEIGHT + 2 * self.bytes
    }

    /// Checks that a member of `bytes` fits, in place of the one that it `replaces` if any.
    pub fn make_room(
        &self,
        scope: &Scope<'_>,
        replaces: &str,
        bytes: usize,
        max: usize,
    ) -> Result<(), ErrorCode> {
        let replaced = self.get(replaces);
        let has_seat = replaced.is_some() || self.len() < max.min(MAX_MEMBERS);
        let fits = self.bytes - replaced.map_or(0, M::bytes) + bytes <= MAX_GROUP_BYTES;
        let growth = replaced.map_or(bytes + MEMBER_WEIGHT, |old| {
            bytes.saturating_sub(old.bytes())
        });
        (has_seat && fits && growth <= scope.room())
            .then_some(())
            .ok_or(ErrorCode::GroupMaxSizeReached)
    }

    /// The protocol that most members like best among those that all of them offer.
    pub fn vote(&self) -> Option<String> {
        let mut votes: BTreeMap<&str, usize> = BTreeMap::new();
        for offer in self.members.values().filter_map(M::offer) {
            *votes
                .entry(offer.names().find(|name| self.all_support(name))?)
                .or_default() += 1;
        }
        votes
            .into_iter()
            .max_by_key(|&(_, count)| count)
            .map(|(name, _)| name.to_owned())
    }

    pub fn insert(&mut self, id: Name, member: M) {
        self.remove(&id);
        if let Some(instance_id) = &member.client().instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        if let Some(offer) = member.offer() {
            self.classic_members += 1;
            for name in offer.names() {
                *self.supporters.entry(name.to_owned()).or_default() += 1;
            }
        }
        self.bytes += member.bytes();
        self.members.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<M> {
        let member = self.members.remove(id)?;
        if let Some(instance_id) = &member.client().instance_id {
            self.instances.remove(instance_id);
        }
        if let Some(offer) = member.offer() {
            self.classic_members -= 1;
            for name in offer.names() {
                match self.supporters.get_mut(name) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => drop(self.supporters.remove(name)),
                }
            }
        }
        self.bytes -= member.bytes();
        Some(member)
    }
}
