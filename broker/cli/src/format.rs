//! `ottla format`

use anyhow::Result;
use ottla_metadata::FormatVersion;
use ottla_metadata::ops::Op;

use crate::connect::{Connect, retry};
use crate::report::{Report, row};
use crate::terminal::Consent;

#[derive(clap::Args)]
#[command(after_help = "\
An upgraded cluster keeps its format, so that the older release can be put back. Examples:
  ottla format
  ottla format finalize 2")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the cluster's format, and the newest that each node reads
    Status,
    /// Move to a newer format, after which no release that can't read it will start
    Finalize {
        version: u32,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = &mut self.connect.client()?;
        if let Some(Action::Finalize { version, consent }) = self.action {
            consent.ask(format_args!("finalize format {version} for good"))?;
            let op = Op::FinalizeFormat(FormatVersion(version));
            retry(async || client.op(&op).await).await?;
        }
        let status = retry(async || client.status().await).await?;
        let nodes = status.nodes.iter();
        Report::new(row![format: status.format.0, available: status.readable_format().0])
            .table(
                "nodes",
                nodes.map(|it| row![node: it.id.0, readsUpTo: it.newest_format.0]),
            )
            .print(self.connect.output)
    }
}
