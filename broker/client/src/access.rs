//! Users, their ACLs and their quotas.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateAclsRequest,
    DeleteAclsRequest, DescribeAclsRequest, DescribeClientQuotasRequest,
    DescribeUserScramCredentialsRequest,
};
use ottla_metadata::access::{
    Acl, Operation, PatternType, Permission, Quota, ResourceType, Rule, ScramHash,
};
use ottla_security::scram;
use ottla_wire::ErrorCode;
use uuid::Uuid;

use crate::error::only;
use crate::{Client, Result, check, text};

/// The code that matches every value in a filter of ACLs.
const ANY: i8 = 1;
const USER: &str = "user";
const PRODUCE_RATE: &str = "producer_byte_rate";
const FETCH_RATE: &str = "consumer_byte_rate";

impl Client {
    /// The users that have a password, and the mechanisms that it works with.
    pub async fn users(&mut self) -> Result<BTreeMap<String, Vec<ScramHash>>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let reply = self.call(&request).await?;
        check("the users", reply.error_code, reply.error_message.as_ref())?;
        let users = reply.results.iter().map(|result| {
            let hashes = result.credential_infos.iter().map(|info| info.mechanism);
            (
                result.user.to_string(),
                hashes.filter_map(ScramHash::from_code).collect(),
            )
        });
        Ok(users.collect())
    }

    /// Sets it for both SCRAM mechanisms. Only a salted hash is sent.
    pub async fn set_password(&mut self, user: &str, password: &str) -> Result<()> {
        let iterations = *scram::ITERATIONS.start();
        for &hash in ScramHash::ALL {
            let salt = Uuid::new_v4().into_bytes().to_vec();
            let salted = scram::salt_password(hash, password.as_bytes(), &salt, iterations);
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(text(user))
                .with_mechanism(hash.code())
                .with_iterations(iterations as i32)
                .with_salt(salt.into())
                .with_salted_password(salted.into());
            let request = AlterUserScramCredentialsRequest::default();
            self.alter_user(user, request.with_upsertions(vec![upsertion]))
                .await?;
        }
        Ok(())
    }

    /// Removes the user's password, if there is one. Its ACLs and quotas stay.
    pub async fn delete_user(&mut self, user: &str) -> Result<()> {
        for hash in ScramHash::ALL {
            let deletion = ScramCredentialDeletion::default()
                .with_name(text(user))
                .with_mechanism(hash.code());
            let request =
                AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
            match self.alter_user(user, request).await {
                Err(error) if error.code() == Some(ErrorCode::ResourceNotFound) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// A request may change a user only once.
    async fn alter_user(
        &mut self,
        user: &str,
        request: AlterUserScramCredentialsRequest,
    ) -> Result<()> {
        let subject = format!("user {user:?}");
        let result = only(&subject, self.call(&request).await?.results)?;
        check(&subject, result.error_code, result.error_message.as_ref())
    }

    /// The ACLs of a principal such as `User:shop`, or all of them, in order.
    pub async fn acls(&mut self, principal: Option<&str>) -> Result<Vec<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(principal.map(text))
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let reply = self.call(&request).await?;
        check("the ACLs", reply.error_code, reply.error_message.as_ref())?;
        let mut acls = Vec::new();
        for resource in &reply.resources {
            acls.extend(
                resource
                    .acls
                    .iter()
                    .filter_map(|entry| described(resource, entry)),
            );
        }
        acls.sort();
        Ok(acls)
    }

    pub async fn create_acls(&mut self, acls: &[Acl]) -> Result<()> {
        let creations = acls.iter().map(|acl| {
            AclCreation::default()
                .with_resource_type(acl.resource.code())
                .with_resource_name(text(&acl.name))
                .with_resource_pattern_type(acl.pattern.code())
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.rule.host))
                .with_operation(acl.rule.operation.code())
                .with_permission_type(acl.rule.permission.code())
        });
        let request = CreateAclsRequest::default().with_creations(creations.collect());
        let results = self.call(&request).await?.results;
        results
            .iter()
            .try_for_each(|it| check("an ACL", it.error_code, it.error_message.as_ref()))
    }

    /// Deletes exactly these ACLs, as far as they exist.
    pub async fn delete_acls(&mut self, acls: &[Acl]) -> Result<()> {
        let filters = acls.iter().map(|acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource.code())
                .with_resource_name_filter(Some(text(&acl.name)))
                .with_pattern_type_filter(acl.pattern.code())
                .with_principal_filter(Some(text(&acl.principal)))
                .with_host_filter(Some(text(&acl.rule.host)))
                .with_operation(acl.rule.operation.code())
                .with_permission_type(acl.rule.permission.code())
        });
        let request = DeleteAclsRequest::default().with_filters(filters.collect());
        let results = self.call(&request).await?.filter_results;
        results
            .iter()
            .try_for_each(|it| check("an ACL", it.error_code, it.error_message.as_ref()))
    }

    /// The quotas that name a user and no client id.
    pub async fn user_quotas(&mut self) -> Result<BTreeMap<String, Quota>> {
        let reply = self.call(&DescribeClientQuotasRequest::default()).await?;
        check("the quotas", reply.error_code, reply.error_message.as_ref())?;
        let quotas = reply.entries.iter().flatten().filter_map(|entry| {
            let [entity] = &entry.entity[..] else {
                return None;
            };
            let user = entity
                .entity_name
                .as_ref()
                .filter(|_| *entity.entity_type == *USER)?;
            let rate = |key| {
                entry
                    .values
                    .iter()
                    .find(|it| &*it.key == key)
                    .map(|it| it.value as u64)
            };
            Some((
                user.to_string(),
                Quota {
                    produce: rate(PRODUCE_RATE),
                    fetch: rate(FETCH_RATE),
                },
            ))
        });
        Ok(quotas.collect())
    }

    /// Sets both of the user's rates. One that is `None` is removed.
    pub async fn set_user_quota(&mut self, user: &str, quota: Quota) -> Result<()> {
        let ops = [(PRODUCE_RATE, quota.produce), (FETCH_RATE, quota.fetch)].map(|(key, rate)| {
            let op = OpData::default()
                .with_key(text(key))
                .with_remove(rate.is_none());
            op.with_value(rate.unwrap_or(0) as f64)
        });
        let entity = EntityData::default()
            .with_entity_type(text(USER))
            .with_entity_name(Some(text(user)));
        let entry = EntryData::default()
            .with_entity(vec![entity])
            .with_ops(ops.into());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let subject = format!("the quota of user {user:?}");
        let result = only(&subject, self.call(&request).await?.entries)?;
        check(&subject, result.error_code, result.error_message.as_ref())
    }
}

fn described(resource: &DescribeAclsResource, entry: &AclDescription) -> Option<Acl> {
    Some(Acl {
        principal: entry.principal.to_string(),
        resource: ResourceType::from_code(resource.resource_type)?,
        pattern: PatternType::from_code(resource.pattern_type)?,
        name: resource.resource_name.to_string(),
        rule: Rule {
            operation: Operation::from_code(entry.operation)?,
            permission: Permission::from_code(entry.permission_type)?,
            host: entry.host.to_string(),
        },
    })
}
