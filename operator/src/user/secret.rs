//! A user's Secret: its credentials, and all else that a client needs to connect.

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use ottla_crds::{
    KafkaCluster, KafkaUser, Listener, ListenerType, ROTATE_ANNOTATION, SecretKey,
    UserAuthentication,
};
use uuid::Uuid;

use crate::cluster::{self, Names};
use crate::context::Context;
use crate::pki::Purpose;
use crate::secrets::{self, BUNDLE, CERTIFICATE, KEY, Kept, Place};

const PASSWORD: &str = "password";
const USERNAME: &str = "username";
const BOOTSTRAP: &str = "bootstrap";
const MAX_PASSWORD: usize = 1024;

/// What is in the Secret now.
pub struct Saved {
    pub version: String,
    pub password: Option<String>,
}

pub async fn keep(
    context: &Context,
    user: &KafkaUser,
    cluster: &KafkaCluster,
    listener: &Listener,
) -> Result<Saved> {
    let (names, name) = (Names::new(cluster, &context.site.domain), user.name_any());
    let namespace = &user.namespace().unwrap_or_default();
    let place = Place {
        namespace,
        name: &name,
        cluster: &names.cluster,
        role: "user",
    };
    let mut secret = Kept::read(context, &place).await?;
    secret.belong_to(user.controller_owner_ref(&()));
    if let Some(request) = user.annotations().get(ROTATE_ANNOTATION)
        && secret.annotation(ROTATE_ANNOTATION) != Some(request)
    {
        secret.annotate(ROTATE_ANNOTATION, request);
        [PASSWORD, CERTIFICATE]
            .into_iter()
            .for_each(|key| secret.set(key, None));
    }
    let authorities = cluster::authorities(context, &names).await?;
    let authorities = authorities.context("the cluster has no CA yet")?;
    let purpose = Purpose::User(name.clone());
    let bundle = match &listener.certificate_secret {
        _ if !listener.tls => None,
        Some(own) => read(context, &names.namespace, own, BUNDLE).await?,
        None => Some(authorities.bundle(&purpose)),
    };
    let password = match (user.spec.authentication, &user.spec.password_secret) {
        (UserAuthentication::Tls, _) => None,
        (_, Some(source)) => Some(own_password(context, namespace, source).await?),
        (_, None) => Some(
            secret
                .get(PASSWORD)
                .map_or_else(generate_password, str::to_owned),
        ),
    };
    if password.is_some() {
        [CERTIFICATE, KEY]
            .into_iter()
            .for_each(|key| secret.set(key, None));
    } else {
        let now = Timestamp::now().as_second();
        secret.certify(&authorities, purpose, now, &cluster.spec.certificates)?;
    }
    secret.set(USERNAME, Some(&name));
    secret.set(PASSWORD, password.as_deref());
    secret.set(BUNDLE, bundle.as_deref());
    secret.set(BOOTSTRAP, Some(&bootstrap(cluster, &names, listener)?));
    secret.set(
        "client.properties",
        Some(&properties(&secret, listener.tls)),
    );
    Ok(Saved {
        version: secret.save(context).await?,
        password,
    })
}

fn generate_password() -> String {
    Uuid::new_v4().simple().to_string()
}

async fn read(context: &Context, namespace: &str, name: &str, key: &str) -> Result<Option<String>> {
    let secret = secrets::read_own(context, namespace, name).await?;
    Ok(secrets::text(&secret, key).map(str::to_owned))
}

async fn own_password(context: &Context, namespace: &str, source: &SecretKey) -> Result<String> {
    let SecretKey { name, key } = source;
    let password = read(context, namespace, name, key)
        .await?
        .unwrap_or_default();
    ensure!(
        (1..=MAX_PASSWORD).contains(&password.len()) && !password.contains(char::is_control),
        "key {key} of Secret {name} must hold 1 to {MAX_PASSWORD} bytes, with no line break"
    );
    Ok(password)
}

fn bootstrap(cluster: &KafkaCluster, names: &Names, listener: &Listener) -> Result<String> {
    if listener.r#type == ListenerType::Internal {
        return Ok(names.address(&names.bootstrap(), listener.port));
    }
    let mut known = cluster.status.iter().flat_map(|status| &status.listeners);
    let found = known
        .find(|it| it.name == listener.name)
        .map(|it| it.bootstrap.clone());
    found.with_context(|| format!("listener {} has no address yet", listener.name))
}

/// The settings of Kafka's Java client, which need no other file.
fn properties(secret: &Kept, is_encrypted: bool) -> String {
    let protocol = match (secret.get(PASSWORD), is_encrypted) {
        (Some(_), true) => "SASL_SSL",
        (Some(_), false) => "SASL_PLAINTEXT",
        (None, _) => "SSL",
    };
    let login = secret
        .get(USERNAME)
        .zip(secret.get(PASSWORD))
        .map(|(user, password)| {
            let password = password.replace('\\', "\\\\").replace('"', "\\\"");
            let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
            format!("{module} required username=\"{user}\" password=\"{password}\";")
        });
    let settings = [
        ("bootstrap.servers", secret.get(BOOTSTRAP)),
        ("security.protocol", Some(protocol)),
        ("sasl.mechanism", login.as_ref().and(Some("SCRAM-SHA-512"))),
        ("sasl.jaas.config", login.as_deref()),
        ("ssl.truststore.type", secret.get(BUNDLE).and(Some("PEM"))),
        ("ssl.truststore.certificates", secret.get(BUNDLE)),
        ("ssl.keystore.type", secret.get(KEY).and(Some("PEM"))),
        ("ssl.keystore.certificate.chain", secret.get(CERTIFICATE)),
        ("ssl.keystore.key", secret.get(KEY)),
    ];
    let lines = settings
        .into_iter()
        .filter_map(|(name, value)| Some((name, escape(value?))));
    lines
        .map(|(name, value)| format!("{name}={value}\n"))
        .collect()
}

/// A value as `java.util.Properties` reads it from a stream, which is not UTF-8.
fn escape(value: &str) -> String {
    let escaped = value.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(b'\n') => "\\n".to_owned(),
        Ok(b'\\') => "\\\\".to_owned(),
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    escaped.collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    #[test]
    fn a_password_stays_one_value_whatever_it_holds() {
        let place = Place {
            namespace: "n",
            name: "u",
            cluster: "c",
            role: "user",
        };
        let mut secret = Kept::new(&place, None).unwrap();
        for (key, value) in [(USERNAME, "u"), (PASSWORD, "a\"\\é"), (BUNDLE, "x\ny\n")] {
            secret.set(key, Some(value));
        }
        let written = properties(&secret, true);
        assert!(
            written.contains(r#"username="u" password="a\\"\\\\\u00e9";"#),
            "{written}"
        );
        assert!(
            written.ends_with("ssl.truststore.certificates=x\\ny\\n\n"),
            "{written}"
        );
    }

    #[test]
    fn a_strangers_secret_of_the_same_name_is_left_alone() {
        let place = Place {
            namespace: "n",
            name: "u",
            cluster: "c",
            role: "user",
        };
        let error = Kept::new(&place, Some(Secret::default())).err().unwrap();
        assert!(error.to_string().starts_with("a Secret named u exists"));
    }
}
