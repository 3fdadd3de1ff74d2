//! Tellers that move money between accounts in transactions, and the audit of their books.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use ottla_e2e::process::{Process, command, run, run_with, tail};
use ottla_e2e::{Site, eventually, programs};
use tempfile::TempDir;
use tokio::process::Command;

const TELLERS: [&str; 3] = ["ada", "bo", "cy"];
const SCRIPT_LIMIT: Duration = Duration::from_secs(600);

/// A cluster as programs beside it reach it.
pub struct Shell {
    pub site: Site,
    pub bootstrap: String,
}

impl Shell {
    /// In `script`, `ottla` and `kcat` know the cluster's address.
    pub fn command(&self, script: &str) -> Result<Command> {
        let prelude = r#"ottla() { "$0" "$@" --bootstrap "$B"; }
            kcat() { command kcat -b "$B" "$@"; }"#;
        let mut shell = command("sh");
        shell.args(["-ec", &format!("{prelude}\n{script}")]);
        shell.arg(programs::ottla()?).env("B", &self.bootstrap);
        Ok(self.site.place(shell))
    }

    pub async fn run(&self, script: &str) -> Result<String> {
        run_with(&mut self.command(script)?, b"", SCRIPT_LIMIT).await
    }

    /// Every record of a topic with its offset and time, aborted ones too, by partition.
    pub async fn records(&self, topic: &str) -> Result<Records> {
        let all = "-X isolation.level=read_uncommitted -X fetch.wait.max.ms=20";
        let script = format!(r"kcat -C -e -q -t {topic} {all} -f '%p %o %T %s\n'");
        let mut records = BTreeMap::<_, Vec<_>>::new();
        for line in self.run(&script).await?.lines() {
            let (partition, record) = line.split_once(' ').context("no partition")?;
            records
                .entry(partition.parse()?)
                .or_default()
                .push(record.to_owned());
        }
        Ok(Records(records))
    }
}

#[derive(PartialEq)]
pub struct Records(BTreeMap<i32, Vec<String>>);

impl Records {
    pub fn starts_with(&self, earlier: &Self) -> bool {
        let leads = |(partition, records): (_, &Vec<_>)| {
            self.0
                .get(partition)
                .is_some_and(|all| all.starts_with(records))
        };
        !earlier.0.is_empty() && earlier.0.iter().all(leads)
    }
}

/// The tellers at work. Dropping it kills them, in the midst of their transactions.
pub struct Bank {
    tellers: Vec<Process>,
    _logs: TempDir,
}

async fn teller(shell: &Shell, name: &str) -> Result<Command> {
    let mut python = command(programs::setup("python").await?.join("bin/python"));
    python.arg(programs::sources().join("clients/python/teller.py"));
    python.args([&shell.bootstrap, name]);
    Ok(shell.site.place(python))
}

fn served(output: &str) -> impl Iterator<Item = i64> {
    output
        .lines()
        .filter_map(|line| line.strip_prefix("served ")?.parse().ok())
}

impl Bank {
    pub async fn open(shell: &Shell) -> Result<Self> {
        let topics = "ottla topic create accounts -p 6; ottla topic create requests -p 1";
        shell
            .run(&format!("{topics}; seq 50000 | kcat -P -t requests"))
            .await?;
        let (logs, mut tellers) = (TempDir::new()?, Vec::new());
        for name in TELLERS {
            let log = logs.path().join(name);
            tellers.push(Process::spawn(&mut teller(shell, name).await?, &log)?);
        }
        let mut bank = Self {
            tellers,
            _logs: logs,
        };
        bank.advance().await?;
        Ok(bank)
    }

    /// Waits until every teller has made some more transfers.
    pub async fn advance(&mut self) -> Result<()> {
        let advance = async |teller: &mut Process| {
            let goal = served(&teller.output()?).count() + 5;
            let reached = |output: &str| {
                ensure!(served(output).count() >= goal, "{}", tail(output));
                Ok(())
            };
            teller.watch("more transfers", reached).await
        };
        try_join_all(self.tellers.iter_mut().map(advance))
            .await
            .map(drop)
    }

    /// Checks a restored cluster: the balances add up, each teller resumes with the first request
    /// that the books lack, and they still add up after that.
    pub async fn audit(shell: &Shell) -> Result<()> {
        let before = books(shell).await?;
        let resume = async |name| run(teller(shell, name).await?.arg("2")).await;
        let outputs = try_join_all(TELLERS.map(resume)).await?;
        for ((name, next), output) in TELLERS.iter().zip(before).zip(outputs) {
            let has_resumed = served(&output).eq([next, next + 1]);
            ensure!(has_resumed, "{name} had served {next}, and then: {output}");
        }
        eventually("the books to have the new transfers", async || {
            ensure!(books(shell).await? == before.map(|count| count + 2));
            Ok(())
        })
        .await
    }
}

/// How many requests each teller has served. Fails unless each is there once, with both its sides.
async fn books(shell: &Shell) -> Result<[i64; TELLERS.len()]> {
    let lines = shell
        .run("kcat -C -e -q -t accounts -X fetch.wait.max.ms=20")
        .await?;
    let mut books = BTreeMap::<&str, BTreeMap<i64, Vec<i64>>>::new();
    for line in lines.lines() {
        let [name, request, amount] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("{line:?} is no transfer");
        };
        let book = books.entry(name).or_default();
        book.entry(request.parse()?)
            .or_default()
            .push(amount.parse()?);
    }
    for (name, book) in &books {
        for (place, (request, sides)) in (0..).zip(book) {
            let is_whole = *request == place && sides.len() == 2 && sides[0] == -sides[1];
            ensure!(
                is_whole,
                "transfer {place} of {name} is request {request}, with {sides:?}"
            );
        }
    }
    ensure!(books.len() == TELLERS.len(), "the books lack a teller");
    Ok(TELLERS.map(|name| books[name].len() as i64))
}
