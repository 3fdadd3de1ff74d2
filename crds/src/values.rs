//! Settings and sizes, in all the forms that people and their tools write them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Settings under Kafka's names.
pub type Config = BTreeMap<String, ConfigValue>;

/// A setting's value: a string, a number, a boolean, or a list of those.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigValue(pub Value);

impl ConfigValue {
    /// The value as it would stand in a properties file, or `None` if it has no such form.
    pub fn text(&self) -> Option<String> {
        match &self.0 {
            Value::Array(items) => {
                let items: Option<Vec<_>> = items.iter().map(scalar_text).collect();
                Some(items?.join(","))
            }
            value => scalar_text(value),
        }
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

impl JsonSchema for ConfigValue {
    fn schema_name() -> Cow<'static, str> {
        "ConfigValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

/// The size of a volume, as a Kubernetes quantity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size(pub Quantity);

impl Size {
    pub fn new(text: &str) -> Self {
        Self(Quantity(text.to_owned()))
    }

    /// The size in bytes, rounded up as Kubernetes rounds it, or `None` if it is no quantity.
    pub fn bytes(&self) -> Option<u64> {
        let text = self.0.0.as_str();
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let power = |prefixes: &str, prefix: &str| prefixes.find(prefix).map(|at| at as i32 + 1);
        let unit = match &text[number.len()..] {
            "" => 1.0,
            "m" => 1e-3,
            unit if unit.len() == 1 => 1000f64.powi(power("kMGTPE", unit)?),
            unit if unit.len() == 2 => 1024f64.powi(power("KMGTPE", unit.strip_suffix('i')?)?),
            _ => return None,
        };
        Some((number.parse::<f64>().ok()? * unit).ceil() as u64)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.0)
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "isQuantity(string(self)) && \
                         !quantity(string(self)).isLessThan(quantity('256Mi'))",
                "message": "must be a quantity of at least 256Mi, such as 10Gi",
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_may_be_a_string_a_number_a_boolean_or_a_list() {
        let text = |value| ConfigValue(value).text();
        assert_eq!(text(json!("604800000")).unwrap(), "604800000");
        assert_eq!(text(json!(i64::MAX)).unwrap(), "9223372036854775807");
        assert_eq!(text(json!(-1)).unwrap(), "-1");
        assert_eq!(text(json!(0.05)).unwrap(), "0.05");
        assert_eq!(text(json!(true)).unwrap(), "true");
        assert_eq!(
            text(json!(["compact", "delete"])).unwrap(),
            "compact,delete"
        );
        assert_eq!(text(json!({"ms": 1})), None);
        assert_eq!(text(json!([["compact"]])), None);
    }

    #[test]
    fn sizes_compare_by_bytes_whatever_their_unit() {
        let bytes = |text| Size::new(text).bytes();
        assert_eq!(bytes("1.5Gi"), bytes("1536Mi"));
        assert_eq!(bytes("10G"), Some(10_000_000_000));
        assert_eq!(bytes("1e9"), Some(1_000_000_000));
        assert_eq!(bytes("1.1Gi"), bytes("1181116006400m"));
        assert_eq!(bytes("10GB"), None);
        assert_eq!(bytes(""), None);
    }
}
