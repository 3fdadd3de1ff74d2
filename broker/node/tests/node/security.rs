//! Logging in, ACLs and quotas, as a client meets them.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeTopicPartitionsRequest, ElectLeadersRequest, MetadataRequest,
    ProduceRequest, SaslAuthenticateRequest, SaslHandshakeRequest, TopicName, TransactionalId,
};
use kafka_protocol::protocol::Request;
use ottla_metadata::access::{
    AccessChange, Acl, Operation, Party, PatternType, Permission, Quota, QuotaEntity, ResourceType,
    Rule, ScramHash,
};
use ottla_metadata::{MetadataIndex, Record, ToNode};
use ottla_node::{Authentication, ConnId};
use ottla_security::scram;
use ottla_wire::{BatchBuilder, Compression, ErrorCode, ProducerId};

use crate::client::{batch, fetch, outcome, produce, produce_batch, values};
use crate::cluster::{Cluster, TOPIC};

const HASH: ScramHash = ScramHash::Sha512;
const DENIED: ErrorCode = ErrorCode::TopicAuthorizationFailed;

fn acl(operation: Operation, name: &str) -> Acl {
    Acl {
        principal: "User:shop".to_owned(),
        resource: ResourceType::Topic,
        pattern: PatternType::Literal,
        name: name.to_owned(),
        rule: Rule {
            operation,
            permission: Permission::Allow,
            host: "127.0.0.1".to_owned(),
        },
    }
}

fn handshake(mechanism: &'static str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(mechanism.into())
}

fn token(token: impl Into<Bytes>) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(token.into())
}

fn with_a_user() -> Cluster {
    let mut cluster = Cluster::new();
    let salted = scram::salt_password(HASH, b"secret", b"salt", 4096);
    let credential = scram::credential(HASH, &salted, b"salt", 4096);
    cluster.grant(AccessChange::Credential(
        "shop".into(),
        HASH,
        Some(credential),
    ));
    cluster
}

impl Cluster {
    fn grant(&mut self, change: AccessChange) {
        self.commit(Record::Access(change));
    }

    fn open(&mut self, authentication: Authentication) -> ConnId {
        let id = self.connect(1);
        self.member(1)
            .node
            .handle_authentication(id, authentication);
        id
    }

    fn stranger(&mut self) -> ConnId {
        self.open(Authentication::Sasl { encrypted: true })
    }

    fn shop(&mut self) -> ConnId {
        self.open(Authentication::Certificate("shop".to_owned()))
    }

    fn on<R: Request>(&mut self, id: ConnId, version: i16, request: &R) -> R::Response {
        let asked = self.send(1, id, version, request);
        self.reply(&asked).expect("an immediate reply")
    }

    fn is_closed(&mut self, id: ConnId) -> bool {
        self.member(1).closed.contains(&id)
    }

    fn log_in(&mut self, id: ConnId) {
        assert_eq!(self.on(id, 1, &handshake("SCRAM-SHA-512")).error_code, 0);
        let mut client = scram::Client::new(HASH, "shop", "nonce");
        let challenge = self.on(id, 2, &token(client.first_message())).auth_bytes;
        let proof = client.final_message(&challenge, "secret").unwrap();
        assert!(client.accepts(&self.on(id, 2, &token(proof)).auth_bytes));
    }

    fn write_on(&mut self, id: ConnId, request: &ProduceRequest) -> Result<i64, ErrorCode> {
        let asked = self.send(1, id, 11, request);
        self.written(&asked).expect("an immediate reply")
    }
}

#[test]
fn a_stranger_may_only_log_in_and_has_little_room_and_time_for_it() {
    let mut cluster = with_a_user();
    let [curious, chatty, silent, honest] = [(); 4].map(|()| cluster.stranger());
    assert_eq!(cluster.member(1).node.frame_limit(honest), 16 << 10);
    cluster.log_in(honest);
    assert_eq!(cluster.member(1).node.frame_limit(honest), 100 << 20);

    let asked = cluster.send(1, curious, 12, &MetadataRequest::default());
    assert!(cluster.reply(&asked).is_none() && cluster.is_closed(curious));
    for _ in 0..9 {
        cluster.send(1, chatty, 0, &ApiVersionsRequest::default());
    }
    assert!(cluster.is_closed(chatty) && !cluster.is_closed(silent));
    cluster.pass(11_000);
    assert!(cluster.is_closed(silent) && !cluster.is_closed(honest));
}

