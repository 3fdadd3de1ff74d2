//! What a topic may be called.

use ottla_metadata::{Image, Refusal, Topic};
use ottla_wire::ErrorCode;

const MAX_LEN: usize = 249;
const LOOKALIKES: [char; 2] = ['.', '_'];

/// The name under which DescribeQuorum reports the metadata log. No topic may have it.
pub const METADATA_LOG: &str = "__cluster_metadata";

/// Refuses a name that Kafka would.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let fault = if matches!(name, "" | "." | "..") {
        "is reserved".to_owned()
    } else if !name.chars().all(is_legal) {
        "may hold only ASCII letters, digits, '.', '_' and '-'".to_owned()
    } else if name.len() > MAX_LEN {
        format!("is longer than {MAX_LEN} characters")
    } else {
        return Ok(());
    };
    let message = format!("the topic name {} {fault}", quoted(name));
    Err(Refusal::new(ErrorCode::InvalidTopicException, message))
}

/// Why a topic of this name is not in the image.
pub fn absence(name: &str) -> ErrorCode {
    check_topic_name(name).map_or_else(|bad| bad.code, |()| ErrorCode::UnknownTopicOrPartition)
}

/// A client's text, cut to the length of a name and escaped, for a message.
pub fn quoted(name: &str) -> String {
    format!("{:?}", name.chars().take(MAX_LEN).collect::<String>())
}

/// The spelling that a name shares with all that it collides with.
pub fn unified(name: &str) -> String {
    name.replace('.', "_")
}

/// A topic whose name differs from `name` at most in `.` against `_`. Kafka's metrics confuse the
/// two, so its tools count on there being none.
///
/// It follows only spellings that some topic starts with, so it never scans all topics.
pub fn lookalike<'a>(image: &'a Image, name: &str) -> Option<&'a Topic> {
    let mut parts = name.split(LOOKALIKES);
    let mut spellings = vec![parts.next()?.to_owned()];
    for part in parts {
        spellings = (spellings.iter())
            .flat_map(|start| LOOKALIKES.map(|joint| format!("{start}{joint}{part}")))
            .filter(|start| image.topics_with_prefix(start).next().is_some())
            .collect();
    }
    spellings.iter().find_map(|whole| image.topic_named(whole))
}
