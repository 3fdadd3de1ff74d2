//! What a `KafkaUser` is to get, as a pure function of it, its cluster and its namesakes.

use std::collections::BTreeSet;

use kube::ResourceExt;
use ottla_crds::{
    AclOperation, AclPattern, AclResource, Authentication, KafkaCluster, KafkaUser, Listener,
    ListenerType, UserAcl, UserAuthentication,
};
use ottla_metadata::access::{
    Acl, CLUSTER_RESOURCE, Operation, PatternType, Permission, Quota, ResourceType, Rule,
};

use crate::progress::Progress;

pub enum Step<'a> {
    /// Change nothing.
    Report(Progress),
    Grant(&'a KafkaCluster, Access<'a>),
    /// Take away the ACLs that it has beyond this prefix, which may have been wider, and report.
    Confine(&'a KafkaCluster, &'a str, Progress),
    /// End its access, and then do as for `Release`.
    Revoke(&'a KafkaCluster, Option<Progress>),
    /// It has no access to end. Without anything to report, it is being deleted.
    Release(Option<Progress>),
}

pub struct Access<'a> {
    pub principal: String,
    pub acls: BTreeSet<Acl>,
    pub quota: Quota,
    pub listener: &'a Listener,
}

/// What the brokers call the user of this name: with a password, and with a certificate.
pub fn identities(name: &str) -> [String; 2] {
    [name.to_owned(), format!("CN={name}")]
}

/// `namesakes` are the users of the same name and cluster, in any namespace.
pub fn plan<'a>(
    user: &KafkaUser,
    cluster: Option<&'a KafkaCluster>,
    namesakes: &[&KafkaUser],
) -> Step<'a> {
    let is_deleted = user.metadata.deletion_timestamp.is_some();
    let unless_deleted = |progress| (!is_deleted).then_some(progress);
    let Some(cluster) = cluster.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
        let (namespace, name) = (user.cluster_namespace(), &user.spec.cluster_ref.name);
        let message = format!("there is no KafkaCluster {name} in namespace {namespace} yet");
        return Step::Release(unless_deleted(Progress::reconciling(
            "WaitingForCluster",
            message,
        )));
    };
    let (prefix, holder) = (allowed_prefix(user, cluster), holder(cluster, namesakes));
    if let Some(holder) = holder.filter(|it| it.metadata.uid != user.metadata.uid) {
        let namespace = holder.namespace().unwrap_or_default();
        let message = format!("the KafkaUser of this name in namespace {namespace} came first");
        return Step::Release(unless_deleted(Progress::stalled("Conflict", message)));
    }
    let is_formed = cluster
        .status
        .as_ref()
        .is_some_and(|it| it.cluster_id.is_some());
    let waiting = |why| Progress::reconciling("WaitingForCluster", format!("the cluster {why}"));
    let suspension = cluster.spec.suspension();
    match prefix {
        Err(refusal) if !has_access(user) => Step::Release(unless_deleted(refusal)),
        _ if !is_formed => Step::Release(unless_deleted(waiting("has not formed yet"))),
        // Access ends even while the cluster is paused.
        Err(refusal) => Step::Revoke(cluster, unless_deleted(refusal)),
        Ok(_) if is_deleted => Step::Revoke(cluster, None),
        Ok(_) if suspension.is_some() => Step::Report(waiting(suspension.unwrap_or_default())),
        Ok(prefix) => match (
            within(user, prefix).and_then(|()| access(user, cluster)),
            prefix,
        ) {
            (Ok(access), _) => Step::Grant(cluster, access),
            (Err(refusal), Some(prefix)) if has_access(user) => {
                Step::Confine(cluster, prefix, refusal)
            }
            (Err(refusal), _) => Step::Report(refusal),
        },
    }
}

/// Whether an ACL reaches no further than a namespace's prefix.
pub fn is_within(acl: &Acl, prefix: &str) -> bool {
    acl.resource != ResourceType::Cluster && acl.name.starts_with(prefix)
}

fn within(user: &KafkaUser, prefix: Option<&str>) -> Result<(), Progress> {
    let Some(prefix) = prefix else {
        return Ok(());
    };
    let is_beyond = |written| acls("", written).any(|acl| !is_within(&acl, prefix));
    user.spec
        .acls
        .iter()
        .position(is_beyond)
        .map_or(Ok(()), |index| {
            let message = format!(
                "spec.acls[{index}]: this namespace has only names that start with {prefix}"
            );
            Err(Progress::stalled("NotAllowed", message))
        })
}

fn has_access(user: &KafkaUser) -> bool {
    user.status
        .as_ref()
        .is_some_and(|status| status.principal.is_some())
}

