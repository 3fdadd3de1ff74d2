//! Kafka's ACL model: nothing is allowed unless a rule allows it and none denies it.

use std::net::IpAddr;

use ottla_metadata::Image;
use ottla_metadata::access::{
    CLUSTER_RESOURCE, Operation, PatternType, Permission, ResourceType, Rule, RulesByName,
};
use ottla_wire::{ErrorCode, TopicId};
use uuid::Uuid;

use crate::names::{self, WILDCARD};
use crate::{Audit, Protected};

const EVERYONE: &str = "User:*";

/// An authenticated client that is not a super user.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub image: &'a Image,
    /// `User:NAME`.
    pub principal: &'a str,
    pub host: IpAddr,
    /// Whether asking for a missing topic creates it.
    pub auto_creates: bool,
    /// If there is one, whatever it does not cover is open to every user.
    pub protected: Option<&'a Protected>,
    pub audit: &'a Audit,
}

impl<'a> Caller<'a> {
    /// Whether it is allowed. Use this to leave out what the caller did not ask for by name.
    pub fn may(&self, operation: Operation, resource: ResourceType, name: &str) -> bool {
        let mut is_allowed = false;
        for rule in self.rules(resource, name).filter(|it| self.applies(it)) {
            match rule.permission {
                Permission::Deny if [operation, Operation::All].contains(&rule.operation) => {
                    return false;
                }
                Permission::Deny => {}
                Permission::Allow => is_allowed |= implies(rule.operation, operation),
            }
        }
        is_allowed || self.protected.is_some_and(|it| !it.covers(resource, name))
    }

    /// Logs a denial, and gives the error that the client is to see.
    pub fn check(
        &self,
        operation: Operation,
        resource: ResourceType,
        name: &str,
    ) -> Result<(), ErrorCode> {
        if self.may(operation, resource, name) {
            return Ok(());
        }
        if self.audit.admits() {
            let (principal, host) = (self.principal, self.host);
            let name = &name[..name.floor_char_boundary(255)];
            tracing::info!(principal, %host, ?operation, ?resource, name, "denied");
        }
        Err(match resource {
            ResourceType::Topic => ErrorCode::TopicAuthorizationFailed,
            ResourceType::Group => ErrorCode::GroupAuthorizationFailed,
            ResourceType::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
            _ => ErrorCode::ClusterAuthorizationFailed,
        })
    }

    pub fn topic(&self, operation: Operation, name: &str) -> Result<(), ErrorCode> {
        self.check(operation, ResourceType::Topic, name)
    }

    /// A topic by its id, or by its name if the id is nil.
    pub fn topic_or_id(&self, operation: Operation, name: &str, id: Uuid) -> Result<(), ErrorCode> {
        self.topic(operation, self.name_of(name, id)?)
    }

    pub fn group(&self, operation: Operation, name: &str) -> Result<(), ErrorCode> {
        self.check(operation, ResourceType::Group, name)
    }

    pub fn transaction(&self, operation: Operation, id: &str) -> Result<(), ErrorCode> {
        self.check(operation, ResourceType::TransactionalId, id)
    }

    pub fn cluster(&self, operation: Operation) -> Result<(), ErrorCode> {
        self.check(operation, ResourceType::Cluster, CLUSTER_RESOURCE)
    }

    pub(crate) fn may_cluster(&self, operation: Operation) -> bool {
        self.may(operation, ResourceType::Cluster, CLUSTER_RESOURCE)
    }

    pub(crate) fn sees_topic(&self, name: &str) -> bool {
        self.may(Operation::Describe, ResourceType::Topic, name)
    }

    pub(crate) fn sees_topic_or_id(&self, name: &str, id: Uuid) -> bool {
        (self.name_of(name, id)).is_ok_and(|name| self.sees_topic(name))
    }

    pub(crate) fn name_of<'n>(&'n self, name: &'n str, id: Uuid) -> Result<&'n str, ErrorCode> {
        if id.is_nil() {
            return Ok(name);
        }
        let topic = self.image.topic(TopicId(id));
        topic.map(|it| &*it.name).ok_or(ErrorCode::UnknownTopicId)
    }

    /// Whether there can be a topic that it may write.
    pub(crate) fn may_write_some_topic(&self) -> bool {
        let writes = |name: &str| self.may(Operation::Write, ResourceType::Topic, name);
        // No rule names this one in full, so it stands for all that the prefix covers.
        let under = |prefix: &str| writes(&format!("{prefix}\0"));
        let mut tables = self.tables(ResourceType::Topic).into_iter();
        under("")
            || tables.any(|[literal, prefixed]| {
                literal.is_some_and(|it| it.keys().any(|name| writes(name)))
                    || prefixed.is_some_and(|it| it.keys().any(|prefix| under(prefix)))
            })
    }

    /// What it may do with a resource, as a bit for the code of each operation.
    pub(crate) fn operations(&self, resource: ResourceType, name: &str) -> i32 {
        use Operation::*;
        let all: &[Operation] = match resource {
            ResourceType::Topic => &[Read, Write, Create, Delete, Alter],
            ResourceType::Group => &[Read, Delete],
            _ => &[Create, Alter, ClusterAction, IdempotentWrite],
        };
        let all = all.iter().chain(&[Describe, DescribeConfigs, AlterConfigs]);
        let allowed = all.filter(|operation| self.may(**operation, resource, name));
        allowed.map(|operation| 1 << operation.code()).sum()
    }

    fn applies(&self, rule: &Rule) -> bool {
        // An IPv6 address has many spellings, and a denial that missed one would fail open.
        let is_ours = |host: IpAddr| host.to_canonical() == self.host.to_canonical();
        rule.host == WILDCARD || rule.host.parse().is_ok_and(is_ours)
    }

    /// The rules of this principal and of everyone, each as those by name and those by prefix.
    fn tables(&self, resource: ResourceType) -> [[Option<&'a RulesByName>; 2]; 2] {
        let access = self.image.access();
        [self.principal, EVERYONE].map(|principal| {
            [PatternType::Literal, PatternType::Prefixed]
                .map(|pattern| access.rules(principal, (resource, pattern)))
        })
    }

    fn rules(&self, resource: ResourceType, name: &str) -> impl Iterator<Item = &'a Rule> {
        let tables = self.tables(resource).into_iter();
        (tables.flat_map(move |[literal, prefixed]| names::matching(literal, prefixed, name)))
            .flatten()
    }
}

fn implies(allowed: Operation, wanted: Operation) -> bool {
    use Operation::*;
    allowed == wanted
        || matches!(
            (allowed, wanted),
            (All, _) | (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        )
}
