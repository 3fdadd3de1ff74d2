//! Applications that read one topic and write another, exactly once whatever is killed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ottla_e2e::process::{Process, command, run, tail};
use ottla_e2e::programs::{SHORT_LIVED_JVM, java};
use ottla_e2e::{Cluster, Driver, Load};

const SOURCE: &str = "numbers";
const TARGET: &str = "results";

pub async fn avro(cluster: Cluster) -> Result<()> {
    cluster.create_topic(TARGET, 1, &[]).await?;
    let mut framed = java(&SHORT_LIVED_JVM, &["avro"], "Framed").await?;
    let matched = run(framed.args([&cluster.bootstrap(), TARGET])).await?;
    ensure!(matched.trim() == "1000", "only {matched} records came back");
    Ok(())
}

pub async fn streams(mut cluster: Cluster) -> Result<()> {
    let load = feed(&cluster).await?;
    let results = Results::follow(&cluster)?;
    let mut counts = java(&SHORT_LIVED_JVM, &["kafka", "java"], "Counts").await?;
    counts
        .args([&cluster.bootstrap(), SOURCE, TARGET])
        .arg(cluster.dir().join("state"));
    let log = cluster.dir().join("streams.log");
    for id in cluster.ids() {
        let mut app = Process::spawn(&mut counts, &log)?;
        results.outlast(&mut cluster, id, &mut app).await?;
        drop(app);
    }
    let mut app = Process::spawn(&mut counts, &log)?;
    let written = load.finish().await?.written();

    let mut reached = BTreeMap::<String, u64>::new();
    for line in results.at_least(written, &mut app).await? {
        let (digit, count) = line.split_once(' ').context("a result has a key")?;
        let before = reached
            .insert(digit.to_owned(), count.parse()?)
            .unwrap_or(0);
        ensure!(
            reached[digit] == before + 1,
            "the count of {digit} went from {before} to {count}"
        );
    }
    let exact = (0..10)
        .map(|digit| (digit.to_string(), (written + 9 - digit) / 10))
        .collect();
    ensure!(
        reached == exact,
        "the counts are {reached:?}, not {exact:?}"
    );
    cluster.check_running()
}

pub async fn flink(mut cluster: Cluster) -> Result<()> {
    let load = feed(&cluster).await?;
    let results = Results::follow(&cluster)?;
    let (bootstrap, dir) = (cluster.bootstrap(), cluster.dir().to_owned());
    let start = async |life: &str, resume: Option<PathBuf>| {
        let mut job = java(&SHORT_LIVED_JVM, &["flink"], "Copy").await?;
        job.args([&bootstrap, SOURCE, TARGET])
            .arg(dir.join(life))
            .args(resume);
        Process::spawn(&mut job, &dir.join("flink.log"))
    };
    let mut job = start("first", None).await?;
    results.outlast(&mut cluster, 1, &mut job).await?;
    drop(job);
    let mut job = start("second", Some(last_checkpoint(&dir.join("first"))?)).await?;
    results.outlast(&mut cluster, 2, &mut job).await?;
    let written = load.finish().await?.written();

    let copied = results.at_least(written, &mut job).await?;
    let mut copied = copied
        .iter()
        .map(|line| line.trim().parse())
        .collect::<Result<Vec<u64>, _>>()?;
    copied.sort_unstable();
    let wrong = copied
        .iter()
        .zip(0..)
        .find(|&(&number, wanted)| number != wanted);
    ensure!(wrong.is_none(), "a number is lost or doubled: {wrong:?}");
    ensure!(
        copied.len() as u64 == written,
        "{} were copied of {written}",
        copied.len()
    );
    cluster.check_running()
}

/// Flink keeps them as `JOB/chk-N`, and one is whole once it has a `_metadata` file.
fn last_checkpoint(dir: &Path) -> Result<PathBuf> {
    let job = fs::read_dir(dir)?
        .next()
        .context("the job made no folder")??
        .path();
    let whole = fs::read_dir(job)?.flatten().filter_map(|entry| {
        let number: u64 = entry
            .file_name()
            .to_str()?
            .strip_prefix("chk-")?
            .parse()
            .ok()?;
        entry
            .path()
            .join("_metadata")
            .exists()
            .then(|| (number, entry.path()))
    });
    Ok(whole.max().context("the job made no checkpoint")?.1)
}

async fn feed(cluster: &Cluster) -> Result<Load> {
    cluster.create_topic(SOURCE, 3, &[]).await?;
    cluster.create_topic(TARGET, 3, &[]).await?;
    Load::start(cluster, Driver::Librdkafka, SOURCE).await
}

/// A reader of the committed results, which stays through every fault.
struct Results {
    kcat: Process,
}

impl Results {
    fn follow(cluster: &Cluster) -> Result<Self> {
        let mut kcat = command("kcat");
        kcat.args([
            "-C",
            "-q",
            "-u",
            "-E",
            "-b",
            &cluster.bootstrap(),
            "-t",
            TARGET,
        ]);
        kcat.args(["-f", "result %k %s\n"]);
        Ok(Self {
            kcat: Process::spawn(&mut kcat, &cluster.dir().join("results.log"))?,
        })
    }

    /// Each result as `KEY VALUE`, once there are `count` or more.
    async fn at_least(&self, count: u64, app: &mut Process) -> Result<Vec<String>> {
        let read = || {
            let output = self.kcat.output()?;
            let lines = output.split_inclusive('\n');
            let results = lines.filter_map(|line| line.strip_prefix("result ")?.strip_suffix('\n'));
            anyhow::Ok(results.map(str::to_owned).collect::<Vec<_>>())
        };
        let enough = |log: &str| {
            let seen = read()?.len() as u64;
            ensure!(seen >= count, "{seen} of {count} are\n{}", tail(log));
            Ok(())
        };
        app.watch("results to be committed", enough).await?;
        read()
    }

    /// Kills a broker and starts it again. The application commits before, and while it is down.
    async fn outlast(&self, cluster: &mut Cluster, id: i32, app: &mut Process) -> Result<()> {
        self.progress(app).await?;
        cluster.node_mut(id).kill()?;
        self.progress(app).await?;
        cluster.restart(id).await?;
        cluster.wait_in_sync().await
    }

    async fn progress(&self, app: &mut Process) -> Result<()> {
        let so_far = self.at_least(0, app).await?.len() as u64;
        self.at_least(so_far + 3000, app).await.map(drop)
    }
}
