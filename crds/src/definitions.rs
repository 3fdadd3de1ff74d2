//! The CustomResourceDefinitions, as the chart ships them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{KafkaCluster, KafkaUser, Topic};

/// Fields whose types are Kubernetes' own. Their inner descriptions would take a definition past
/// the 256 KiB that `kubectl apply` can store.
pub(crate) const BORROWED: [&str; 8] = [
    "affinity",
    "conditions",
    "env",
    "imagePullSecrets",
    "resources",
    "securityContext",
    "tolerations",
    "topologySpreadConstraints",
];

/// Each definition's plural name and YAML.
pub fn definitions() -> Result<Vec<(String, String)>, serde_yaml::Error> {
    [KafkaCluster::crd(), Topic::crd(), KafkaUser::crd()]
        .into_iter()
        .map(render)
        .collect()
}

fn render(crd: CustomResourceDefinition) -> Result<(String, String), serde_yaml::Error> {
    let mut document = json!(crd);
    // Removing a definition would remove every resource of its kind, and their brokers with them.
    document["metadata"]["annotations"] = json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    });
    let schema = &mut document["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    // Flux takes a resource without a status for a healthy one.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    tidy(schema, false);
    let header = "# Generated from the Rust types: UPDATE_CRDS=1 cargo test --package ottla-crds\n";
    Ok((
        crd.spec.names.plural,
        header.to_owned() + &serde_yaml::to_string(&document)?,
    ))
}

/// Joins the lines of descriptions, drops those of borrowed types, and drops the formats that
/// schemars has and Kubernetes warns of.
fn tidy(schema: &mut Value, borrowed: bool) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    let format = schema.get("format").and_then(Value::as_str);
    if matches!(format, Some("int16" | "uint16" | "uint32")) {
        schema.remove("format");
    }
    for (keyword, value) in schema {
        let children: Vec<_> = match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields
                .iter_mut()
                .map(|(name, field)| (name.as_str(), field))
                .collect(),
            ("items" | "additionalProperties", child) => vec![("", child)],
            _ => continue,
        };
        for (name, child) in children {
            if let (true, Some(child)) = (borrowed, child.as_object_mut()) {
                child.remove("description");
            }
            tidy(child, borrowed || BORROWED.contains(&name));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn the_chart_holds_the_definitions_that_the_types_generate() {
        let templates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/ottla/templates");
        for (plural, yaml) in definitions().unwrap() {
            let path = templates.join(format!("crd-{plural}.yaml"));
            if std::env::var_os("UPDATE_CRDS").is_some() {
                std::fs::write(&path, &yaml).unwrap();
            }
            let shipped = std::fs::read_to_string(&path).unwrap();
            assert!(
                shipped == yaml,
                "{path:?} is stale: run this test with UPDATE_CRDS=1"
            );
        }
    }

    #[test]
    fn each_definition_outlives_the_chart_and_fits_a_client_side_apply() {
        for (plural, yaml) in definitions().unwrap() {
            assert!(yaml.contains("helm.sh/resource-policy: keep"), "{plural}");
            assert!(
                yaml.len() < 128 << 10,
                "{plural} takes {} bytes",
                yaml.len()
            );
        }
    }
}
