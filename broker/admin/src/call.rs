//! Which calls are served, and the step from a request's bytes to its handler and back.

use bytes::Bytes;
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{Encodable, Request};
use ottla_metadata::{Image, QuorumStatus, Record, Refusal};
use ottla_settings::BrokerSettings;
use ottla_wire::{ErrorCode, NodeId, api};
use rand::rngs::SmallRng;

/// The node that a client asks, and how the client reached it.
pub struct Asker<'a> {
    pub node: NodeId,
    pub listener: &'a str,
    pub controller: Option<NodeId>,
    /// What the node was started with, without any dynamic settings.
    pub settings: &'a BrokerSettings,
}

/// What the active controller knows beside the image.
pub struct Decider<'a> {
    /// What the node was started with, without any dynamic settings.
    pub settings: &'a BrokerSettings,
    pub quorum: &'a QuorumStatus,
    pub unix_ms: i64,
    pub rng: &'a mut SmallRng,
}

pub struct Described {
    pub body: Bytes,
    /// Topics that the client asked for, and that are to be created because it did.
    pub missing: Vec<String>,
}

/// The reply holds once the records are committed, all together.
pub struct Decision {
    pub records: Vec<Record>,
    pub body: Bytes,
}

/// Why a request gets no reply at all. Kafka closes the connection in each case.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not served here")]
    NotServed(ApiKey),
    #[error("the request is malformed: {0}")]
    Malformed(String),
    #[error("the reply does not fit its version: {0}")]
    Unencodable(String),
}

/// A call that any node answers from its own image.
pub(crate) trait Describe: Request {
    fn describe(&self, image: &Image, asker: &Asker, version: i16) -> Self::Response;

    /// What is wrong with a request that the decoder lets through, and Kafka's would not.
    fn flaw(&self, _version: i16) -> Option<&'static str> {
        None
    }

    fn missing(&self, _: &Image, _: &Asker) -> Vec<String> {
        Vec::new()
    }
}

/// A call that only the active controller answers.
pub(crate) trait Decide: Request {
    /// An error refuses the whole request, and discards any records.
    fn decide(&self, change: &mut Change, version: i16) -> Result<Self::Response, Refusal>;

    fn refuse(&self, refusal: &Refusal, version: i16) -> Self::Response;

    fn is_dry_run(&self) -> bool {
        false
    }
}

/// One decision in the making.
pub(crate) struct Change<'a> {
    pub image: &'a Image,
    /// What the node was started with, without any dynamic settings.
    pub settings: &'a BrokerSettings,
    pub quorum: &'a QuorumStatus,
    pub unix_ms: i64,
    pub rng: &'a mut SmallRng,
    pub records: Vec<Record>,
}

macro_rules! served {
    (
        described { $($read_key:ident: $read:ident,)* }
        decided { $($key:ident: $request:ident,)* }
    ) => {
        /// The calls for [`describe`], each over the whole of Kafka's range of versions.
        pub const DESCRIBED: &[ApiKey] = &[$(ApiKey::$read_key),*];
        /// The calls for [`decide`] and [`refuse`], each over the whole of Kafka's range too.
        pub const DECIDED: &[ApiKey] = &[$(ApiKey::$key),*];

        /// Answers one of [`DESCRIBED`].
        pub fn describe(
            image: &Image,
            asker: &Asker,
            key: ApiKey,
            version: i16,
            body: Bytes,
        ) -> Result<Described, Error> {
            match key {
                $(ApiKey::$read_key => {
                    describe_as::<messages::$read>(image, asker, version, body)
                })*
                _ => Err(Error::NotServed(key)),
            }
        }

        /// Judges one of [`DECIDED`]. `image` must hold every record that was proposed before.
        pub fn decide(
            image: &Image,
            decider: &mut Decider,
            key: ApiKey,
            version: i16,
            body: Bytes,
        ) -> Result<Decision, Error> {
            match key {
                $(ApiKey::$key => decide_as::<messages::$request>(image, decider, version, body),)*
                _ => Err(Error::NotServed(key)),
            }
        }

        /// The reply that fails every part of one of [`DECIDED`] with `code`.
        pub fn refuse(
            key: ApiKey,
            version: i16,
            body: Bytes,
            code: ErrorCode,
        ) -> Result<Bytes, Error> {
            let refusal = Refusal::new(code, why(code));
            match key {
                $(ApiKey::$key => {
                    let request: messages::$request = decode(body, version)?;
                    encode(&request.refuse(&refusal, version), version)
                })*
                _ => Err(Error::NotServed(key)),
            }
        }
    };
}