/// The user that the name belongs to: the one that has it, or else the oldest that may.
fn holder<'u>(cluster: &KafkaCluster, namesakes: &[&'u KafkaUser]) -> Option<&'u KafkaUser> {
    let claiming = namesakes
        .iter()
        .filter(|it| has_access(it) || allowed_prefix(it, cluster).is_ok());
    claiming.copied().min_by_key(|user| {
        (
            !has_access(user),
            &user.metadata.creation_timestamp,
            &user.metadata.namespace,
        )
    })
}

/// What a user from another namespace is confined to. `None` for one from the cluster's own.
fn allowed_prefix<'a>(
    user: &KafkaUser,
    cluster: &'a KafkaCluster,
) -> Result<Option<&'a str>, Progress> {
    if user.metadata.namespace == cluster.metadata.namespace {
        return Ok(None);
    }
    let namespace = user.namespace().unwrap_or_default();
    let allowed = cluster
        .spec
        .allowed_namespaces
        .iter()
        .find(|it| it.name == namespace);
    let message = match allowed.map(|it| it.topic_prefix.as_deref().unwrap_or_default()) {
        None => format!("the cluster's spec.allowedNamespaces does not list {namespace}"),
        Some("") => format!("the cluster must give {namespace} a topicPrefix for it to have users"),
        Some(prefix) if user.name_any().starts_with(prefix) => return Ok(Some(prefix)),
        Some(prefix) => format!("metadata.name: from this namespace, it must start with {prefix}"),
    };
    Err(Progress::stalled("NotAllowed", message))
}

fn access<'a>(user: &KafkaUser, cluster: &'a KafkaCluster) -> Result<Access<'a>, Progress> {
    let [by_password, by_certificate] = identities(&user.name_any());
    let (name, login) = match user.spec.authentication {
        UserAuthentication::ScramSha512 => (by_password, Authentication::ScramSha512),
        UserAuthentication::Tls => (by_certificate, Authentication::Tls),
    };
    let (principal, quotas) = (format!("User:{name}"), user.spec.quotas);
    Ok(Access {
        acls: user
            .spec
            .acls
            .iter()
            .flat_map(|it| acls(&principal, it))
            .collect(),
        quota: Quota {
            produce: quotas.producer_byte_rate.map(i64::unsigned_abs),
            fetch: quotas.consumer_byte_rate.map(i64::unsigned_abs),
        },
        listener: listener(user, cluster, login)?,
        principal,
    })
}

fn listener<'a>(
    user: &KafkaUser,
    cluster: &'a KafkaCluster,
    login: Authentication,
) -> Result<&'a Listener, Progress> {
    let named = user.spec.listener.as_ref();
    let fitting = (cluster.spec.listeners.iter())
        .filter(|it| it.authentication == login && named.is_none_or(|name| *name == it.name));
    fitting
        .min_by_key(|it| it.r#type != ListenerType::Internal)
        .ok_or_else(|| {
            let which = named
                .map(|name| format!(" named {name}"))
                .unwrap_or_default();
            let message =
                format!("the cluster has no listener{which} with this user's authentication");
            Progress::stalled("NoListener", message)
        })
}

fn acls<'a>(principal: &'a str, acl: &'a UserAcl) -> impl Iterator<Item = Acl> {
    acl.operations.iter().map(move |it| Acl {
        principal: principal.to_owned(),
        resource: match acl.resource {
            AclResource::Topic => ResourceType::Topic,
            AclResource::Group => ResourceType::Group,
            AclResource::TransactionalId => ResourceType::TransactionalId,
            AclResource::Cluster => ResourceType::Cluster,
        },
        pattern: match acl.pattern {
            AclPattern::Literal => PatternType::Literal,
            AclPattern::Prefix => PatternType::Prefixed,
        },
        name: acl.name.as_deref().unwrap_or(CLUSTER_RESOURCE).to_owned(),
        rule: Rule {
            operation: operation(*it),
            permission: if acl.deny {
                Permission::Deny
            } else {
                Permission::Allow
            },
            host: "*".to_owned(),
        },
    })
}

