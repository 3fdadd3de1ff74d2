//! One scenario's conversation with one broker, and its transcript.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use serde_json::{Value, json};

use super::line::{Broker, Line, PATIENCE, Party};
use super::schema::Schemas;

/// What stands for the reply when the broker closes the connection instead.
pub const CLOSED: &str = "connection closed";
/// Every name that a scenario makes starts with this.
pub const NAME_PREFIX: &str = "diff-";

const CLIENT_ID: &str = "differential";

/// One compared request and its reply.
pub struct Exchange {
    pub step: String,
    pub api: &'static str,
    pub version: i16,
    pub request: Value,
    pub reply: Value,
    /// Paths in the reply that are not compared.
    pub ignored: Vec<&'static str>,
    /// Paths in the reply that must differ, with Kafka's value and Ottla's.
    pub deliberate: Vec<(&'static str, Value, Value)>,
}

/// A request whose reply has not been read.
#[must_use]
pub struct Pending {
    connection: usize,
    correlation_id: i32,
    api: &'static str,
    version: i16,
    request: Value,
}

/// A topic that a scenario made.
#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Value,
}

impl Topic {
    /// The same name and id on both brokers, and a topic on neither.
    pub fn missing(session: &Session) -> Self {
        Self {
            name: session.name("missing"),
            id: json!("0123456789abcdef0123456789abcdef"),
        }
    }
}

/// A scenario runs once against each broker, and can't tell which one it has.
///
/// It takes ids from the replies that it gets, so they need not match. It must make the same
/// compared calls on both, so wait with [`Self::until`], never with a loop around [`Self::call`].
pub struct Session<'a> {
    schemas: &'a Schemas,
    pub broker: &'a Broker,
    party: Party,
    tally: usize,
    pub prefix: String,
    connections: Vec<Option<Line>>,
    current: usize,
    correlation_id: i32,
    step: String,
    /// The same for both brokers, for record timestamps.
    pub started_ms: i64,
    pub transcript: Vec<Exchange>,
    /// The APIs that it has called as a user, whom ACLs bind.
    pub judged: BTreeSet<&'static str>,
}

impl<'a> Session<'a> {
    pub fn new(schemas: &'a Schemas, broker: &'a Broker, scenario: &str, started_ms: i64) -> Self {
        Self {
            schemas,
            broker,
            party: Party::Admin,
            tally: 0,
            prefix: format!(
                "{NAME_PREFIX}{started_ms:x}-{}--",
                scenario.replace(['_', ':'], "-")
            ),
            connections: vec![None],
            current: 0,
            correlation_id: 0,
            step: String::new(),
            started_ms,
            transcript: Vec::new(),
            judged: BTreeSet::new(),
        }
    }

    /// A name that is this scenario's alone. Listings are compared without other scenarios' names.
    pub fn name(&self, suffix: impl std::fmt::Display) -> String {
        format!("{}{suffix}", self.prefix)
    }

    /// Every version of `api` that Kafka serves.
    pub fn versions(&self, api: &str) -> RangeInclusive<i16> {
        self.schemas.request(api).versions()
    }

    pub fn newest(&self, api: &str) -> i16 {
        *self.versions(api).end()
    }

    /// Labels the calls that follow, for the report.
    pub fn step(&mut self, label: impl Into<String>) {
        self.step = label.into();
    }

    /// Sends what follows on connection number `connection`, which opens on first use.
    pub fn on(&mut self, connection: usize) -> &mut Self {
        let count = self.connections.len().max(connection + 1);
        self.connections.resize_with(count, || None);
        self.current = connection;
        self
    }

    /// Closes every connection. What follows comes from `party`.
    pub fn be(&mut self, party: Party) {
        self.connections.fill_with(|| None);
        self.party = party;
    }

    /// A number that is one more each time.
    pub fn tally(&mut self) -> usize {
        self.tally += 1;
        self.tally
    }

    /// A call whose reply is compared.
    pub fn call(&mut self, api: &'static str, version: i16, request: Value) -> Value {
        let pending = self.send(api, version, request);
        self.receive(pending)
    }

    /// A call whose reply is not compared.
    pub fn quiet(&mut self, api: &'static str, version: i16, request: Value) -> Value {
        let pending = self.send(api, version, request);
        self.read(&pending)
    }

