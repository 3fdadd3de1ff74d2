//! The manual's own commands and manifests, which the tests run as they are written.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ottla_e2e::process::{Process, command, run};
use ottla_e2e::programs;
use tempfile::TempDir;

pub fn in_repository(path: &str) -> PathBuf {
    programs::sources().join("..").join(path)
}

pub fn page(path: &str) -> Result<String> {
    fs::read_to_string(in_repository(path)).with_context(|| format!("cannot read {path}"))
}

/// The fenced blocks in `language`, each with the heading that it is under.
pub fn blocks(path: &str, language: &str) -> Result<Vec<(String, String)>> {
    let text = page(path)?;
    let parts: Vec<_> = text.split("\n```").collect();
    let (mut heading, mut found) = ("", Vec::new());
    for &[prose, fenced] in parts.as_chunks().0 {
        let last = prose.lines().rfind(|line| line.starts_with('#'));
        heading = last.map_or(heading, |line| line.trim_start_matches(['#', ' ']));
        let code = fenced.strip_prefix(&format!("{language}\n"));
        found.extend(code.map(|code| (heading.to_owned(), code.to_owned())));
    }
    Ok(found)
}

/// The first block in `language` under `heading`.
pub fn block(path: &str, heading: &str, language: &str) -> Result<String> {
    let mut blocks = blocks(path, language)?.into_iter();
    let found = blocks.find(|(under, _)| under == heading);
    let (_, code) = found.with_context(|| format!("{path} has no {language} under {heading:?}"))?;
    Ok(code)
}

/// Stands in for a release build, which `./test` has no time for.
const CARGO: &str = r#"cargo() {
    [[ "$1 $2 $3" == "run --release --" ]] && exec target/release/ottla "${@:4}"
}"#;

#[tokio::test]
async fn the_readmes_commands_start_a_cluster_and_read_a_record_back() -> Result<()> {
    let [(_, start), (_, try_it), (_, demo), (_, test)] = &blocks("README.md", "sh")?[..] else {
        panic!("the README has commands that no test runs");
    };
    // The test of the packages runs the one, and the other is what runs this.
    assert_eq!([demo, test], ["cargo demo", "./test"]);

    let clone = TempDir::new()?;
    let release = clone.path().join("target/release");
    fs::create_dir_all(&release)?;
    symlink(programs::ottla()?, release.join("ottla"))?;
    // The commands use the default port, so they get a network of their own.
    let script = format!("{CARGO}\nip link set lo up\n{start}");
    let mut first = command("unshare");
    first.args(["--net", "bash", "-ec", &script]);
    let mut dev = Process::spawn(first.current_dir(&clone), &clone.path().join("log"))?;
    dev.wait_for("Ottla is ready").await?;

    let mut second = command("nsenter");
    second.args(["--net", "--target", &dev.pid().to_string()]);
    second.args(["bash", "-eo", "pipefail", "-c", try_it]);
    let printed = run(second.current_dir(&clone)).await?;
    assert!(printed.starts_with("hello\nhealthy:"), "{printed}");
    assert!(clone.path().join("ottla-data").is_dir());
    Ok(())
}
