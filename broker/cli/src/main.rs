//! The `ottla` program: a broker, a local cluster, and the commands that look after a cluster.
//!
//! It owns flags, signals, logs and what is printed. It reaches a running cluster only through
//! `ottla-client`, as any other client would.

mod acl;
mod backup;
mod broker;
mod connect;
mod consume;
mod dev;
mod format;
mod group;
mod logs;
mod moves;
mod node;
mod pair;
mod produce;
mod properties;
mod quorum;
mod report;
mod sidecar;
mod signals;
mod status;
mod terminal;
mod topic;
mod user;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
const UNHEALTHY: u8 = 3;

/// A Kafka-compatible broker that syncs every write, and its command line.
#[derive(Parser)]
#[command(
    name = "ottla",
    version,
    after_help = "\
Examples:
  ottla dev
  ottla topic create orders --partitions 6
  echo hello | ottla produce orders
  ottla consume orders

Exit codes: 0 done, 1 failed, 2 bad flags or configuration, 3 the cluster is not healthy."
)]
enum Command {
    /// Run a local cluster on loopback, which keeps its data across restarts
    Dev(dev::Args),
    /// Run one node of a cluster
    Broker(Box<broker::Args>),
    /// Run beside a broker: watch its volume, scrub it, and back the cluster up
    Sidecar(Box<sidecar::Args>),
    /// Say whether the cluster is healthy, and if not, why
    Status(status::Args),
    /// List, describe, create, change, delete and export topics
    Topic(topic::Args),
    /// Show consumer groups and their lag, and reset their offsets
    Group(group::Args),
    /// Write each line of standard input as a record
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Manage users, their passwords and their quotas
    User(user::Args),
    /// Manage what users may do
    Acl(acl::Args),
    /// Even out replicas, leaders and bytes over brokers and racks
    Rebalance(moves::RebalanceArgs),
    /// Move one partition's replicas, or list or cancel moves
    Reassign(moves::ReassignArgs),
    /// Show, resize or rebuild the metadata quorum
    Quorum(quorum::Args),
    /// Take a node out of the cluster
    Node(node::Args),
    /// Show the cluster's format version, or finalize a newer one after an upgrade
    Format(format::Args),
    /// Create, list, verify and restore backups
    Backup(backup::Args),
    /// Print a completion script for a shell
    #[command(after_help = "\
Example:
  ottla completions bash > ~/.local/share/bash-completion/completions/ottla")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Dev(args) => args.run().await,
            Self::Broker(args) => args.run().await,
            Self::Sidecar(args) => args.run().await,
            Self::Backup(args) => args.run().await,
            Self::Status(args) => args.run().await,
            Self::Topic(args) => args.run().await,
            Self::Group(args) => args.run().await,
            Self::Produce(args) => args.run().await,
            Self::Consume(args) => args.run().await,
            Self::User(args) => args.run().await,
            Self::Acl(args) => args.run().await,
            Self::Rebalance(args) => args.run().await,
            Self::Reassign(args) => args.run().await,
            Self::Quorum(args) => args.run().await,
            Self::Node(args) => args.run().await,
            Self::Format(args) => args.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "ottla", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
        }
    }
}

/// Something that the user asked for and can't have, which clap could not tell.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

fn main() -> ExitCode {
    let command = Command::parse();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    if error
        .downcast_ref()
        .is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe)
    {
        // Whoever read our output, such as `head`, has had enough.
        return ExitCode::SUCCESS;
    }
    if error.is::<status::Unhealthy>() {
        return ExitCode::from(UNHEALTHY);
    }
    terminal::note(format_args!(
        "error: {}",
        terminal::printable(&format!("{error:#}"))
    ));
    let bad_usage = error.is::<BadUsage>() || error.is::<ottla_server::ConfigError>();
    ExitCode::from(if bad_usage { BAD_USAGE } else { FAILED })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Command::command().debug_assert();
    }

    #[test]
    fn every_command_has_examples_and_each_of_them_parses() {
        for command in Command::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string);
            let help = help.unwrap_or_default().replace("\\\n", " ");
            let lines = help.lines().filter(|line| line.starts_with("  "));
            let examples: Vec<_> = lines
                .flat_map(|line| line.split(['|', '<', '>']).map(str::trim))
                .filter(|part| part.starts_with("ottla "))
                .collect();
            assert!(!examples.is_empty(), "{} has none", command.get_name());
            for example in examples {
                let parsed = Command::try_parse_from(example.split_whitespace());
                assert_eq!(parsed.err().map(|it| it.to_string()), None, "{example}");
            }
        }
    }
}
