//! The listeners for Kafka's clients, as the flags describe them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use ottla_node::PEER_LISTENER;
use ottla_tls::{Acceptor, Live};

use crate::config::{dialable, distinct};
use crate::{Address, ConfigError};

pub const DEFAULT_LISTENER: &str = "plain";
const DEFAULT_PORT: u16 = 9092;

/// Each is a list of values by listener name.
#[derive(Clone, Debug, Default)]
pub struct ListenerFlags {
    pub listen: Vec<(String, Address)>,
    pub advertise: Vec<(String, Address)>,
    pub tls: Vec<(String, PathBuf)>,
    pub client_ca: Vec<(String, PathBuf)>,
    pub authentication: Vec<(String, Login)>,
}

/// How a listener's clients show who they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    /// They don't, and may do everything.
    None,
    Scram,
    Tls,
}

impl FromStr for Login {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        match text {
            "none" => Ok(Self::None),
            "scram" => Ok(Self::Scram),
            "tls" => Ok(Self::Tls),
            _ => Err(ConfigError::Login(text.to_owned())),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Listener {
    pub name: Arc<str>,
    pub bind: Address,
    pub advertised: Address,
    pub tls: Option<Live<Acceptor>>,
    pub login: Login,
}

impl ListenerFlags {
    /// `advertised` is from the config file.
    pub(crate) fn resolve(
        &self,
        is_broker: bool,
        mut advertised: BTreeMap<String, Address>,
    ) -> Result<Vec<Listener>, ConfigError> {
        let mut bound = distinct("--listen", &self.listen)?;
        match (is_broker, bound.is_empty()) {
            (true, true) => {
                bound.extend([(DEFAULT_LISTENER.into(), Address::loopback(DEFAULT_PORT))])
            }
            (false, false) => return Err(ConfigError::ListenerWithoutBroker),
            _ => {}
        }
        advertised.extend(distinct("--advertise", &self.advertise)?);
        let tls = distinct("--tls", &self.tls)?;
        let client_ca = distinct("--client-ca", &self.client_ca)?;
        let logins = distinct("--authentication", &self.authentication)?;
        // A misspelt name must not leave the real listener open.
        let named = advertised.keys().chain(tls.keys()).chain(client_ca.keys());
        if let Some(name) = named
            .chain(logins.keys())
            .find(|name| !bound.contains_key(*name))
        {
            return Err(ConfigError::UnknownListener(name.clone()));
        }
        let listener = |(name, bind): (String, Address)| {
            check_name(&name)?;
            let address = advertised.get(&name).unwrap_or(&bind).clone();
            let advertised = dialable(address, format!("--advertise {name}=HOST:PORT"))?;
            let login = logins.get(&name).copied().unwrap_or(Login::None);
            let (wanted, has_ca) = (login == Login::Tls, client_ca.contains_key(&name));
            if wanted != has_ca || (wanted && !tls.contains_key(&name)) {
                return Err(ConfigError::MutualTls(name));
            }
            let tls = tls
                .get(&name)
                .map(|dir| Live::listener(dir, client_ca.get(&name).cloned()));
            let flag = format!("--tls {name}");
            let tls = tls
                .transpose()
                .map_err(|cause| ConfigError::Tls { flag, cause })?;
            Ok(Listener {
                name: name.into(),
                bind,
                advertised,
                tls,
                login,
            })
        };
        bound.into_iter().map(listener).collect()
    }
}

fn check_name(name: &str) -> Result<(), ConfigError> {
    let plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !plain || !(1..=63).contains(&name.len()) || name == PEER_LISTENER {
        return Err(ConfigError::ListenerName(name.to_owned()));
    }
    Ok(())
}
