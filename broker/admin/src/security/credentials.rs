//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::alter_user_scram_credentials_response as altered;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as Listed,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use ottla_metadata::access::{AccessChange, AccessRules, ScramHash};
use ottla_metadata::{Image, Record, Refusal};
use ottla_security::scram;
use ottla_wire::ErrorCode;

use super::{MAX_NAME, check_name, check_room};
use crate::call::{Asker, Change, Decide, Describe};
use crate::reply::{Outcome, repeated, text};

fn twice() -> Refusal {
    let message = "the request names this user more than once";
    Refusal::new(ErrorCode::DuplicateResource, message)
}

fn missing() -> Refusal {
    Refusal::new(ErrorCode::ResourceNotFound, "there is no such credential")
}

fn unacceptable(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::UnacceptableCredential, message)
}

impl Describe for DescribeUserScramCredentialsRequest {
    fn describe(&self, image: &Image, _: &Asker, _: i16) -> DescribeUserScramCredentialsResponse {
        let all = image.access().credentials();
        let named = self.users.iter().flatten().map(|user| user.name.as_str());
        let (doubled, mut users) = (repeated(named.clone()), named.collect::<BTreeSet<_>>());
        if users.is_empty() {
            users.extend(all.keys().map(String::as_str));
        }
        let describe = |user: &str| match all.get(user) {
            _ if doubled.contains(user) => Listed::refused(&twice()),
            None => Listed::refused(&missing()),
            Some(credentials) => {
                let infos = credentials.iter().map(|(hash, credential)| {
                    let info = CredentialInfo::default().with_mechanism(hash.code());
                    info.with_iterations(credential.iterations as i32)
                });
                Listed::default().with_credential_infos(infos.collect())
            }
        };
        let results = users.into_iter().map(|it| describe(it).with_user(text(it)));
        DescribeUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

fn identify(user: &str, mechanism: i8) -> Result<(String, ScramHash), Refusal> {
    let user = check_name("a user's name", user).map_err(|it| unacceptable(it.message))?;
    let hash = ScramHash::from_code(mechanism).ok_or_else(|| {
        let message = "the mechanism is neither SCRAM-SHA-256 nor SCRAM-SHA-512";
        Refusal::new(ErrorCode::UnsupportedSaslMechanism, message)
    })?;
    Ok((user, hash))
}

fn delete(access: &AccessRules, wish: &ScramCredentialDeletion) -> Result<AccessChange, Refusal> {
    let (user, hash) = identify(&wish.name, wish.mechanism)?;
    access.credential(&user, hash).ok_or_else(missing)?;
    Ok(AccessChange::Credential(user, hash, None))
}

fn upsert(wish: &ScramCredentialUpsertion) -> Result<AccessChange, Refusal> {
    let (user, hash) = identify(&wish.name, wish.mechanism)?;
    let (least, most) = scram::ITERATIONS.into_inner();
    let iterations = (u32::try_from(wish.iterations).ok())
        .filter(|count| scram::ITERATIONS.contains(count))
        .ok_or_else(|| unacceptable(format!("iterations must be from {least} to {most}")))?;
    if wish.salt.len() > MAX_NAME || wish.salted_password.is_empty() {
        let message = format!("it needs a salted password, and a salt of up to {MAX_NAME} bytes");
        return Err(unacceptable(message));
    }
    let credential = scram::credential(hash, &wish.salted_password, &wish.salt, iterations);
    Ok(AccessChange::Credential(user, hash, Some(credential)))
}

impl Decide for AlterUserScramCredentialsRequest {
    fn decide(&self, change: &mut Change, _: i16) -> Result<Self::Response, Refusal> {
        let access = change.image.access();
        let deletions = (self.deletions.iter()).map(|it| (&it.name, delete(access, it)));
        let upsertions = self.upsertions.iter().map(|it| (&it.name, upsert(it)));
        let mut by_user = BTreeMap::new();
        for (user, decision) in deletions.chain(upsertions) {
            let earlier = by_user.remove(user);
            by_user.insert(
                user,
                earlier.map_or(decision, |it: Result<_, _>| it.and(Err(twice()))),
            );
        }
        let mut results = Vec::new();
        for (user, decision) in by_user {
            let done = decision.and_then(|decision| {
                if !access.credentials().contains_key(user.as_str()) {
                    check_room("users", access.credentials().len() + change.records.len())?;
                }
                change.records.push(Record::Access(decision));
                Ok(())
            });
            results
                .push(altered::AlterUserScramCredentialsResult::of(done).with_user(user.clone()));
        }
        Ok(AlterUserScramCredentialsResponse::default().with_results(results))
    }

    fn refuse(&self, refusal: &Refusal, _: i16) -> AlterUserScramCredentialsResponse {
        let deleted = self.deletions.iter().map(|it| &it.name);
        let users: BTreeSet<_> = deleted
            .chain(self.upsertions.iter().map(|it| &it.name))
            .collect();
        let refused = altered::AlterUserScramCredentialsResult::refused(refusal);
        let results = users
            .into_iter()
            .map(|it| refused.clone().with_user(it.clone()));
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}
