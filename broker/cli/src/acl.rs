//! `ottla acl`

use anyhow::{Result, ensure};
use ottla_metadata::access::{
    Acl, CLUSTER_RESOURCE, Operation, PatternType, Permission, ResourceType, Rule,
};

use crate::connect::Connect;
use crate::report::{Report, row};
use crate::terminal::Consent;

#[derive(clap::Args)]
#[command(after_help = "\
A USER is a name, a certificate's subject such as CN=shop, or * for everyone. Examples:
  ottla acl allow shop read,write --topic orders
  ottla acl allow shop read --group shop- --prefix")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the ACLs of one user, or all
    List { user: Option<String> },
    /// Let a user do something
    Allow(Grant),
    /// Forbid something, whatever else allows it
    Deny(Grant),
    /// Remove what `allow` or `deny` added with the same arguments
    Remove {
        #[command(flatten)]
        grant: Grant,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("resource").required(true).multiple(true))]
struct Grant {
    user: String,
    /// Such as read, write, describe or all, with commas between
    #[arg(required = true, value_delimiter = ',', value_parser = operation)]
    operations: Vec<Operation>,
    /// A topic, or * for all
    #[arg(long, value_name = "NAME", group = "resource")]
    topic: Vec<String>,
    /// A consumer group, or * for all
    #[arg(long, value_name = "NAME", group = "resource")]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "NAME", group = "resource")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long, group = "resource", conflicts_with = "prefix")]
    cluster: bool,
    /// Cover every name that begins so
    #[arg(long)]
    prefix: bool,
    /// Only for clients at this IP address
    #[arg(long, value_name = "IP", default_value = "*")]
    host: String,
}

fn operation(text: &str) -> Result<Operation, String> {
    let name = |operation: &Operation| format!("{operation:?}");
    let wanted = text.replace(['-', '_'], "");
    let found = Operation::ALL
        .iter()
        .find(|it| name(it).eq_ignore_ascii_case(&wanted));
    let names: Vec<_> = Operation::ALL.iter().map(name).collect();
    found
        .copied()
        .ok_or_else(|| format!("use one of {}", names.join(", ")))
}

fn principal(user: &str) -> String {
    format!("User:{}", user.strip_prefix("User:").unwrap_or(user))
}

impl Grant {
    fn acls(&self, permission: Permission) -> Vec<Acl> {
        let cluster = Vec::from_iter(self.cluster.then(|| CLUSTER_RESOURCE.to_owned()));
        let resources = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
            (ResourceType::Cluster, &cluster),
        ];
        let pattern = if self.prefix {
            PatternType::Prefixed
        } else {
            PatternType::Literal
        };
        let mut acls = Vec::new();
        for (resource, names) in resources {
            for name in names {
                acls.extend(self.operations.iter().map(|&operation| Acl {
                    principal: principal(&self.user),
                    resource,
                    pattern,
                    name: name.clone(),
                    rule: Rule {
                        operation,
                        permission,
                        host: self.host.clone(),
                    },
                }));
            }
        }
        acls
    }
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = &mut self.connect.client()?;
        let mut add = async |acls: Vec<Acl>| client.create_acls(&acls).await.map(|()| acls);
        let acls = match self.action {
            Action::Allow(grant) => add(grant.acls(Permission::Allow)).await?,
            Action::Deny(grant) => add(grant.acls(Permission::Deny)).await?,
            Action::List { user } => {
                client
                    .acls(user.as_deref().map(principal).as_deref())
                    .await?
            }
            Action::Remove { grant, consent } => {
                let named = [grant.acls(Permission::Allow), grant.acls(Permission::Deny)].concat();
                let mut acls = client.acls(Some(&principal(&grant.user))).await?;
                acls.retain(|acl| named.contains(acl));
                ensure!(!acls.is_empty(), "no ACL matches: see `ottla acl list`");
                consent.ask(format_args!("remove {} ACLs", acls.len()))?;
                client.delete_acls(&acls).await?;
                acls
            }
        };
        let rows = acls.iter().map(|acl| {
            row![
                principal: acl.principal,
                permission: format!("{:?}", acl.rule.permission),
                operation: format!("{:?}", acl.rule.operation),
                resource: format!("{:?}", acl.resource),
                name: acl.name,
                prefix: acl.pattern == PatternType::Prefixed,
                host: acl.rule.host,
            ]
        });
        Report::default()
            .table("acls", rows)
            .print(self.connect.output)
    }
}
