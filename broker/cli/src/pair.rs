//! Flag values of the form `NAME=VALUE`.

use std::str::FromStr;

use anyhow::{Context, Result};
use ottla_server::{Address, DEFAULT_LISTENER, Id};
use ottla_wire::NodeId;

pub fn setting(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub fn of_listener<T>(text: &str) -> Result<(String, T)>
where
    T: FromStr<Err: Into<anyhow::Error>>,
{
    let (name, value) = text.split_once('=').unwrap_or((DEFAULT_LISTENER, text));
    Ok((name.to_owned(), value.parse().map_err(Into::into)?))
}

pub fn seed(text: &str) -> Result<(NodeId, Address)> {
    let (id, address) = text.split_once('=').context("write ID=HOST:PORT")?;
    Ok((node_id(id)?, address.parse()?))
}

pub fn node_id(text: &str) -> Result<NodeId> {
    Ok(text.parse::<Id>()?.0)
}
