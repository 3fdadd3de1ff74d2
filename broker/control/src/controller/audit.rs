//! Logs what each admin call changed, and for whom.

use ottla_metadata::{Image, Record};
use ottla_wire::TopicId;

/// How many of one call's changes get a line of their own.
const LINES: usize = 10;

pub(super) fn log(principal: &str, records: &[Record], image: &Image) {
    for record in records.iter().take(LINES) {
        tracing::info!(principal, change = describe(record, image), "admin change");
    }
    if records.len() > LINES {
        tracing::info!(principal, more = records.len() - LINES, "admin change");
    }
}

fn describe(record: &Record, image: &Image) -> String {
    let name = |id: &TopicId| image.topic(*id).map_or("", |topic| &topic.name);
    match record {
        Record::CreateTopic(topic) => {
            let (name, partitions) = (&topic.name, topic.partitions.len());
            format!("created topic {name} with {partitions} partitions")
        }
        Record::TopicSettings(id, settings) => format!("set topic {} to {settings:?}", name(id)),
        Record::Partition(id, state) => {
            let (topic, replicas) = (name(&id.topic), &state.replicas);
            format!("put {topic}-{} on {replicas:?}", id.index)
        }
        Record::PlannedMove(id, target) => {
            format!("planned {}-{} for {target:?}", name(&id.topic), id.index)
        }
        // A credential shows none of its keys.
        _ => format!("{record:?}"),
    }
}