#[test]
fn a_client_that_is_slow_to_hash_its_password_is_given_a_minute() {
    let mut cluster = with_a_user();
    let mut client = scram::Client::new(HASH, "shop", "nonce");
    let [(slow, challenge), (stuck, _)] = [(); 2].map(|()| {
        let id = cluster.stranger();
        cluster.on(id, 1, &handshake("SCRAM-SHA-512"));
        let reply = cluster.on(id, 2, &token(client.first_message()));
        (id, reply.auth_bytes)
    });
    cluster.pass(55_000);
    let proof = client.final_message(&challenge, "secret").unwrap();
    assert!(client.accepts(&cluster.on(slow, 2, &token(proof)).auth_bytes));
    cluster.pass(7_000);
    assert_eq!(cluster.member(1).closed, [stuck].into());
}

#[test]
fn one_address_cannot_fill_the_broker_with_strangers() {
    let mut cluster = with_a_user();
    let all: Vec<_> = (0..1025).map(|_| cluster.stranger()).collect();
    cluster.run();
    assert_eq!(cluster.member(1).closed, [all[1024]].into());
}

#[test]
fn a_wrong_password_is_refused_after_a_pause_and_ends_the_connection() {
    let mut cluster = with_a_user();
    let id = cluster.stranger();
    cluster.on(id, 1, &handshake("PLAIN"));
    let asked = cluster.send(1, id, 2, &token("\0shop\0guess"));
    let early = cluster.send(1, id, 11, &produce(0, 1, "a"));
    assert!(cluster.reply(&asked).is_none());
    cluster.pass(100);
    let code = cluster.reply(&asked).unwrap().error_code;
    assert_eq!(outcome(code, ()), Err(ErrorCode::SaslAuthenticationFailed));
    assert!(cluster.is_closed(id) && cluster.written(&early).is_none());
}

#[test]
fn passwords_are_hashed_one_at_a_time_with_pauses_between() {
    let mut cluster = with_a_user();
    let asked = ["\0shop\0guess", "\0shop\0secret"].map(|password| {
        let id = cluster.stranger();
        cluster.on(id, 1, &handshake("PLAIN"));
        cluster.send(1, id, 2, &token(password))
    });
    assert!(cluster.reply(&asked[1]).is_none());
    cluster.pass(50);
    assert_eq!(cluster.reply(&asked[1]).unwrap().error_code, 0);
}

#[test]
fn after_a_handshake_of_version_zero_tokens_come_and_go_without_headers() {
    let mut cluster = with_a_user();
    let id = cluster.stranger();
    cluster.on(id, 0, &handshake("SCRAM-SHA-512"));
    let mut exchange = |token: String| {
        let now = cluster.now;
        (cluster.member(1).node).handle_request(now, id, BytesMut::from(token.as_str()));
        cluster.run();
        cluster
            .member(1)
            .replies
            .get_mut(&id)
            .unwrap()
            .pop_front()
            .unwrap()
    };
    let mut client = scram::Client::new(HASH, "shop", "nonce");
    let proof = client.final_message(&exchange(client.first_message()), "secret");
    assert!(client.accepts(&exchange(proof.unwrap())));
    assert_eq!(cluster.write_on(id, &produce(0, 1, "a")), Err(DENIED));
}

#[test]
fn a_session_must_be_renewed_in_time() {
    let mut cluster = with_a_user();
    let lifetime = [("connections.max.reauth.ms".to_owned(), "5000".to_owned())];
    cluster.commit(Record::BrokerSettings(None, lifetime.into()));
    let [punctual, late] = [(); 2].map(|()| cluster.stranger());
    cluster.log_in(punctual);
    cluster.log_in(late);
    cluster.pass(4_000);
    cluster.log_in(punctual);
    cluster.pass(2_000);
    for id in [punctual, late] {
        cluster.send(1, id, 12, &MetadataRequest::default());
    }
    assert_eq!(cluster.member(1).closed, [late].into());
}

#[test]
fn deleting_a_user_ends_its_connections_even_if_it_is_created_again_at_once() {
    let mut cluster = with_a_user();
    let id = cluster.stranger();
    cluster.log_in(id);
    let credential = cluster.image.access().credential("shop", HASH).cloned();
    let change = |to| Record::Access(AccessChange::Credential("shop".into(), HASH, to));
    cluster.commit(change(credential.clone()));
    assert!(!cluster.is_closed(id));
    let records = [change(None), change(credential)].into();
    cluster.tell(1, ToNode::Records(MetadataIndex(100), records));
    assert!(cluster.is_closed(id));
}

