//! librdkafka's tests of ACLs, SASL and TLS. Each must pass, whatever it does on Kafka.
//!
//! They were written for brokers on which a resource is open until an ACL speaks of it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use ottla_e2e::process::{command, run};
use ottla_e2e::{Cluster, Plan};
use ottla_tls::{Connector, Identity};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{Run, Suite};

/// A file of tests, and the text by which to pick some of them. The rest of such a file is about
/// share groups or OAuth, or runs with the others.
type Pick = (&'static str, &'static str);

/// These want ACLs, and skip themselves unless their client speaks plain text.
pub const IN_PLAIN_TEXT: [Pick; 3] = [("0109", ""), ("0115", ""), ("0119", "")];

const LOGGING_IN: [Pick; 6] = [
    ("0097", ""),
    ("0135", "do_test:"),
    ("0142", "do_test_consumer"),
    ("0142", "do_test_producer"),
    ("0142", "do_test_txn_producer"),
    ("0142", "do_test_reauth_failure"),
];

/// These count ACLs or take rights away from their own user, so each runs alone.
const ADMINISTERING: [Pick; 5] = [
    ("0081", "Acls"),
    ("0081", "UserScramCredentials"),
    ("0081", "DescribeTopics"),
    ("0081", "DescribeCluster"),
    ("0081", "with_authorized_ops"),
];

const USER: &str = "tests";
const PASSWORD: &str = "only-on-loopback";

/// Where the tests connect, and as what.
struct Venue {
    brokers: String,
    /// The folder of `test.conf`, and of the logs.
    logs: PathBuf,
    variables: Vec<(&'static str, PathBuf)>,
}

impl Suite<'_> {
    /// Returns how many picks passed.
    pub(super) async fn run_security(&self, plan: Plan) -> Result<usize> {
        let plan = (plan.secure(true).set("num.partitions", 4))
            .set("allow.everyone.if.no.acl.found", true);
        let mut runs = self.run_through_tunnels(plan.clone()).await?;
        runs.extend(self.run_with_scram(plan).await?);
        let failed: Vec<_> = runs.iter().filter(|run| !run.succeeded).collect();
        for run in &failed {
            println!("{} FAILS: {}", run.number, run.log.display());
        }
        ensure!(failed.is_empty(), "{} security tests fail", failed.len());
        Ok(runs.len())
    }

    /// ACLs bind only clients that have logged in, so a tunnel to each broker shows a certificate.
    async fn run_through_tunnels(&self, plan: Plan) -> Result<Vec<Run>> {
        let picks = self.asked(&IN_PLAIN_TEXT);
        if picks.is_empty() {
            return Ok(Vec::new());
        }
        let mut cluster = plan.prepare()?;
        let (dir, targets) = (cluster.certificates(), cluster.secure_bootstrap());
        let read = |name| fs::read(dir.join(name));
        let identity = Identity::from_pem(read("tls.crt")?, read("tls.key")?)?;
        let tls = Connector::client(Some(&identity), read("ca.crt")?)?;
        let (mut tunnels, mut mouths) = (JoinSet::new(), Vec::new());
        for (id, target) in cluster.ids().zip(targets.split(',')) {
            let mouth = TcpListener::bind("127.0.0.1:0").await?;
            let address = mouth.local_addr()?.to_string();
            let flags = [
                ("--authentication", "secure=tls"),
                ("--client-ca", &format!("secure={}/ca.crt", dir.display())),
                ("--advertise", &format!("secure={address}")),
            ];
            cluster.spawn_with(id, &flags)?;
            tunnels.spawn(tunnel(mouth, tls.clone(), target.to_owned()));
            mouths.push(address);
        }
        cluster.wait_ready().await?;
        let venue = self.venue("acls", mouths.join(","), &[])?;
        let runs = try_join_all(picks.iter().map(|it| self.run_pick(&venue, it))).await?;
        cluster.check_running().and(Ok(runs))
    }

