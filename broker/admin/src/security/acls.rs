//! DescribeAcls, CreateAcls and DeleteAcls.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use ottla_metadata::access::{
    AccessChange, Acl, CLUSTER_RESOURCE, Operation, PatternType, Permission, ResourceType, Rule,
};
use ottla_metadata::{Image, Record, Refusal};
use ottla_wire::ErrorCode;

use super::{check_name, check_room};
use crate::call::{Asker, Change, Decide, Describe};
use crate::reply::{Outcome, invalid_request, text};

const ANY: i8 = 1;
/// As a filter's pattern type: every ACL that bears on a resource of the filter's name.
const MATCH: i8 = 2;
/// The most ACLs that one request may have looked at, over all its filters.
const MAX_EXAMINED: usize = 1_000_000;

/// `None` matches anything.
struct Filter<'a> {
    resource: Option<ResourceType>,
    name: Option<&'a str>,
    pattern: Option<PatternType>,
    by_effect: bool,
    principal: Option<&'a str>,
    host: Option<&'a str>,
    operation: Option<Operation>,
    permission: Option<Permission>,
}

fn known<T>(what: &str, code: i8, parse: fn(i8) -> Option<T>) -> Result<T, Refusal> {
    parse(code).ok_or_else(|| invalid_request(format!("{code} is not the code of one {what}")))
}

fn known_or_any<T>(what: &str, code: i8, parse: fn(i8) -> Option<T>) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| known(what, code, parse)).transpose()
}

impl<'a> Filter<'a> {
    fn parse(from: &'a DeleteAclsFilter) -> Result<Self, Refusal> {
        let by_effect = from.pattern_type_filter == MATCH;
        let pattern = if by_effect {
            ANY
        } else {
            from.pattern_type_filter
        };
        let resource = from.resource_type_filter;
        Ok(Self {
            resource: known_or_any("resource type", resource, ResourceType::from_code)?,
            name: from.resource_name_filter.as_deref(),
            pattern: known_or_any("pattern type", pattern, PatternType::from_code)?,
            by_effect,
            principal: from.principal_filter.as_deref(),
            host: from.host_filter.as_deref(),
            operation: known_or_any("operation", from.operation, Operation::from_code)?,
            permission: known_or_any("permission", from.permission_type, Permission::from_code)?,
        })
    }

    fn matches(&self, acl: &Acl) -> bool {
        let names = |name: &str| match acl.pattern {
            _ if !self.by_effect => name == acl.name,
            PatternType::Literal => name == acl.name || acl.name == "*",
            PatternType::Prefixed => name.starts_with(&acl.name),
        };
        self.name.is_none_or(names)
            && self.resource.is_none_or(|it| it == acl.resource)
            && self.pattern.is_none_or(|it| it == acl.pattern)
            && self.host.is_none_or(|it| it == acl.rule.host)
            && self.operation.is_none_or(|it| it == acl.rule.operation)
            && self.permission.is_none_or(|it| it == acl.rule.permission)
    }
}

impl Describe for DescribeAclsRequest {
    fn describe(&self, image: &Image, _: &Asker, _: i16) -> DescribeAclsResponse {
        let wish = DeleteAclsFilter::default()
            .with_resource_type_filter(self.resource_type_filter)
            .with_resource_name_filter(self.resource_name_filter.clone())
            .with_pattern_type_filter(self.pattern_type_filter)
            .with_principal_filter(self.principal_filter.clone())
            .with_host_filter(self.host_filter.clone())
            .with_operation(self.operation)
            .with_permission_type(self.permission_type);
        let filter = match Filter::parse(&wish) {
            Ok(filter) => filter,
            Err(refusal) => return DescribeAclsResponse::refused(&refusal),
        };
        let mut resources: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for acl in (image.access().acls(filter.principal)).filter(|acl| filter.matches(acl)) {
            let entry = AclDescription::default()
                .with_principal(acl.principal.into())
                .with_host(acl.rule.host.into())
                .with_operation(acl.rule.operation.code())
                .with_permission_type(acl.rule.permission.code());
            let resource = (acl.resource, acl.pattern, acl.name);
            resources.entry(resource).or_default().push(entry);
        }
        let resources = resources.into_iter().map(|((kind, pattern, name), acls)| {
            DescribeAclsResource::default()
                .with_resource_type(kind.code())
                .with_pattern_type(pattern.code())
                .with_resource_name(name.into())
                .with_acls(acls)
        });
        DescribeAclsResponse::default().with_resources(resources.collect())
    }
}

