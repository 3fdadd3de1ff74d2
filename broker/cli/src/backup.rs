//! `ottla backup`

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use ottla_sidecar::{Archive, Backup, Keys, Location, Point, PointName, Restore, verify};

use crate::BadUsage;
use crate::connect::Connect;
use crate::logs;
use crate::report::{Report, Row, row};
use crate::terminal::progress;

/// How an S3 store is reached.
#[derive(clap::Args)]
#[command(next_help_heading = "Object store")]
pub struct Store {
    /// The URL of a store other than Amazon's
    #[arg(long, global = true, env = "AWS_ENDPOINT_URL", value_name = "URL")]
    endpoint: Option<String>,
    #[arg(long, global = true, env = "AWS_REGION", default_value = "us-east-1")]
    region: String,
    /// A folder with the files AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, in place of variables,
    /// and with ca.crt if the store has a private CA
    #[arg(long, global = true, value_name = "DIR")]
    credentials_dir: Option<PathBuf>,
    /// Certificates to trust beside the public ones, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    store_ca_file: Option<PathBuf>,
}

impl Store {
    pub fn location(&self, url: &str) -> Location {
        Location {
            url: url.to_owned(),
            endpoint: self.endpoint.clone(),
            region: self.region.clone(),
            ca_file: self.store_ca_file.clone(),
            keys: self
                .credentials_dir
                .clone()
                .map_or(Keys::Environment, Keys::Folder),
        }
    }

    fn open(&self, url: &str) -> Result<Archive> {
        Ok(Archive::open(&self.location(url)).map_err(|error| BadUsage(error.to_string()))?)
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
An ARCHIVE is s3://BUCKET/PREFIX, or a folder that exists.

Examples:
  ottla backup create /mnt/backups/demo
  ottla backup verify s3://bucket/demo --endpoint http://store:8333
  ottla backup restore s3://bucket/demo --point 2027-01-02T10:00:00Z")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    store: Store,
    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Args)]
struct Choice {
    archive: String,
    /// Take the latest point at or before this UTC time [default: the latest]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_rfc3339_weak)]
    point: Option<SystemTime>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a restore point now, uploading only what the archive lacks
    Create { archive: String },
    /// List an archive's restore points
    List { archive: String },
    /// Read all of a restore point, and name each object that is damaged or missing
    Verify(Choice),
    /// Fill a new cluster from a restore point; keep clients away until it is done
    Restore {
        #[command(flatten)]
        choice: Choice,
        /// Go on with a restore of the same point that was interrupted
        #[arg(long)]
        resume: bool,
        /// Give no topic more replicas than this
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
        max_replication_factor: Option<i16>,
    },
}

impl Choice {
    async fn open(&self, store: &Store) -> Result<(Archive, PointName, Point)> {
        let archive = store.open(&self.archive)?;
        let name = archive.choose(self.point).await?;
        let point = archive.point(name).await?;
        Ok((archive, name, point))
    }
}

fn summary(name: PointName, point: &Point) -> Row {
    row![
        point: name.to_string(),
        topics: point.topics.len(),
        partitions: point.cuts().count(),
        groups: point.groups.len(),
    ]
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let Self {
            command,
            store,
            connect,
        } = self;
        // It says what it waits for, when the cluster or the store is away.
        logs::start(logs::Format::Text, "warn")?;
        let objects = |done, total| progress(done, total, "objects");
        let report = match command {
            Command::Create { archive } => {
                let mut backup = Backup::new(connect.cluster()?, store.open(&archive)?);
                let name = backup
                    .create(|done, total| progress(done, total, "partitions"))
                    .await?;
                Report::new(row![point: name.to_string(), uploadedBytes: backup.uploaded_bytes()])
            }
            Command::List { archive } => {
                let archive = store.open(&archive)?;
                let points = archive.points().await?.into_iter();
                let rows = points.map(|name| row![point: name.to_string()]);
                Report::new(row![clusterId: archive.owner().await?]).table("points", rows)
            }
            Command::Verify(choice) => {
                let (archive, name, point) = choice.open(&store).await?;
                let (bytes, faults) = verify(&archive, &point, objects).await?;
                let rows = faults.iter().map(|fault| row![damage: fault.to_string()]);
                let fields = [summary(name, &point), row![bytes: bytes]].concat();
                Report::new(fields)
                    .table("faults", rows)
                    .print(connect.output)?;
                ensure!(faults.is_empty(), "the restore point is damaged");
                return Ok(());
            }
            Command::Restore {
                choice,
                resume,
                max_replication_factor,
            } => {
                let (archive, name, point) = choice.open(&store).await?;
                let restore = Restore {
                    cluster: connect.cluster()?,
                    archive,
                    resume,
                    max_replication_factor,
                };
                restore.run(&point, objects).await?;
                Report::new(summary(name, &point))
            }
        };
        report.print(connect.output)
    }
}
