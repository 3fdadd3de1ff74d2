//! The parts of a broker's pod that protect its ports.
//!
//! They are all flags, so no stale file can open a listener. The certificates are mounted, and the
//! broker follows them as they change.

use ottla_crds::{Authentication, Listener};
use serde_json::{Value, json};

use crate::cluster::names::Names;
use crate::secrets::BUNDLE;

const TLS_DIR: &str = "/etc/ottla-tls";
pub const PEER_DIR: &str = "/etc/ottla-tls/peer";

fn login(listener: &Listener) -> &'static str {
    match listener.authentication {
        Authentication::ScramSha512 => "scram",
        Authentication::Tls => "tls",
        Authentication::None => "none",
    }
}

/// The label of the pods that protect this port as the listener asks.
pub fn protection_label(listener: &Listener) -> (String, String) {
    let transport = if listener.tls { "tls" } else { "plaintext" };
    (
        format!("ottla.dev/port-{}", listener.port),
        format!("{transport}.{}", login(listener)),
    )
}

fn volume_of(listener: &Listener) -> String {
    match listener.certificate_secret {
        Some(_) => format!("own-{}", listener.name),
        None => "listener".to_owned(),
    }
}

/// Each Secret's volume, and its mount.
pub fn volumes(names: &Names, listeners: &[Listener]) -> (Vec<Value>, Vec<Value>) {
    let ours = [
        ("peer".to_owned(), names.peer_tls()),
        ("listener".to_owned(), names.listener_tls()),
    ];
    let own = listeners
        .iter()
        .filter_map(|it| Some((volume_of(it), it.certificate_secret.clone()?)));
    let pair = |(name, secret): (String, String)| {
        let volume = json!({"name": name, "secret": {"secretName": secret, "defaultMode": 0o440}});
        (
            volume,
            json!({"name": name, "mountPath": format!("{TLS_DIR}/{name}"), "readOnly": true}),
        )
    };
    ours.into_iter().chain(own).map(pair).unzip()
}

pub fn arguments(listeners: &[Listener]) -> Vec<String> {
    let mut arguments = vec![format!("--peer-tls={PEER_DIR}")];
    for listener in listeners {
        let name = &listener.name;
        arguments.push(format!("--authentication={name}={}", login(listener)));
        if listener.tls {
            arguments.push(format!("--tls={name}={TLS_DIR}/{}", volume_of(listener)));
        }
        if listener.authentication == Authentication::Tls {
            arguments.push(format!("--client-ca={name}={TLS_DIR}/listener/{BUNDLE}"));
        }
    }
    arguments
}