fn parse(wish: &AclCreation) -> Result<Acl, Refusal> {
    let acl = Acl {
        principal: check_name("a principal", &wish.principal)?,
        resource: known("resource type", wish.resource_type, ResourceType::from_code)?,
        pattern: known(
            "pattern type",
            wish.resource_pattern_type,
            PatternType::from_code,
        )?,
        name: check_name("a resource's name", &wish.resource_name)?,
        rule: Rule {
            operation: known("operation", wish.operation, Operation::from_code)?,
            permission: known("permission", wish.permission_type, Permission::from_code)?,
            host: check_name("a host", &wish.host)?,
        },
    };
    if !acl.principal.contains(':') {
        return Err(invalid_request(
            "a principal has a type and a name, as User:shop has",
        ));
    }
    if acl.resource == ResourceType::Cluster && acl.name != CLUSTER_RESOURCE {
        return Err(invalid_request(format!(
            "the cluster's name is {CLUSTER_RESOURCE}"
        )));
    }
    Ok(acl)
}

impl Decide for CreateAclsRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<CreateAclsResponse, Refusal> {
        let (access, mut new) = (change.image.access(), BTreeSet::new());
        let mut create = |wish| {
            let acl = parse(wish)?;
            if !access.contains(&acl) {
                check_room("ACLs", access.acl_count() + new.len())?;
                new.insert(acl);
            }
            Ok(())
        };
        let results = self
            .creations
            .iter()
            .map(|it| AclCreationResult::of(create(it)));
        let reply = CreateAclsResponse::default().with_results(results.collect());
        let added = new.into_iter().map(AccessChange::AddAcl);
        change.records.extend(added.map(Record::Access));
        Ok(reply)
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> CreateAclsResponse {
        let results = vec![AclCreationResult::refused(refusal); self.creations.len()];
        CreateAclsResponse::default().with_results(results)
    }
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    (DeleteAclsMatchingAcl::default().with_error_message(None))
        .with_resource_type(acl.resource.code())
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern.code())
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.rule.host))
        .with_operation(acl.rule.operation.code())
        .with_permission_type(acl.rule.permission.code())
}

impl Decide for DeleteAclsRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<DeleteAclsResponse, Refusal> {
        let (mut gone, mut results, mut examined) = (BTreeSet::new(), Vec::new(), 0);
        for wish in &self.filters {
            let filter = match Filter::parse(wish) {
                Ok(filter) => filter,
                Err(refusal) => {
                    results.push(DeleteAclsFilterResult::refused(&refusal));
                    continue;
                }
            };
            let candidates = change.image.access().acls(filter.principal);
            let candidates = candidates.inspect(|_| examined += 1);
            let matching: Vec<Acl> = candidates.filter(|acl| filter.matches(acl)).collect();
            if examined > MAX_EXAMINED {
                let message = "the filters are too many or too broad: send fewer at a time";
                return Err(Refusal::new(ErrorCode::PolicyViolation, message));
            }
            let listed = matching.iter().map(deleted).collect();
            results.push(DeleteAclsFilterResult::ok().with_matching_acls(listed));
            gone.extend(matching);
        }
        let removed = gone.into_iter().map(AccessChange::RemoveAcl);
        change.records.extend(removed.map(Record::Access));
        Ok(DeleteAclsResponse::default().with_filter_results(results))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> DeleteAclsResponse {
        let results = vec![DeleteAclsFilterResult::refused(refusal); self.filters.len()];
        DeleteAclsResponse::default().with_filter_results(results)
    }
}