#[test]
fn writing_needs_the_topic_and_a_transaction_needs_its_id_too() {
    let mut cluster = Cluster::new();
    let id = cluster.shop();
    assert_eq!(cluster.write_on(id, &produce(0, -1, "a")), Err(DENIED));
    cluster.grant(AccessChange::AddAcl(acl(Operation::Write, TOPIC)));
    assert_eq!(cluster.write_on(id, &produce(0, -1, "a")), Ok(0));

    let builder = BatchBuilder::new(Compression::None).producer(ProducerId(1), 0, 0);
    let request = produce_batch(0, -1, batch(builder.transactional(), "b"));
    for name in [None, Some("theirs".to_owned().into())] {
        let request = request
            .clone()
            .with_transactional_id(name.map(TransactionalId));
        let refusal = Err(ErrorCode::TransactionalIdAuthorizationFailed);
        assert_eq!(cluster.write_on(id, &request), refusal);
    }
}

#[test]
fn a_fetch_that_is_waiting_gets_nothing_once_its_permission_is_gone() {
    let mut cluster = Cluster::new();
    cluster.grant(AccessChange::AddAcl(acl(Operation::Read, TOPIC)));
    cluster.commit_value(1, "a");
    let id = cluster.shop();
    let first = cluster.on(id, 12, &fetch(&[(0, 0)]));
    assert_eq!(values(&first.responses[0].partitions[0]), ["a"]);

    let asked = cluster.send(1, id, 12, &fetch(&[(0, 1)]).with_max_wait_ms(60_000));
    cluster.grant(AccessChange::RemoveAcl(acl(Operation::Read, TOPIC)));
    cluster.commit_value(1, "b");
    let partition = &cluster.reply(&asked).unwrap().responses[0].partitions[0];
    assert_eq!(
        (partition.error_code, values(partition).len()),
        (DENIED.code(), 0)
    );
}

#[test]
fn a_client_sees_only_its_own_topics_and_creates_none_by_asking() {
    let mut cluster = Cluster::new();
    let id = cluster.shop();
    let all = MetadataRequest::default().with_topics(None);
    let pages = DescribeTopicPartitionsRequest::default().with_response_partition_limit(10);
    assert!(cluster.on(id, 12, &all).topics.is_empty());
    assert!(cluster.on(id, 0, &pages).topics.is_empty());
    cluster.grant(AccessChange::AddAcl(acl(Operation::Write, "*")));
    assert_eq!(cluster.on(id, 12, &all).topics.len(), 1);
    let write_and_describe = 1 << 4 | 1 << 8;
    let described = cluster.on(id, 0, &pages);
    assert_eq!(
        described.topics[0].topic_authorized_operations,
        write_and_describe
    );

    let new = MetadataRequestTopic::default().with_name(Some(TopicName("new".into())));
    let reply = cluster.on(id, 12, &all.with_topics(Some(vec![new])));
    assert_eq!(reply.topics[0].error_code, DENIED.code());
    assert!(cluster.member(1).calls.is_empty());
}

#[test]
fn only_a_super_user_or_an_acl_gets_an_admin_call_to_the_controller() {
    let mut cluster = Cluster::new();
    let id = cluster.shop();
    let code = cluster
        .on(id, 2, &ElectLeadersRequest::default())
        .error_code;
    assert_eq!(
        outcome(code, ()),
        Err(ErrorCode::ClusterAuthorizationFailed)
    );
    assert!(cluster.member(1).calls.is_empty());

    let super_users = [("super.users".to_owned(), "User:root; User:shop".to_owned())];
    cluster.commit(Record::BrokerSettings(None, super_users.into()));
    let id = cluster.shop();
    cluster.send(1, id, 2, &ElectLeadersRequest::default());
    let (_, call) = cluster.member(1).calls.pop_front().unwrap();
    assert!(format!("{call:?}").contains("User:shop"));
}

#[test]
fn a_client_over_its_quota_is_told_to_pause_and_gains_nothing_by_reconnecting() {
    let mut cluster = Cluster::new();
    let (user, client_id) = (Party::Default, Party::Shared);
    let (produce_rate, fetch_rate) = (Some(1000), Some(500));
    let quota = Quota {
        produce: produce_rate,
        fetch: fetch_rate,
    };
    cluster.grant(AccessChange::Quota(QuotaEntity { user, client_id }, quota));
    let id = cluster.connect(1);
    let throttled = cluster.on(id, 11, &produce(0, -1, &"x".repeat(2900)));
    assert!((1900..2100).contains(&throttled.throttle_time_ms));

    let again = cluster.write(1, -1, "y");
    cluster.pass(1_800);
    assert_eq!(cluster.written(&again), None);
    cluster.pass(400);
    assert_eq!(cluster.written(&again), Some(Ok(1)));

    let read = cluster.call(1, 12, &fetch(&[(0, 0)]));
    assert_eq!(values(&read.responses[0].partitions[0]).len(), 1);
    assert!((4800..5100).contains(&read.throttle_time_ms));
}
