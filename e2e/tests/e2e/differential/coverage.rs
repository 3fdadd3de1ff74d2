//! Holding what Ottla advertises against what was compared, and against the manual.

use std::collections::BTreeSet;
use std::fs;

use ottla_e2e::programs;
use serde_json::Value;

use super::schema::Schemas;

/// The calls that come before a client has a name, and so that no ACL governs.
const BEFORE_LOGIN: [&str; 3] = ["ApiVersions", "SaslHandshake", "SaslAuthenticate"];

/// What is amiss, given Ottla's reply to ApiVersions, each API and version that was compared, and
/// each API that was compared under ACLs.
pub fn gaps(
    schemas: &Schemas,
    advertised: &Value,
    compared: &BTreeSet<(&str, i16)>,
    judged: &BTreeSet<&str>,
) -> Vec<String> {
    let mut gaps = Vec::new();
    let mut table = "| Key | API | Versions |\n|---|---|---|\n".to_owned();
    for api in advertised["ApiKeys"].as_array().unwrap() {
        let [key, min, max] =
            ["ApiKey", "MinVersion", "MaxVersion"].map(|it| api[it].as_i64().unwrap() as i16);
        let name = schemas.api_name(key).unwrap_or("an API that Kafka lacks");
        let missed: Vec<_> = (min..=max)
            .filter(|&v| !compared.contains(&(name, v)))
            .collect();
        if !missed.is_empty() {
            gaps.push(format!("nothing compared {name} (key {key}) at {missed:?}"));
        }
        if !judged.contains(name) && !BEFORE_LOGIN.contains(&name) {
            gaps.push(format!("nothing compared who may call {name}"));
        }
        let upper = if max > min {
            format!("–{max}")
        } else {
            String::new()
        };
        table += &format!("| {key} | {name} | {min}{upper} |\n");
    }
    let manual = fs::read_to_string(programs::sources().join("../docs/compatibility.md")).unwrap();
    if !manual.contains(&format!("{table}\n")) {
        gaps.push(format!(
            "docs/compatibility.md should have this table:\n{table}"
        ));
    }
    gaps
}
