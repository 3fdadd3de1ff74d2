//! TLS and login settings from a `client.properties`, under Java's names or librdkafka's.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use java_properties::PropertiesIter;
use ottla_client::{Credentials, Mechanism};
use ottla_server::Address;
use ottla_tls::{Connector, Identity};
use regex::Regex;

/// No error quotes a value that could be a secret.
pub struct Properties(HashMap<String, String>);

fn secures(name: &str) -> bool {
    name.starts_with("ssl.") || name.starts_with("sasl.")
}

fn is_ours(name: &str) -> bool {
    secures(name) || name == "bootstrap.servers" || name == "security.protocol"
}

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&fs::read_to_string(path)?)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut values = HashMap::new();
        let bytes = text.trim_start_matches('\u{feff}').as_bytes();
        PropertiesIter::new_with_encoding(bytes, encoding_rs::UTF_8).read_into(|name, value| {
            values.insert(name, value.trim().to_owned());
        })?;
        let file = Self(values);
        // As in Java, quotes are part of a value. Only a name or a password could mean that.
        let quoted = file.0.iter().filter(|(name, value)| {
            let may_quote = name.ends_with("password") || name.ends_with("username");
            !may_quote && is_ours(name) && value.starts_with(['"', '\''])
        });
        if let Some(name) = quoted.map(|(name, _)| name).min() {
            bail!("the value of {name} is in quotes: remove them");
        }
        Ok(file)
    }

    fn get(&self, names: &[&str]) -> Option<&str> {
        let mut values = names.iter().filter_map(|name| self.0.get(*name));
        values.find(|value| !value.is_empty()).map(String::as_str)
    }

    pub fn bootstrap(&self) -> Result<Vec<Address>> {
        let list = self.get(&["bootstrap.servers"]).unwrap_or_default();
        let addresses = list.split(',').map(str::trim).filter(|it| !it.is_empty());
        let addresses: Result<_, _> = addresses.map(str::parse).collect();
        addresses.context("bootstrap.servers")
    }

    /// Whether to use SASL, and whether to use TLS.
    fn protocol(&self) -> Result<(bool, bool)> {
        let is_secured = self.0.keys().any(|name| secures(name));
        Ok(
            match self
                .get(&["security.protocol"])
                .map(str::to_uppercase)
                .as_deref()
            {
                None if is_secured => bail!("it lacks security.protocol"),
                None | Some("PLAINTEXT") => (false, false),
                Some("SSL") => (false, true),
                Some("SASL_PLAINTEXT") => (true, false),
                Some("SASL_SSL") => (true, true),
                Some(_) => {
                    bail!("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
                }
            },
        )
    }

    pub fn credentials(&self) -> Result<Option<Credentials>> {
        if !self.protocol()?.0 {
            return Ok(None);
        }
        let name = self
            .get(&["sasl.mechanism", "sasl.mechanisms"])
            .unwrap_or_default();
        let mechanism = Mechanism::ALL
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(name));
        let mechanism =
            mechanism.context("sasl.mechanism must be SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")?;
        let (user, password) = (
            self.login_option("username")?,
            self.login_option("password")?,
        );
        Ok(Some(Credentials {
            mechanism,
            user,
            password,
        }))
    }

    fn login_option(&self, name: &str) -> Result<String> {
        if let Some(value) = self.get(&[&format!("sasl.{name}")]) {
            return Ok(value.to_owned());
        }
        let option =
            Regex::new(r#"(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))"#)?;
        let jaas = self.get(&["sasl.jaas.config"]).unwrap_or_default();
        let mut options = option.captures_iter(jaas).map(|found| found.extract().1);
        let [_, value] = options.find(|[key, _]| *key == name).with_context(|| {
            format!("it has neither sasl.{name} nor a {name} in sasl.jaas.config")
        })?;
        Ok(Regex::new(r"\\(.)")?.replace_all(value, "$1").into_owned())
    }

    /// PEM that is written out under one of `inline`, or is in a file that one of `files` names.
    fn pem(&self, inline: &[&str], files: &[&str]) -> Result<Option<String>> {
        let text = match (self.get(inline), self.get(files)) {
            (Some(text), _) => text.to_owned(),
            (None, Some(path)) => fs::read_to_string(path).with_context(|| {
                format!("could not read {path:?} as PEM (JKS and PKCS12 are not supported)")
            })?,
            (None, None) => return Ok(None),
        };
        // Continued lines are joined into one, which Java's parser takes and ours does not.
        let boundary = Regex::new(r"\s*(-----(?:BEGIN|END) [A-Z ]+-----)\s*")?;
        Ok(Some(boundary.replace_all(&text, "\n$1\n").into_owned()))
    }

    pub fn connector(&self) -> Result<Option<Connector>> {
        if !self.protocol()?.1 {
            return Ok(None);
        }
        let keystore = "ssl.keystore.location";
        let chain = ["ssl.keystore.certificate.chain", "ssl.certificate.pem"];
        let chain = self.pem(&chain, &["ssl.certificate.location", keystore])?;
        let key = self.pem(
            &["ssl.keystore.key", "ssl.key.pem"],
            &["ssl.key.location", keystore],
        )?;
        ensure!(
            chain.is_some() == key.is_some(),
            "a client certificate and its key go together"
        );
        let identity = chain
            .zip(key)
            .map(|(chain, key)| Identity::from_pem(chain, key));
        let inline = ["ssl.truststore.certificates", "ssl.ca.pem"];
        let ca = self.pem(&inline, &["ssl.truststore.location", "ssl.ca.location"])?;
        let ca = ca.context("name the CA bundle in ssl.truststore.location or ssl.ca.location")?;
        Ok(Some(Connector::client(identity.transpose()?.as_ref(), ca)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(lines: &str) -> Result<(String, String)> {
        let head = "\u{feff}security.protocol = sasl_ssl \r\nsasl.mechanism: SCRAM-SHA-512\r\n";
        let credentials = Properties::parse(&format!("{head}{lines}"))?.credentials()?;
        credentials
            .map(|it| (it.user, it.password))
            .context("no login")
    }

    #[test]
    fn a_login_is_read_in_javas_form_and_in_librdkafkas() {
        let cases = [
            ("sasl.username=shop\nsasl.password=é=1", "é=1"),
            (
                "sasl.jaas.config=M required \\\n  username=\"shop\" \\\n  password=\"a b;\";",
                "a b;",
            ),
            (
                r#"sasl.jaas.config=M required password="username=\\"x\\"" username=shop;"#,
                "username=\"x\"",
            ),
            (
                "sasl.jaas.config=M required username='shop' password='p';",
                "p",
            ),
        ];
        for (lines, password) in cases {
            assert_eq!(
                login(lines).unwrap(),
                ("shop".to_owned(), password.to_owned())
            );
        }
    }

    #[test]
    fn quotes_are_refused_except_in_a_name_or_a_password() {
        let refusal = Properties::parse("security.protocol=\"SSL\"")
            .err()
            .unwrap();
        assert!(refusal.to_string().contains("protocol is in quotes"));
        let quoted = login("sasl.username=shop\nsasl.password=\"p\"\nclient.id='x'");
        assert_eq!(quoted.unwrap().1, "\"p\"");
    }

    #[test]
    fn settings_that_would_leave_the_connection_open_or_unusable_are_refused() {
        assert!(
            login("sasl.username=shop")
                .unwrap_err()
                .to_string()
                .contains("sasl.password")
        );
        let forgetful = Properties::parse("ssl.ca.location=ca.crt").unwrap();
        assert!(
            forgetful
                .connector()
                .unwrap_err()
                .to_string()
                .contains("security.protocol")
        );
    }
}
