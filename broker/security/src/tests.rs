//! The parts by themselves. The node's tests drive them through real requests.

use std::time::Duration;

use bytes::Bytes;
use ottla_metadata::access::Operation::{self, *};
use ottla_metadata::access::PatternType::{Literal, Prefixed};
use ottla_metadata::access::Permission::{Allow, Deny};
use ottla_metadata::access::{
    AccessChange, Acl, Party, PatternType, Permission, Quota, QuotaEntity, ResourceType, Rule,
    ScramHash,
};
use ottla_metadata::{Image, Record};
use ottla_wire::Moment;

use crate::scram::{self, Client, Hello};
use crate::{
    Allowance, Audit, Authenticator, Caller, Direction, Meters, Protected, Sasl, SaslError,
};

const HASH: ScramHash = ScramHash::Sha256;

fn with_topic_rules(rules: &[(Permission, Operation, PatternType, &str)]) -> Image {
    let mut image = Image::default();
    for (permission, operation, pattern, name) in rules.iter().copied() {
        image.apply(&acl(
            "User:shop",
            "*",
            (permission, operation, pattern, name),
        ));
    }
    image
}

fn acl(principal: &str, host: &str, rule: (Permission, Operation, PatternType, &str)) -> Record {
    let (permission, operation, pattern, name) = rule;
    let host = host.to_owned();
    Record::Access(AccessChange::AddAcl(Acl {
        principal: principal.to_owned(),
        resource: ResourceType::Topic,
        pattern,
        name: name.to_owned(),
        rule: Rule {
            operation,
            permission,
            host,
        },
    }))
}

