//! `cargo demo`: Ottla on Kubernetes, from nothing to records read back.

use std::env;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use ottla_e2e::kube::{Access, Kube, LAB_IMAGE, Lab};
use ottla_e2e::programs::{self, Profile};

const RECORDS: u32 = 1000;

/// Starts a private Kubernetes, installs Ottla on it, and writes and reads some records.
#[derive(Parser)]
#[command(name = "cargo demo", bin_name = "cargo demo")]
struct Flags {
    /// Use the cluster in this file, and its namespace `default`. Needs kubectl and helm.
    #[arg(long, value_name = "FILE", requires = "image")]
    kubeconfig: Option<PathBuf>,
    /// With --kubeconfig: where that cluster can pull Ottla's image from.
    #[arg(long, value_name = "REPOSITORY:TAG", requires = "kubeconfig")]
    image: Option<String>,
    /// A folder that already holds ottla and ottla-operator, so that nothing is compiled.
    #[arg(long, value_name = "DIR", conflicts_with = "kubeconfig")]
    programs: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let (access, prefix) = match flags.kubeconfig {
        Some(path) => {
            let prefix = format!("KUBECONFIG={}", path.display());
            (Access::Kubeconfig(path), prefix)
        }
        None => (
            Access::Lab(start_lab(flags.programs).await?),
            "e2e/lab/lab run".to_owned(),
        ),
    };
    let kube = Kube {
        access,
        namespace: "default".to_owned(),
    };

    println!("== Installing the chart");
    kube.install_chart(flags.image.as_deref().unwrap_or(LAB_IMAGE))
        .await?;

    println!("== Applying examples/");
    let applied = Instant::now();
    print!("{}", kube.apply_examples().await?);
    kube.wait_ready("kafkacluster/demo topic/orders kafkauser/shop")
        .await?;
    println!(
        "Ready after {:.1?}\n{}",
        applied.elapsed(),
        kube.kubectl("get ottla,pods").await?
    );

    println!("== Writing {RECORDS} records with acks=all, and reading them as the user shop");
    exchange_records(&kube).await?;

    println!(
        "== To carry on\n\
         {prefix} kubectl scale kafkacluster demo --replicas 5\n\
         {prefix} kubectl get kafkacluster demo --watch -o wide\n\
         {prefix} kubectl exec demo-broker-0 -- ottla status\n\
         {prefix} kubectl describe secret shop"
    );
    if let Access::Lab(_) = kube.access {
        println!("e2e/lab/lab down    # removes it all");
    }
    Ok(())
}

async fn start_lab(programs: Option<PathBuf>) -> Result<Lab> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the private Kubernetes needs root"
    );
    let programs = programs.map_or_else(build, Ok)?;
    let lab = Lab(env::var_os("LAB").map_or("/var/tmp/ottla-lab".into(), PathBuf::from));
    println!("== Starting a private Kubernetes, and installing it if this is the first time");
    print!("{}", lab.control(&["up"]).await?);
    println!("== Building the image");
    lab.load_image(&programs).await?;
    Ok(lab)
}

fn build() -> Result<PathBuf> {
    println!("== Building the programs");
    programs::build(Profile::Release, &["ottla", "ottla-operator"])
}

async fn exchange_records(kube: &Kube) -> Result<()> {
    let ottla = "exec -i demo-broker-0 -- ottla";
    let written: Vec<_> = (0..RECORDS)
        .map(|number| format!("order {number}"))
        .collect();
    kube.kubectl_with(&format!("{ottla} produce orders"), &written.join("\n"))
        .await?;
    let login = kube.secret("shop", "client.properties").await?;
    let consume = format!("{ottla} consume orders --command-config /dev/stdin");
    let read = kube.kubectl_with(&consume, &login).await?;
    let read: Vec<_> = read.lines().collect();
    let missing = written
        .iter()
        .filter(|record| !read.contains(&record.as_str()))
        .count();
    ensure!(missing == 0, "{missing} records were not read back");
    println!("All {RECORDS} came back.");
    Ok(())
}
