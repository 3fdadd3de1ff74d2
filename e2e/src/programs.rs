//! Finds the programs under test, and the foreign ones that `e2e/setup` provides.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::process::{command, run_with};

const SETUP_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Flags for a JVM that lives for seconds: they halve the CPU that it takes to start.
pub const SHORT_LIVED_JVM: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"];

/// The `e2e` folder of the repository.
pub fn sources() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The program that `OTTLA_BIN` names, or else the `ottla` of the profile that this was built in.
pub fn ottla() -> Result<PathBuf> {
    if let Some(path) = env::var_os("OTTLA_BIN") {
        return Ok(path.into());
    }
    let this = env::current_exe()?;
    let profile = this
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"));
    let path = profile
        .context("this program is in no folder")?
        .join("ottla");
    ensure!(
        path.is_file(),
        "{} is missing: run `cargo build` first",
        path.display()
    );
    Ok(path)
}

#[derive(Clone, Copy, Debug)]
pub enum Profile {
    Debug,
    Release,
}

/// The program that `OTTLA_BIN` names, or else an `ottla` that is built now. It is for the
/// binaries of this package, whose own build does not include it.
pub fn build_ottla(profile: Profile) -> Result<PathBuf> {
    if env::var_os("OTTLA_BIN").is_some() {
        return ottla();
    }
    Ok(build(profile, &["ottla"])?.join("ottla"))
}

/// Builds `packages`, and gives the folder that their programs are in.
pub fn build(profile: Profile, packages: &[&str]) -> Result<PathBuf> {
    let (name, folder) = match profile {
        Profile::Debug => ("dev", "debug"),
        Profile::Release => ("release", "release"),
    };
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--profile", name]);
    cargo.args(packages.iter().flat_map(|it| ["--package", it]));
    // `cargo run` describes this package in the environment. Build scripts watch those variables,
    // so a build that inherited them would redo the last one, and be redone by the next.
    for (variable, _) in env::vars_os() {
        let is_set_by_cargo = |prefix| variable.to_string_lossy().starts_with(prefix);
        if ["CARGO_MANIFEST_", "CARGO_PKG_"]
            .into_iter()
            .any(is_set_by_cargo)
        {
            cargo.env_remove(variable);
        }
    }
    let status = cargo.current_dir(sources()).status()?;
    ensure!(status.success(), "{} did not build", packages.join(" and "));
    let this = env::current_exe()?;
    let target = this
        .ancestors()
        .nth(2)
        .context("this program is not in a target folder")?;
    Ok(target.join(folder))
}

/// The folder of a part that `e2e/setup` knows, which is fetched or built on first use.
pub async fn setup(part: &str) -> Result<PathBuf> {
    let folder = run_with(command(sources().join("setup")).arg(part), b"", SETUP_LIMIT).await?;
    Ok(folder.trim_end().into())
}

/// `java` with `flags`, the jars and classes of `parts`, and the main class `class`.
pub async fn java(flags: &[&str], parts: &[&str], class: &str) -> Result<Command> {
    let mut class_path = Vec::new();
    for part in parts {
        let folder = setup(part).await?;
        class_path.extend([folder.join("classes"), folder.join("libs/*")]);
    }
    let mut java = command("java");
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java.arg("-Dorg.slf4j.simpleLogger.showDateTime=true");
    java.args(flags)
        .arg("-cp")
        .arg(env::join_paths(class_path)?)
        .arg(class);
    Ok(java)
}

/// One of Kafka's command-line tools, by its class below `org.apache.kafka.tools`.
pub async fn kafka_tool(class: &str) -> Result<Command> {
    java(
        &SHORT_LIVED_JVM,
        &["kafka"],
        &format!("org.apache.kafka.tools.{class}"),
    )
    .await
}