fn ask<T>(image: &Image, question: impl FnOnce(Caller<'_>) -> T) -> T {
    question(Caller {
        image,
        principal: "User:shop",
        host: [10, 0, 0, 1].into(),
        auto_creates: false,
        protected: None,
        audit: &Audit::default(),
    })
}

fn may(image: &Image, operation: Operation, topic: &str) -> bool {
    ask(image, |caller| caller.topic(operation, topic).is_ok())
}

#[test]
fn nothing_is_allowed_without_a_rule_and_a_denial_outranks_any_allowance() {
    assert!(!may(&Image::default(), Describe, "a"));
    let image = with_topic_rules(&[(Allow, All, Literal, "*"), (Deny, Write, Prefixed, "pay")]);
    assert!(may(&image, Write, "orders") && may(&image, Read, "payments"));
    assert!(!may(&image, Write, "payments"));
    assert!(ask(&image, |caller| caller.group(Read, "orders").is_err()));
}

#[test]
fn what_no_acl_speaks_of_can_be_left_open_until_one_does() {
    let theirs = |pattern, name| acl("User:other", "*", (Allow, Read, pattern, name));
    let mut image = Image::default();
    image.apply(&theirs(Literal, "a"));
    let mut protected = Protected::of(image.access());
    let open = |protected: &Protected| {
        ask(&image, |caller| {
            let protected = Some(protected);
            let caller = Caller {
                protected,
                ..caller
            };
            let writes = ["a", "bc", "d"].map(|name| caller.topic(Write, name).is_ok());
            (writes, caller.may_write_some_topic())
        })
    };
    assert_eq!(open(&protected), ([false, true, true], true));
    for (record, expected) in [
        (theirs(Prefixed, "b"), ([false, false, true], true)),
        (theirs(Literal, "*"), ([false; 3], false)),
    ] {
        let Record::Access(AccessChange::AddAcl(acl)) = record else {
            unreachable!("it adds an ACL");
        };
        protected.apply(&AccessChange::AddAcl(acl.clone()));
        assert_eq!(open(&protected), expected);
        protected.apply(&AccessChange::RemoveAcl(acl));
        assert_eq!(open(&protected), ([false, true, true], true));
    }
}

#[test]
fn only_allowances_imply_describing() {
    let image = with_topic_rules(&[
        (Allow, Read, Literal, "a"),
        (Allow, AlterConfigs, Literal, "b"),
        (Allow, Describe, Literal, "c"),
        (Deny, Read, Literal, "c"),
    ]);
    assert!(may(&image, Describe, "a") && !may(&image, DescribeConfigs, "a"));
    assert!(may(&image, DescribeConfigs, "b") && !may(&image, Describe, "b"));
    assert!(may(&image, Describe, "c"));
}

#[test]
fn a_rule_is_for_its_principal_or_everyone_and_for_its_host_or_any() {
    let mut image = Image::default();
    image.apply(&acl(
        "User:*",
        "0:0:0:0:0:ffff:a00:1",
        (Allow, Read, Literal, "a"),
    ));
    image.apply(&acl("User:shop", "10.0.0.2", (Allow, Read, Literal, "b")));
    image.apply(&acl("User:other", "*", (Allow, Read, Literal, "c")));
    assert_eq!(
        ["a", "b", "c"].map(|topic| may(&image, Read, topic)),
        [true, false, false]
    );
}

#[test]
fn every_prefix_of_a_name_is_found_among_any_others() {
    let letters = ["", "a", "é", "ê"];
    let words = letters.map(|a| letters.map(|b| letters.map(|c| [a, b, c].concat())));
    let words: Vec<&String> = words
        .iter()
        .flatten()
        .flatten()
        .filter(|it| !it.is_empty())
        .collect();
    for denied in &words {
        let mut rules: Vec<_> = words
            .iter()
            .map(|it| (Allow, Read, Prefixed, &***it))
            .collect();
        rules.push((Deny, Read, Prefixed, denied));
        let image = with_topic_rules(&rules);
        for name in words.iter().map(|word| format!("{word}z")) {
            assert_eq!(
                may(&image, Read, &name),
                !name.starts_with(*denied),
                "{name} {denied}"
            );
        }
    }
}

#[test]
fn idempotence_needs_some_topic_that_no_denial_covers() {
    let writes = |rules: &[_]| ask(&with_topic_rules(rules), |it| it.may_write_some_topic());
    assert!(!writes(&[(Allow, Read, Literal, "*")]));
    assert!(writes(&[
        (Allow, Write, Prefixed, "ab"),
        (Deny, Write, Literal, "ab")
    ]));
    assert!(!writes(&[
        (Allow, Write, Prefixed, "ab"),
        (Deny, All, Prefixed, "a")
    ]));
    assert!(!writes(&[
        (Allow, Write, Literal, "ab"),
        (Deny, Write, Literal, "*")
    ]));
}

fn set_password(image: &mut Image, user: &str, password: Option<&str>) {
    let credential = password.map(|password| {
        let salted = scram::salt_password(HASH, password.as_bytes(), b"salt", 4096);
        scram::credential(HASH, &salted, b"salt", 4096)
    });
    image.apply(&Record::Access(AccessChange::Credential(
        user.into(),
        HASH,
        credential,
    )));
}

struct Login {
    image: Image,
    sasl: Sasl,
    shared: Authenticator,
}

impl Login {
    fn new(is_encrypted: bool) -> Self {
        let mut image = Image::default();
        set_password(&mut image, "a,b=c", Some("secret"));
        let (sasl, shared) = (Sasl::new(is_encrypted), Authenticator::new(1));
        Self {
            image,
            sasl,
            shared,
        }
    }

    fn send(&mut self, token: &str) -> Result<Bytes, SaslError> {
        let (access, shared) = (self.image.access(), &mut self.shared);
        let step = self
            .sasl
            .step(Moment(0), token.as_bytes(), access, shared)?;
        Ok(step.token)
    }

    fn scram(&mut self, user: &str, password: &str) -> Result<(), SaslError> {
        self.sasl.handshake("SCRAM-SHA-256")?;
        let mut client = Client::new(HASH, user, "nonce");
        let challenge = self.send(&client.first_message())?;
        let proof = client.final_message(&challenge, password).unwrap();
        assert!(client.accepts(&self.send(&proof)?));
        Ok(())
    }

    fn plain(&mut self, token: &str) -> Result<(), SaslError> {
        self.sasl = Sasl::new(true);
        self.sasl.handshake("PLAIN")?;
        self.send(token).map(drop)
    }
}

#[test]
fn scram_takes_the_right_password_only_and_says_no_more_about_an_unknown_user() {
    let mut login = Login::new(false);
    assert_eq!(login.scram("a,b=c", "wrong"), Err(SaslError::Credentials));
    assert_eq!(login.scram("nobody", "secret"), Err(SaslError::Credentials));
    assert_eq!((login.sasl.user(), login.sasl.claimed_user()), (None, None));
    assert_eq!(login.scram("a,b=c", "secret"), Ok(()));
    assert_eq!(login.sasl.user(), Some("a,b=c"));
}

#[test]
fn a_recorded_exchange_cannot_be_played_again() {
    let mut login = Login::new(false);
    let mut client = Client::new(HASH, "a,b=c", "nonce");
    let mut proof = None;
    for expected in [true, false] {
        login.sasl.handshake("SCRAM-SHA-256").unwrap();
        let challenge = login.send(&client.first_message()).unwrap();
        let proof =
            proof.get_or_insert_with(|| client.final_message(&challenge, "secret").unwrap());
        assert_eq!(login.send(proof).is_ok(), expected);
    }
}

#[test]
fn the_final_nonce_may_repeat_the_clients_own_and_be_nothing_else() {
    let login = Login::new(false);
    let stored = login.image.access().credential("a,b=c", HASH).unwrap();
    for (prefix, expected) in [("", true), ("n", true), ("nn", false), ("nx", false)] {
        let (first, challenge) = Hello::parse("n,,n=u,r=n").unwrap().challenge(stored, "s");
        let signed = format!("c=biws,r={prefix}ns");
        let transcript = format!("n=u,r=n,{first},{signed}");
        let salted = scram::salt_password(HASH, b"secret", b"salt", 4096);
        let proof = scram::client_proof(HASH, &salted, stored, &transcript);
        let verdict = challenge.verify(HASH, stored, &format!("{signed},p={proof}"));
        assert_eq!(verdict.is_some(), expected, "{prefix}");
    }
}

#[test]
fn a_first_message_may_have_extensions_but_not_act_as_another() {
    let user = |message| Hello::parse(message).map(|hello| hello.user);
    assert_eq!(user("n,,n=u,r=x,tokenauth=false").as_deref(), Some("u"));
    assert_eq!(user("n,a=u,n=u,r=x").as_deref(), Some("u"));
    for refused in [
        "n,a=v,n=u,r=x",
        "p=tls-unique,,n=u,r=x",
        "n,,m=x,n=u,r=x",
        "n,,n=u,r=",
        "",
    ] {
        assert_eq!(user(refused), None, "{refused}");
    }
}

#[test]
fn plain_needs_encryption_and_follows_the_stored_password() {
    assert_eq!(
        Sasl::new(false).handshake("PLAIN"),
        Err(SaslError::Mechanism)
    );
    let mut login = Login::new(true);
    assert_eq!(login.plain("\0a,b=c\0secret"), Ok(()));
    assert!(login.shared.next_hash() > Moment(0));
    for refused in [
        "\0a,b=c\0wrong",
        "root\0a,b=c\0secret",
        "\0a,b=c",
        "\0a,b=c\0",
    ] {
        assert_eq!(login.plain(refused), Err(SaslError::Credentials));
    }
    set_password(&mut login.image, "a,b=c", Some("new"));
    assert_eq!(login.plain("\0a,b=c\0secret"), Err(SaslError::Credentials));
    assert_eq!(login.plain("a,b=c\0a,b=c\0new"), Ok(()));
}

#[test]
fn a_session_keeps_its_user_outlives_a_new_password_and_ends_with_the_user() {
    let mut login = Login::new(false);
    set_password(&mut login.image, "other", Some("secret"));
    assert_eq!(login.send("n,,n=other,r=x"), Err(SaslError::OutOfTurn));
    login.scram("a,b=c", "secret").unwrap();
    assert_eq!(login.scram("other", "secret"), Err(SaslError::Changed));
    set_password(&mut login.image, "a,b=c", Some("new"));
    assert!(!login.sasl.is_revoked(login.image.access()));
    set_password(&mut login.image, "a,b=c", None);
    assert!(login.sasl.is_revoked(login.image.access()));
}

fn with_quotas(quotas: &[(Party, Party, u64)]) -> Image {
    let mut image = Image::default();
    for (user, client_id, rate) in quotas.iter().cloned() {
        let (entity, produce, fetch) = (QuotaEntity { user, client_id }, Some(rate), None);
        image.apply(&Record::Access(AccessChange::Quota(
            entity,
            Quota { produce, fetch },
        )));
    }
    image
}

#[test]
fn the_most_specific_quota_applies_and_its_entity_says_who_shares_it() {
    let named = |name: &str| Party::Named(name.to_owned());
    let image = with_quotas(&[
        (named("shop"), named("web"), 1),
        (named("shop"), Party::Shared, 2),
        (Party::Default, Party::Shared, 3),
        (Party::Shared, named("web"), 4),
    ]);
    let find = |user, client| Allowance::find(image.access(), Direction::Produce, user, client);
    let rate = |user, client| find(user, client).unwrap().bytes_per_second;
    assert_eq!(
        [
            rate("shop", "web"),
            rate("shop", "cli"),
            rate("bank", "web")
        ],
        [1, 2, 3]
    );
    assert_eq!(find("shop", "a"), find("shop", "b"));
    assert_ne!(find("bank", "a"), find("mill", "a"));
    assert_eq!(
        Allowance::find(image.access(), Direction::Fetch, "shop", "web"),
        None
    );
}

#[test]
fn a_client_saves_up_one_second_and_then_pauses_to_keep_to_its_rate() {
    let image = with_quotas(&[(Party::Default, Party::Shared, 1000)]);
    let allowance = Allowance::find(image.access(), Direction::Produce, "u", "c").unwrap();
    let mut meters = Meters::default();
    let mut charge =
        |second: u64, bytes| meters.charge(Moment(second * 1_000_000), &allowance, bytes);
    assert_eq!(charge(0, 1000), Duration::ZERO);
    assert_eq!(charge(0, 3000), Duration::from_secs(3));
    assert_eq!(charge(3, 500), Duration::from_millis(500));
    assert_eq!(charge(100, 2000), Duration::from_secs(1));
}

#[test]
fn the_right_to_alter_the_cluster_does_not_reach_the_backup_calls() {
    let header = ottla_wire::api::Header {
        key: ottla_metadata::backup::API_KEY,
        version: 0,
        correlation_id: 0,
        client_id: Default::default(),
    };
    for (operation, may_call) in [(Alter, false), (ClusterAction, true)] {
        let mut record = acl(
            "User:shop",
            "*",
            (Allow, operation, Literal, "kafka-cluster"),
        );
        if let Record::Access(AccessChange::AddAcl(acl)) = &mut record {
            acl.resource = ResourceType::Cluster;
        }
        let mut image = Image::default();
        image.apply(&record);
        let verdict = ask(&image, |caller| {
            crate::guard(&caller, &header, &[]).unwrap()
        });
        assert_eq!(matches!(verdict, crate::Verdict::Pass), may_call);
    }
}
