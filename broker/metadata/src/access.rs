//! Who may connect, what they may do, and how fast. `ottla-security` enforces it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;

/// Declares a set of Kafka's codes, without its `ANY` and `UNKNOWN`.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant = $code,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| it.code() == code)
            }

            pub fn code(self) -> i8 {
                self as i8
            }
        }

        impl crate::codec::Field for $name {
            fn put(&self, tag: u32, out: &mut Vec<u8>) {
                i16::from(self.code()).put(tag, out);
            }

            fn merge(
                _: Option<Self>,
                value: crate::codec::Value<'_>,
            ) -> Result<Self, crate::codec::DecodeError> {
                let code = i8::try_from(i16::merge(None, value)?).ok();
                let unknown = crate::codec::DecodeError::Unknown(stringify!($name));
                code.and_then(Self::from_code).ok_or(unknown)
            }
        }
    };
}

codes! {
    ResourceType {
        Topic = 2,
        Group = 3,
        Cluster = 4,
        TransactionalId = 5,
        DelegationToken = 6,
        User = 7,
    }
}
codes! {
    /// How a rule's name is matched. The literal name `*` matches every name.
    PatternType {
        Literal = 3,
        Prefixed = 4,
    }
}
codes! {
    Operation {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
}
codes! {
    Permission {
        Deny = 2,
        Allow = 3,
    }
}
codes! {
    /// The hash of a SCRAM mechanism.
    ScramHash {
        Sha256 = 1,
        Sha512 = 2,
    }
}

/// The only name of the resource type `Cluster`.
pub const CLUSTER_RESOURCE: &str = "kafka-cluster";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    /// `User:NAME`, or `User:*` for everyone.
    pub principal: String,
    pub resource: ResourceType,
    pub pattern: PatternType,
    pub name: String,
    pub rule: Rule,
}

/// What an [`Acl`] says about its principal and its resources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub operation: Operation,
    pub permission: Permission,
    /// The client's address, or `*` for any.
    pub host: String,
}

/// Rules by the name, or the prefix, that they are for.
pub type RulesByName = BTreeMap<String, BTreeSet<Rule>>;

/// What SCRAM needs to check a password. It does not suffice to log in, but it allows guessing.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub salt: Bytes,
    pub iterations: u32,
    pub stored_key: Bytes,
    pub server_key: Bytes,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").finish_non_exhaustive()
    }
}

/// One part of the name of a quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Named(String),
    /// Each that has no quota under its own name gets one like this.
    Default,
    /// The quota does not tell them apart.
    Shared,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaEntity {
    pub user: Party,
    pub client_id: Party,
}

/// Bytes a second, on each broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub produce: Option<u64>,
    pub fetch: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessChange {
    AddAcl(Acl),
    RemoveAcl(Acl),
    Credential(String, ScramHash, Option<Credential>),
    Quota(QuotaEntity, Quota),
}

/// The cluster's ACLs, credentials and quotas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessRules {
    pub(crate) acls: BTreeMap<String, BTreeMap<(ResourceType, PatternType), RulesByName>>,
    pub(crate) acl_count: u64,
    pub(crate) credentials: BTreeMap<String, BTreeMap<ScramHash, Credential>>,
    pub(crate) quotas: BTreeMap<QuotaEntity, Quota>,
}

impl AccessRules {
    pub fn rules(&self, principal: &str, of: (ResourceType, PatternType)) -> Option<&RulesByName> {
        self.acls.get(principal)?.get(&of)
    }

    /// The ACLs of one principal, or with `None` all of them.
    pub fn acls<'a>(&'a self, principal: Option<&'a str>) -> impl Iterator<Item = Acl> {
        let one = principal.and_then(|name| self.acls.get_key_value(name));
        let all = principal.is_none().then(|| self.acls.iter());
        let groups = (one.into_iter().chain(all.into_iter().flatten()))
            .flat_map(|(principal, kinds)| kinds.iter().map(move |kind| (principal, kind)));
        groups.flat_map(|(principal, (&(resource, pattern), names))| {
            let rules = (names.iter()).flat_map(|(name, all)| all.iter().map(move |it| (name, it)));
            rules.map(move |(name, rule)| Acl {
                principal: principal.clone(),
                resource,
                pattern,
                name: name.clone(),
                rule: rule.clone(),
            })
        })
    }

    pub fn acl_count(&self) -> usize {
        self.acl_count as usize
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let names = self.rules(&acl.principal, (acl.resource, acl.pattern));
        (names.and_then(|names| names.get(&acl.name))).is_some_and(|all| all.contains(&acl.rule))
    }

    /// Every user that has a password.
    pub fn credentials(&self) -> &BTreeMap<String, BTreeMap<ScramHash, Credential>> {
        &self.credentials
    }

    pub fn credential(&self, user: &str, hash: ScramHash) -> Option<&Credential> {
        self.credentials.get(user)?.get(&hash)
    }

    pub fn quotas(&self) -> &BTreeMap<QuotaEntity, Quota> {
        &self.quotas
    }

    pub(crate) fn apply(&mut self, change: &AccessChange) {
        match change {
            AccessChange::AddAcl(acl) => {
                let is_new = self.edit_rules(acl, |rules| rules.insert(acl.rule.clone()));
                self.acl_count += u64::from(is_new);
            }
            AccessChange::RemoveAcl(acl) => {
                let was_there = self.edit_rules(acl, |rules| rules.remove(&acl.rule));
                self.acl_count -= u64::from(was_there);
            }
            AccessChange::Credential(user, hash, credential) => {
                edit(&mut self.credentials, user, |all| match credential {
                    Some(credential) => all.insert(*hash, credential.clone()),
                    None => all.remove(hash),
                });
            }
            AccessChange::Quota(entity, quota) => edit(&mut self.quotas, entity, |it| *it = *quota),
        }
    }

    fn edit_rules(&mut self, acl: &Acl, change: impl FnOnce(&mut BTreeSet<Rule>) -> bool) -> bool {
        edit(&mut self.acls, &acl.principal, |kinds| {
            let kind = (acl.resource, acl.pattern);
            edit(kinds, &kind, |names| edit(names, &acl.name, change))
        })
    }
}

/// Changes the value of a key, and keeps no entry for an empty one.
fn edit<K: Ord + Clone, V: Default + PartialEq, T>(
    map: &mut BTreeMap<K, V>,
    key: &K,
    change: impl FnOnce(&mut V) -> T,
) -> T {
    let value = map.entry(key.clone()).or_default();
    let outcome = change(value);
    if *value == V::default() {
        map.remove(key);
    }
    outcome
}
