//! Reading and changing settings, which Kafka's protocol calls configs.

mod alter;
mod describe;
mod layers;
mod list;

pub(crate) use describe::of_new_topic;
pub(crate) use layers::Layers;

use ottla_metadata::{OFFSETS_TOPIC, Refusal, TRANSACTIONS_TOPIC};
use ottla_settings::{Scope, SettingError, Values};
use ottla_wire::{ErrorCode, NodeId};

use crate::reply::invalid_request;
use crate::topics::name::quoted;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

/// What a set of settings belongs to.
#[derive(Clone, Copy)]
enum Resource<'a> {
    Topic(&'a str),
    /// One broker, or the defaults of all.
    Broker(Option<NodeId>),
    Logger(NodeId),
    Group(&'a str),
}

impl<'a> Resource<'a> {
    fn parse(kind: i8, name: &'a str) -> Result<Self, Refusal> {
        let node = || match name.parse() {
            Ok(id @ 0..) => Ok(NodeId(id)),
            _ => Err(invalid_request(format!(
                "{} is not a broker's id",
                quoted(name)
            ))),
        };
        match kind {
            TOPIC => Ok(Self::Topic(name)),
            BROKER if name.is_empty() => Ok(Self::Broker(None)),
            BROKER => Ok(Self::Broker(Some(node()?))),
            BROKER_LOGGER => Ok(Self::Logger(node()?)),
            GROUP if name.is_empty() => Err(invalid_request("the group's id is empty")),
            GROUP => Ok(Self::Group(name)),
            CLIENT_METRICS => Err(invalid_request("Ottla collects no client telemetry")),
            _ => Err(invalid_request(format!("there is no resource type {kind}"))),
        }
    }
}

/// Kafka's code depends on the scope, whatever the fault.
fn refusal(scope: Scope, message: impl ToString) -> Refusal {
    let code = match scope {
        Scope::Broker => ErrorCode::InvalidRequest,
        Scope::Topic | Scope::Group => ErrorCode::InvalidConfig,
    };
    Refusal::new(code, message.to_string())
}

/// Checks a value, and puts its canonical spelling in `values`.
pub(crate) fn set(
    scope: Scope,
    values: &mut Values,
    name: &str,
    value: &str,
) -> Result<(), Refusal> {
    let parsed: Result<_, SettingError> = scope.find(name).and_then(|it| it.parse(value));
    values.insert(
        name.to_owned(),
        parsed.map_err(|error| refusal(scope, error))?,
    );
    Ok(())
}

/// Checks a topic's overrides as a whole.
pub(crate) fn check_topic(name: &str, overrides: &Values, broker: &Values) -> Result<(), Refusal> {
    let policy = overrides.get("cleanup.policy").map(String::as_str);
    if matches!(name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC) && policy != Some("compact") {
        let message = format!("{name} must keep cleanup.policy=compact, or it would lose state");
        return Err(refusal(Scope::Topic, message));
    }
    let together = Scope::Topic.check_together(overrides, broker);
    together.map_err(|error| refusal(Scope::Topic, error))
}