fn operation(written: AclOperation) -> Operation {
    match written {
        AclOperation::All => Operation::All,
        AclOperation::Read => Operation::Read,
        AclOperation::Write => Operation::Write,
        AclOperation::Create => Operation::Create,
        AclOperation::Delete => Operation::Delete,
        AclOperation::Alter => Operation::Alter,
        AclOperation::Describe => Operation::Describe,
        AclOperation::ClusterAction => Operation::ClusterAction,
        AclOperation::DescribeConfigs => Operation::DescribeConfigs,
        AclOperation::AlterConfigs => Operation::AlterConfigs,
        AclOperation::IdempotentWrite => Operation::IdempotentWrite,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn cluster() -> KafkaCluster {
        let allowed = json!([{"name": "shop", "topicPrefix": "shop-"}, {"name": "open"}]);
        from_value(json!({
            "metadata": {"name": "demo", "namespace": "kafka"},
            "spec": {"allowedNamespaces": allowed},
            "status": {"observedGeneration": 1, "clusterId": "id"},
        }))
        .unwrap()
    }

    fn user(namespace: &str, name: &str, acls: Value) -> KafkaUser {
        from_value(json!({
            "metadata": {"name": name, "namespace": namespace, "uid": namespace},
            "spec": {"clusterRef": {"name": "demo", "namespace": "kafka"}, "acls": acls},
        }))
        .unwrap()
    }

    fn with_access(mut user: KafkaUser) -> KafkaUser {
        user.status.get_or_insert_default().principal = Some("User:x".to_owned());
        user
    }

    fn deleted(mut user: KafkaUser) -> KafkaUser {
        user.metadata.deletion_timestamp = from_value(json!("2030-01-01T00:00:00Z")).unwrap();
        user
    }

    fn outcome(user: &KafkaUser, others: &[&KafkaUser]) -> String {
        let reason = |it: Option<Progress>| it.map_or("", |it| it.reason);
        match plan(user, Some(&cluster()), &[others, &[user]].concat()) {
            Step::Report(progress) => format!("report {}", progress.reason),
            Step::Grant(_, access) => format!("grant {} {}", access.principal, access.acls.len()),
            Step::Confine(_, prefix, then) => format!("confine {prefix} {}", then.reason),
            Step::Revoke(_, then) => format!("revoke {}", reason(then)),
            Step::Release(then) => format!("release {}", reason(then)),
        }
    }

    #[test]
    fn another_namespace_gets_only_names_and_acls_within_its_prefix() {
        let both = ["Read", "Write"];
        let acl = |kind, name| json!([{"resource": kind, "name": name, "operations": both}]);
        let ask = |namespace, name, acls| outcome(&user(namespace, name, acls), &[]);
        assert_eq!(
            ask("shop", "shop-web", acl("topic", json!("shop-a"))),
            "grant User:shop-web 2"
        );
        assert_eq!(
            ask("kafka", "root", acl("cluster", json!(null))),
            "grant User:root 2"
        );
        for beyond in [
            acl("topic", json!("*")),
            acl("group", json!("sho")),
            acl("cluster", json!(null)),
        ] {
            assert_eq!(ask("shop", "shop-web", beyond), "report NotAllowed");
        }
        for (namespace, name) in [
            ("shop", "bank-web"),
            ("open", "web"),
            ("stranger", "shop-web"),
        ] {
            assert_eq!(ask(namespace, name, json!([])), "release NotAllowed");
        }
    }

    #[test]
    fn a_namesake_neither_takes_a_user_over_nor_ends_its_access_by_being_deleted() {
        let holder = with_access(user("shop", "shop-web", json!([])));
        let rival = user("kafka", "shop-web", json!([]));
        assert_eq!(outcome(&holder, &[&rival]), "grant User:shop-web 0");
        assert_eq!(outcome(&rival, &[&holder]), "release Conflict");
        assert_eq!(outcome(&deleted(rival), &[&holder]), "release ");
        assert_eq!(
            outcome(&deleted(user("stranger", "root", json!([]))), &[]),
            "release "
        );
    }

    #[test]
    fn access_ends_with_the_user_or_with_its_namespaces_leave() {
        let gone = deleted(with_access(user("kafka", "web", json!([]))));
        assert_eq!(outcome(&gone, &[]), "revoke ");
        assert!(matches!(plan(&gone, None, &[]), Step::Release(None)));
        let expelled = with_access(user("former", "former-web", json!([])));
        assert_eq!(outcome(&expelled, &[]), "revoke NotAllowed");
    }

    #[test]
    fn a_user_keeps_no_acl_that_its_namespaces_prefix_has_ceased_to_cover() {
        let acls = json!([{"resource": "topic", "name": "sales", "operations": ["Read"]}]);
        let user = with_access(user("shop", "shop-web", acls));
        assert_eq!(outcome(&user, &[]), "confine shop- NotAllowed");
    }

    #[test]
    fn a_user_that_no_listener_takes_is_stalled() {
        let mut user = user("kafka", "web", json!([]));
        user.spec.authentication = UserAuthentication::Tls;
        assert_eq!(outcome(&user, &[]), "report NoListener");
    }
}