served! {
    described {
        Metadata: MetadataRequest,
        DescribeConfigs: DescribeConfigsRequest,
        ListPartitionReassignments: ListPartitionReassignmentsRequest,
        DescribeCluster: DescribeClusterRequest,
        ListConfigResources: ListConfigResourcesRequest,
        DescribeTopicPartitions: DescribeTopicPartitionsRequest,
        DescribeAcls: DescribeAclsRequest,
        DescribeUserScramCredentials: DescribeUserScramCredentialsRequest,
        DescribeClientQuotas: DescribeClientQuotasRequest,
    }
    decided {
        CreateTopics: CreateTopicsRequest,
        DeleteTopics: DeleteTopicsRequest,
        AlterConfigs: AlterConfigsRequest,
        CreatePartitions: CreatePartitionsRequest,
        ElectLeaders: ElectLeadersRequest,
        IncrementalAlterConfigs: IncrementalAlterConfigsRequest,
        AlterPartitionReassignments: AlterPartitionReassignmentsRequest,
        DescribeQuorum: DescribeQuorumRequest,
        UpdateFeatures: UpdateFeaturesRequest,
        UnregisterBroker: UnregisterBrokerRequest,
        AddRaftVoter: AddRaftVoterRequest,
        RemoveRaftVoter: RemoveRaftVoterRequest,
        CreateAcls: CreateAclsRequest,
        DeleteAcls: DeleteAclsRequest,
        AlterUserScramCredentials: AlterUserScramCredentialsRequest,
        AlterClientQuotas: AlterClientQuotasRequest,
    }
}

fn why(code: ErrorCode) -> String {
    match code {
        ErrorCode::NotController => "no controller is active, and nothing was changed".into(),
        ErrorCode::RequestTimedOut => "the controller did not answer in time".into(),
        _ => code.to_string(),
    }
}

fn describe_as<R: Describe>(
    image: &Image,
    asker: &Asker,
    version: i16,
    body: Bytes,
) -> Result<Described, Error> {
    let request: R = decode(body, version)?;
    if let Some(flaw) = request.flaw(version) {
        return Err(Error::Malformed(flaw.into()));
    }
    Ok(Described {
        body: encode(&request.describe(image, asker, version), version)?,
        missing: request.missing(image, asker),
    })
}

fn decide_as<R: Decide>(
    image: &Image,
    decider: &mut Decider,
    version: i16,
    body: Bytes,
) -> Result<Decision, Error> {
    let request: R = decode(body, version)?;
    let mut change = Change {
        image,
        settings: decider.settings,
        quorum: decider.quorum,
        unix_ms: decider.unix_ms,
        rng: decider.rng,
        records: Vec::new(),
    };
    let (reply, records) = match request.decide(&mut change, version) {
        Ok(reply) if request.is_dry_run() => (reply, Vec::new()),
        Ok(reply) => (reply, change.records),
        Err(refusal) => (request.refuse(&refusal, version), Vec::new()),
    };
    let body = encode(&reply, version)?;
    Ok(Decision { records, body })
}

fn decode<R: Request>(body: Bytes, version: i16) -> Result<R, Error> {
    api::decode(body, version).map_err(|error| Error::Malformed(error.to_string()))
}

fn encode(reply: &impl Encodable, version: i16) -> Result<Bytes, Error> {
    api::encode(reply, version).map_err(|error| Error::Unencodable(error.to_string()))
}
