//! Holding what Ottla advertises against what was compared, and against the manual.

use std::collections::BTreeSet;
use std::fs;

use ottla_e2e::programs;
use serde_json::Value;

use super::schema::Schemas;

/// What is amiss, given Ottla's reply to ApiVersions and each API and version that was compared.
pub fn gaps(
    schemas: &Schemas,
    advertised: &Value,
    compared: &BTreeSet<(&str, i16)>,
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