    /// Repeats a call until its reply is `settled`, and compares that reply alone.
    pub fn until(
        &mut self,
        api: &'static str,
        version: i16,
        request: Value,
        settled: impl Fn(&Value) -> bool,
    ) -> Value {
        let deadline = Instant::now() + PATIENCE / 2;
        loop {
            let reply = self.call(api, version, request.clone());
            if settled(&reply) {
                return reply;
            }
            assert!(
                Instant::now() < deadline,
                "{api} v{version} {request} stays at {reply}"
            );
            self.forget();
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Leaves paths of the last reply out of the comparison. `*` matches any text.
    pub fn ignore(&mut self, paths: &[&'static str]) {
        self.last().ignored.extend(paths);
    }

    /// Pins a deliberate difference in the last reply. docs/compatibility.md must list it.
    pub fn deliberately(&mut self, path: &'static str, kafka: Value, ottla: Value) {
        self.last().deliberate.push((path, kafka, ottla));
    }

    /// The last reply as it will be compared, to take out what a path can't name.
    pub fn last_reply(&mut self) -> &mut Value {
        &mut self.last().reply
    }

    fn last(&mut self) -> &mut Exchange {
        self.transcript.last_mut().expect("a call came first")
    }

    /// Starts a call that blocks, such as a join or a long poll.
    pub fn send(&mut self, api: &'static str, version: i16, request: Value) -> Pending {
        let mut body = Vec::new();
        self.schemas
            .request(api)
            .encode(version, &request, &mut body);
        self.send_bytes(api, version, &body, request)
    }

    /// Starts a call whose `body` need not fit the schema.
    pub fn send_bytes(
        &mut self,
        api: &'static str,
        version: i16,
        body: &[u8],
        request: Value,
    ) -> Pending {
        let schema = self.schemas.request(api);
        self.correlation_id += 1;
        let mut header = Vec::new();
        header.put_i16(schema.api_key);
        header.put_i16(version);
        header.put_i32(self.correlation_id);
        header.put_i16(CLIENT_ID.len() as i16);
        header.put_slice(CLIENT_ID.as_bytes());
        if schema.is_flexible(version) {
            header.put_u8(0);
        }
        if matches!(self.party, Party::User(_)) {
            self.judged.insert(api);
        }
        self.line(self.current).send([&header, body].concat());
        Pending {
            connection: self.current,
            correlation_id: self.correlation_id,
            api,
            version,
            request,
        }
    }

    /// Reads the reply to `pending`, and compares it.
    pub fn receive(&mut self, pending: Pending) -> Value {
        let reply = self.read(&pending);
        self.transcript.push(Exchange {
            step: self.step.clone(),
            api: pending.api,
            version: pending.version,
            request: pending.request,
            reply: reply.clone(),
            ignored: Vec::new(),
            deliberate: Vec::new(),
        });
        reply
    }

    fn line(&mut self, connection: usize) -> &mut Line {
        self.connections[connection].get_or_insert_with(|| self.broker.dial(&self.party))
    }

    fn read(&mut self, pending: &Pending) -> Value {
        let frame = match self.line(pending.connection).read() {
            Ok(frame) => frame,
            Err(error) => {
                let Pending { api, request, .. } = pending;
                assert!(
                    error.kind() != ErrorKind::WouldBlock,
                    "no reply to {api} {request}"
                );
                self.connections[pending.connection] = None;
                return json!(CLOSED);
            }
        };
        let mut body = &frame[..];
        assert_eq!(
            body.get_i32(),
            pending.correlation_id,
            "replies are out of order"
        );
        let schema = self.schemas.response(pending.api);
        let mut version = pending.version;
        if pending.api == "ApiVersions" {
            // Its header has no tags, and UNSUPPORTED_VERSION comes in the first layout.
            version = if body.starts_with(&[0, 35]) {
                0
            } else {
                version
            };
        } else if schema.is_flexible(version) {
            assert_eq!(body.get_u8(), 0, "the reply's header has tags");
        }
        let reply = schema.decode(version, body);
        reply.unwrap_or_else(|error| json!(format!("malformed: {error:#}")))
    }

    /// Makes a topic, with `configs` as an object, and waits until it can be written.
    pub fn topic(
        &mut self,
        suffix: impl std::fmt::Display,
        partitions: i32,
        configs: Value,
    ) -> Topic {
        self.topic_named(self.name(suffix), partitions, configs)
    }

    /// As [`Self::topic`], and waits until the coordinators know of it too. Kafka tells them of one
    /// change to the metadata only after its logs, but before it begins on the next.
    pub fn coordinated_topic(&mut self, suffix: impl std::fmt::Display, partitions: i32) -> Topic {
        static BARRIERS: AtomicUsize = AtomicUsize::new(0);
        let topic = self.topic(suffix, partitions, json!({}));
        let (run, count) = (std::process::id(), BARRIERS.fetch_add(1, Ordering::Relaxed));
        self.topic_named(format!("{NAME_PREFIX}barrier-{run}-{count}"), 1, json!({}));
        topic
    }

    fn topic_named(&mut self, name: String, partitions: i32, configs: Value) -> Topic {
        let topic = json!({
            "Name": name,
            "NumPartitions": partitions,
            "ReplicationFactor": 1,
            "Configs": named_values(&configs),
        });
        let created = self.quiet("CreateTopics", 7, json!({"Topics": [topic]}));
        assert_eq!(created["Topics"][0]["ErrorCode"], 0, "{created}");
        self.await_partitions(&name, partitions);
        let id = created["Topics"][0]["TopicId"].clone();
        Topic { name, id }
    }

    /// Waits until the broker leads a topic's first `count` partitions. Kafka answers an admin
    /// call before it acts on it.
    pub fn await_partitions(&mut self, topic: &str, count: i32) {
        let partition = |index| json!({"PartitionIndex": index, "Timestamp": -1});
        let partitions: Value = (0..count).map(partition).collect();
        let topics = json!([{"Name": topic, "Partitions": partitions}]);
        self.until(
            "ListOffsets",
            5,
            json!({"ReplicaId": -1, "Topics": topics}),
            |reply| {
                let partitions = reply["Topics"][0]["Partitions"].as_array();
                partitions.is_some_and(|all| all.iter().all(|one| one["ErrorCode"] == 0))
            },
        );
        self.forget();
    }

    /// Leaves the last reply out of the comparison.
    pub fn forget(&mut self) {
        self.transcript.pop();
    }
}

/// `{"a": "1"}` as `[{"Name": "a", "Value": "1"}]`.
pub fn named_values(object: &Value) -> Value {
    let pairs = object.as_object().expect("an object").iter();
    pairs
        .map(|(name, value)| json!({"Name": name, "Value": value}))
        .collect()
}