    async fn run_with_scram(&self, plan: Plan) -> Result<Vec<Run>> {
        let (together, alone) = (self.asked(&LOGGING_IN), self.asked(&ADMINISTERING));
        if together.is_empty() && alone.is_empty() {
            return Ok(Vec::new());
        }
        let mut cluster = plan
            .set("connections.max.reauth.ms", 10_000)
            .start()
            .await?;
        cluster.client().set_password(USER, PASSWORD).await?;
        let mut venue = self.venue("scram", cluster.secure_bootstrap(), &login(&cluster))?;
        venue.variables = in_every_format(&cluster.certificates()).await?;
        let mut runs = try_join_all(together.iter().map(|it| self.run_pick(&venue, it))).await?;
        for pick in &alone {
            runs.push(self.run_pick(&venue, pick).await?);
        }
        cluster.check_running().and(Ok(runs))
    }

    fn asked(&self, picks: &[Pick]) -> Vec<Pick> {
        let is_asked = |(number, _): &Pick| self.args.asks_for(number);
        picks.iter().copied().filter(is_asked).collect()
    }

    fn venue(&self, name: &str, brokers: String, settings: &[String]) -> Result<Venue> {
        Ok(Venue {
            logs: self.configure(name, &brokers, settings)?,
            brokers,
            variables: Vec::new(),
        })
    }

    async fn run_pick(&self, venue: &Venue, &(number, part): &Pick) -> Result<Run> {
        let mut runner = self.runner("default", number, &venue.brokers, &venue.logs);
        runner.envs(venue.variables.iter().cloned());
        runner.env("SSL_password", PASSWORD);
        if !part.is_empty() {
            runner.env("SUBTESTS", part);
        }
        let log = venue.logs.join(format!("{number}{part}"));
        let mut run = Run::of(&mut runner, number, log).await?;
        // A runner also succeeds if its test skips itself, or if it picks nothing.
        let output = fs::read_to_string(&run.log)?;
        let is_pass = |line: &str| line.contains(part) && line.contains(": PASS (");
        run.succeeded &= !run.passed.is_empty() && (part.is_empty() || output.lines().any(is_pass));
        Ok(run)
    }
}

async fn tunnel(mouth: TcpListener, tls: Connector, target: String) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (mut near, _) = mouth.accept().await?;
        let (tls, target) = (tls.clone(), target.clone());
        connections.spawn(async move {
            let mut far = tls
                .connect(&target, TcpStream::connect(&target).await?)
                .await?;
            copy_bidirectional(&mut near, &mut far).await
        });
    }
}

fn login(cluster: &Cluster) -> Vec<String> {
    let dir = cluster.certificates();
    let dir = dir.display();
    vec![
        "security.protocol=sasl_ssl".to_owned(),
        "sasl.mechanisms=SCRAM-SHA-512".to_owned(),
        format!("sasl.username={USER}"),
        format!("sasl.password={PASSWORD}"),
        format!("ssl.ca.location={dir}/ca.crt"),
        format!("ssl.certificate.location={dir}/tls.crt"),
        format!("ssl.key.location={dir}/tls.key"),
        format!("ssl.key.password={PASSWORD}"),
    ]
}

/// The test of TLS loads the same certificates from each kind of file that the client takes.
async fn in_every_format(dir: &Path) -> Result<Vec<(&'static str, PathBuf)>> {
    let store = format!(
        "pkcs12 -export -in tls.crt -inkey tls.key -certfile ca.crt -passout pass:{PASSWORD}"
    );
    let mut variables = vec![
        ("SSL_pub_pem", dir.join("tls.crt")),
        ("SSL_priv_pem", dir.join("tls.key")),
        ("SSL_all_cas_pem", dir.join("ca.crt")),
    ];
    for (name, conversion) in [
        ("SSL_pkcs", &*store),
        ("SSL_pub_der", "x509 -in tls.crt -outform DER"),
        ("SSL_priv_der", "pkey -in tls.key -outform DER"),
        ("SSL_ca_der", "x509 -in ca.crt -outform DER"),
    ] {
        let mut openssl = command("openssl");
        run(openssl
            .args(conversion.split(' '))
            .args(["-out", name])
            .current_dir(dir))
        .await?;
        variables.push((name, dir.join(name)));
    }
    Ok(variables)
}
