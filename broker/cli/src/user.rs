//! `ottla user`

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use ottla_client::{Client, Mechanism};
use ottla_metadata::access::Quota;

use crate::BadUsage;
use crate::connect::Connect;
use crate::report::{Report, row};
use crate::terminal::Consent;

#[derive(clap::Args)]
#[command(after_help = "\
Under the operator, use KafkaUser resources instead. Examples:
  ottla user set shop < password.txt
  ottla user quota shop --produce 10485760")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the users that have a password or a quota
    List,
    /// Create a user or change its password, which is read from standard input
    Set { user: String },
    /// Set a user's quotas on each broker; one that is left out is removed
    Quota {
        user: String,
        #[arg(long, value_name = "BYTES_A_SECOND")]
        produce: Option<u64>,
        #[arg(long, value_name = "BYTES_A_SECOND")]
        fetch: Option<u64>,
    },
    /// Delete a user's password, ACLs and quotas
    Delete {
        user: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = &mut self.connect.client()?;
        let report = match self.action {
            Action::List => list(client).await?,
            Action::Set { user } => {
                client.set_password(&user, &read_password()?).await?;
                Report::new(row![set: user])
            }
            Action::Quota {
                user,
                produce,
                fetch,
            } => {
                client
                    .set_user_quota(&user, Quota { produce, fetch })
                    .await?;
                Report::new(row![user: user, produce: produce, fetch: fetch])
            }
            Action::Delete { user, consent } => {
                let acls = client.acls(Some(&format!("User:{user}"))).await?;
                let known = !acls.is_empty()
                    || client.users().await?.contains_key(&user)
                    || client.user_quotas().await?.contains_key(&user);
                ensure!(known, "there is no user {user:?}");
                consent.ask(format_args!("delete user {user:?} and its ACLs"))?;
                client.delete_user(&user).await?;
                client.delete_acls(&acls).await?;
                client.set_user_quota(&user, Quota::default()).await?;
                Report::new(row![deleted: user])
            }
        };
        report.print(self.connect.output)
    }
}

/// A flag would show in the list of processes, and typing would show on the screen.
fn read_password() -> Result<String> {
    let mut line = String::new();
    if !io::stdin().is_terminal() {
        io::stdin().read_line(&mut line)?;
    }
    let password = line.trim_start_matches('\u{feff}');
    let password = password.trim_end_matches(['\r', '\n']);
    ensure!(
        !password.is_empty(),
        BadUsage("pipe the password to standard input".to_owned())
    );
    Ok(password.to_owned())
}

async fn list(client: &mut Client) -> Result<Report> {
    let (users, quotas) = (client.users().await?, client.user_quotas().await?);
    let names: BTreeSet<_> = users.keys().chain(quotas.keys()).collect();
    let rows = names.into_iter().map(|name| {
        let hashes = users.get(name).into_iter().flatten();
        let mechanisms: Vec<_> = hashes.map(|hash| Mechanism::Scram(*hash).name()).collect();
        let Quota { produce, fetch } = quotas.get(name).copied().unwrap_or_default();
        row![user: name, mechanisms: mechanisms, produceQuota: produce, fetchQuota: fetch]
    });
    Ok(Report::default().table("users", rows))
}
