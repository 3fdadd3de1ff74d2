//! Which resources any ACL speaks of, for brokers that leave the others open to every user.

use std::collections::{BTreeMap, BTreeSet};

use ottla_metadata::access::{AccessChange, AccessRules, Acl, PatternType, ResourceType, Rule};

use crate::names;

type RulesOfAll = BTreeMap<String, BTreeSet<(String, Rule)>>;

/// The ACLs by their resources, since the metadata has them by their principals.
#[derive(Debug, Default)]
pub struct Protected(BTreeMap<(ResourceType, PatternType), RulesOfAll>);

impl Protected {
    pub fn of(access: &AccessRules) -> Self {
        let mut protected = Self::default();
        access.acls(None).for_each(|acl| protected.add(acl));
        protected
    }

    pub fn apply(&mut self, change: &AccessChange) {
        match change {
            AccessChange::AddAcl(acl) => self.add(acl.clone()),
            AccessChange::RemoveAcl(acl) => self.remove(acl.clone()),
            AccessChange::Credential(..) | AccessChange::Quota(..) => {}
        }
    }

    pub(crate) fn covers(&self, resource: ResourceType, name: &str) -> bool {
        let table = |pattern| self.0.get(&(resource, pattern));
        let (literal, prefixed) = (table(PatternType::Literal), table(PatternType::Prefixed));
        names::matching(literal, prefixed, name).next().is_some()
    }

    fn add(&mut self, acl: Acl) {
        let table = self.0.entry((acl.resource, acl.pattern)).or_default();
        (table.entry(acl.name).or_default()).insert((acl.principal, acl.rule));
    }

    fn remove(&mut self, acl: Acl) {
        if let Some(table) = self.0.get_mut(&(acl.resource, acl.pattern))
            && let Some(rules) = table.get_mut(&acl.name)
            && rules.remove(&(acl.principal, acl.rule))
            && rules.is_empty()
        {
            table.remove(&acl.name);
        }
    }
}
