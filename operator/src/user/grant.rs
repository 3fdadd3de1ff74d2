//! Makes the brokers know a user as it is planned. A call that changes nothing writes nothing.

use std::collections::BTreeSet;

use kafka_protocol::messages::DescribeUserScramCredentialsRequest;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use ottla_client::{Client, Result, text};
use ottla_metadata::access::{Acl, Permission, Quota, ScramHash};

use super::plan::{Access, identities, is_within};

/// Gives one of the name's two identities its ACLs and its quota, and the other none.
pub async fn rights(brokers: &mut Client, name: &str, access: &Access<'_>) -> Result<()> {
    for identity in identities(name) {
        match access.principal == format!("User:{identity}") {
            true => set_rights(brokers, &identity, &access.acls, access.quota).await?,
            false => set_rights(brokers, &identity, &BTreeSet::new(), Quota::default()).await?,
        }
    }
    Ok(())
}

/// Sets the password if it is new or the brokers lack it. `None` removes it.
pub async fn password(
    brokers: &mut Client,
    name: &str,
    password: Option<&str>,
    is_new: bool,
) -> Result<()> {
    let Some(password) = password else {
        return brokers.delete_user(name).await;
    };
    let users = Some(vec![UserName::default().with_name(text(name))]);
    let request = DescribeUserScramCredentialsRequest::default().with_users(users);
    let known = brokers.call(&request).await?.results;
    if is_new
        || !known
            .iter()
            .any(|it| it.credential_infos.len() == ScramHash::ALL.len())
    {
        brokers.set_password(name, password).await?;
    }
    Ok(())
}

pub async fn confine(brokers: &mut Client, name: &str, prefix: &str) -> Result<()> {
    for identity in identities(name) {
        let mut beyond = brokers.acls(Some(&format!("User:{identity}"))).await?;
        // Without a denial, an allowance that stays could reach further than before.
        beyond.retain(|acl| !is_within(acl, prefix) && acl.rule.permission == Permission::Allow);
        if !beyond.is_empty() {
            brokers.delete_acls(&beyond).await?;
        }
    }
    Ok(())
}

pub async fn revoke(brokers: &mut Client, name: &str) -> Result<()> {
    brokers.delete_user(name).await?;
    for identity in identities(name) {
        set_rights(brokers, &identity, &BTreeSet::new(), Quota::default()).await?;
    }
    Ok(())
}

async fn set_rights(
    brokers: &mut Client,
    identity: &str,
    wanted: &BTreeSet<Acl>,
    quota: Quota,
) -> Result<()> {
    // First, since the controller answers it: a broker that is cut off would list old ACLs.
    brokers.set_user_quota(identity, quota).await?;
    let live = BTreeSet::from_iter(brokers.acls(Some(&format!("User:{identity}"))).await?);
    let new: Vec<_> = wanted.difference(&live).cloned().collect();
    let old: Vec<_> = live.difference(wanted).cloned().collect();
    // In this order, what stays allowed is never interrupted.
    if !new.is_empty() {
        brokers.create_acls(&new).await?;
    }
    if !old.is_empty() {
        brokers.delete_acls(&old).await?;
    }
    Ok(())
}
