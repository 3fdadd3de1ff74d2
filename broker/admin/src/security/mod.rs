//! ACLs, SCRAM credentials and quotas.

mod acls;
mod credentials;
mod quotas;

use ottla_metadata::Refusal;
use ottla_wire::ErrorCode;

use crate::reply::invalid_request;

/// The most ACLs, the most users and the most quotas that a cluster has.
const MAX_ENTRIES: usize = 100_000;
/// The longest principal, user, client id, host or resource name that is stored.
const MAX_NAME: usize = 1024;

fn check_name(what: &str, name: &str) -> Result<String, Refusal> {
    if name.is_empty() || name.len() > MAX_NAME {
        return Err(invalid_request(format!(
            "{what} takes 1 to {MAX_NAME} bytes"
        )));
    }
    Ok(name.to_owned())
}

fn check_room(what: &str, count: usize) -> Result<(), Refusal> {
    if count < MAX_ENTRIES {
        return Ok(());
    }
    let message = format!("a cluster may have at most {MAX_ENTRIES} {what}");
    Err(Refusal::new(ErrorCode::PolicyViolation, message))
}
