//! The file that `--config` names.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use ottla_settings::Values;
use ottla_wire::{ClusterId, NodeId};
use serde::{Deserialize, Deserializer};

use crate::{Address, ConfigError};

/// The size of the largest ConfigMap.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a YAML mapping with any of clusterId, seeds, settings and nodes")]
pub(crate) struct ConfigFile {
    pub cluster_id: Option<Text<ClusterId>>,
    pub seeds: BTreeMap<Text<Id>, Text<Address>>,
    pub settings: Values,
    pub nodes: BTreeMap<Text<Id>, NodeSection>,
}

/// What differs between the nodes that share a file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NodeSection {
    pub rack: Option<String>,
    pub advertise: BTreeMap<String, Text<Address>>,
}

/// A value that is read from the text of any scalar, quoted or not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Text<T>(pub T);

impl<'de, T: FromStr<Err: Error>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?
            .parse()
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

/// A node id as people write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub NodeId);

impl FromStr for Id {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let id = text.trim().parse().ok().filter(|id| *id >= 0);
        id.map(|id| Self(NodeId(id)))
            .ok_or_else(|| ConfigError::NodeId(text.to_owned()))
    }
}

impl ConfigFile {
    pub fn read(path: Option<&Path>) -> Result<Self, ConfigError> {
        path.map_or(Ok(Self::default()), |path| {
            let failed = |cause| ConfigError::File {
                path: path.to_owned(),
                cause,
            };
            Self::load(path).map_err(failed)
        })
    }

    fn load(path: &Path) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let mut text = String::new();
        if File::open(path)?
            .take(MAX_BYTES + 1)
            .read_to_string(&mut text)? as u64
            > MAX_BYTES
        {
            return Err("it is larger than 1 MiB".into());
        }
        let text = text.trim_start_matches('\u{feff}');
        // Only this form refuses a key that is given twice; the other would keep the last.
        let value = serde_yaml::from_str::<serde_yaml::Value>(text);
        if value.map_err(|error| explain(text, error))?.is_null() {
            return Ok(Self::default());
        }
        Ok(serde_yaml::from_str(text)?)
    }
}

/// The parser's own words for a tab name neither it nor the way out.
fn explain(text: &str, error: serde_yaml::Error) -> String {
    let number = error.location().map_or(0, |at| at.line());
    let line = text.lines().nth(number.saturating_sub(1));
    match line.is_some_and(|line| line.trim_start_matches(' ').starts_with('\t')) {
        true => format!("line {number} is indented with a tab, and YAML takes only spaces"),
        false => error.to_string(),
    }
}
