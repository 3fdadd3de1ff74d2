//! `ottla group`

mod offsets;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};
use ottla_client::{Client, Connection, Coordinator, Error, check, text};
use ottla_wire::NodeId;

use crate::connect::{Connect, retry};
use crate::report::{Report, Row, row};
use crate::terminal::Consent;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ottla group describe billing
  ottla group reset billing --topic orders --to start --dry-run")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the groups
    List,
    /// Show a group's members, offsets and lag
    Describe { group: String },
    /// Set where a group with no members goes on reading
    Reset(offsets::Reset),
    /// Delete a group with no members, and its offsets
    Delete {
        group: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = &mut self.connect.client()?;
        let report = match self.action {
            Action::List => {
                let groups = retry(async || list(client).await).await?;
                Report::default().table("groups", groups.iter().map(summary))
            }
            Action::Describe { group } => describe(client, &group).await?,
            Action::Reset(reset) => reset.run(client).await?,
            Action::Delete { group, consent } => {
                ensure_idle(client, &group).await?;
                consent.ask(format_args!("delete group {group:?} and its offsets"))?;
                delete(client, &group).await?;
                Report::new(row![deleted: group])
            }
        };
        report.print(self.connect.output)
    }
}

fn subject(group: &str) -> String {
    format!("group {group:?}")
}

fn summary(group: &ListedGroup) -> Row {
    row![group: **group.group_id, state: *group.group_state, protocol: *group.group_type]
}

async fn groups_of(broker: &mut Connection) -> Result<Vec<ListedGroup>, Error> {
    let reply = broker.call(&ListGroupsRequest::default()).await?;
    check("the list of groups", reply.error_code, None).map(|()| reply.groups)
}

async fn list(client: &mut Client) -> Result<Vec<ListedGroup>, Error> {
    let mut groups = Vec::new();
    for broker in client.metadata(Some(&[])).await?.brokers {
        groups.extend(groups_of(client.broker(NodeId(broker.node_id.0)).await?).await?);
    }
    groups.sort_by(|one, other| one.group_id.cmp(&other.group_id));
    Ok(groups)
}

/// The group and its members, if it exists.
async fn find(client: &mut Client, name: &str) -> Result<Option<(ListedGroup, Vec<Row>)>, Error> {
    let coordinator = client.coordinator(Coordinator::Group, name).await?;
    let groups = groups_of(coordinator).await?;
    let Some(group) = groups.into_iter().find(|group| **group.group_id == *name) else {
        return Ok(None);
    };
    let member = |id: &str, client: &str, host: &str| row![member: id, client: client, host: host];
    let mut members = Vec::new();
    if group.group_type.eq_ignore_ascii_case("consumer") {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(name)]);
        for group in coordinator.call(&request).await?.groups {
            check(
                &subject(name),
                group.error_code,
                group.error_message.as_ref(),
            )?;
            let all = group.members.iter();
            members.extend(all.map(|it| member(&it.member_id, &it.client_id, &it.client_host)));
        }
    } else {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(name)]);
        for group in coordinator.call(&request).await?.groups {
            check(
                &subject(name),
                group.error_code,
                group.error_message.as_ref(),
            )?;
            let all = group.members.iter();
            members.extend(all.map(|it| member(&it.member_id, &it.client_id, &it.client_host)));
        }
    }
    Ok(Some((group, members)))
}

async fn ensure_idle(client: &mut Client, name: &str) -> Result<()> {
    let members = retry(async || find(client, name).await)
        .await?
        .map_or(0, |it| it.1.len());
    ensure!(
        members == 0,
        "{} has members ({members}): stop its consumers first",
        subject(name)
    );
    Ok(())
}

async fn describe(client: &mut Client, name: &str) -> Result<Report> {
    let found = retry(async || find(client, name).await).await?;
    let (group, members) = found.with_context(|| format!("there is no {}", subject(name)))?;
    let (lag, partitions) = offsets::lag(client, name).await?;
    let fields = [summary(&group), row![lag: lag]].concat();
    Ok(Report::new(fields)
        .table("members", members)
        .table("offsets", partitions))
}

async fn delete(client: &mut Client, name: &str) -> Result<()> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(name)]);
    let reply = client
        .coordinator(Coordinator::Group, name)
        .await?
        .call(&request)
        .await?;
    Ok(reply
        .results
        .iter()
        .try_for_each(|it| check(&subject(name), it.error_code, None))?)
}
