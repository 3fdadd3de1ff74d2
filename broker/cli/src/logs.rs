//! A broker's log, on standard error.

use std::io::{self, IsTerminal};

use anyhow::Result;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::BadUsage;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Logs from `level` up, unless `RUST_LOG` says otherwise.
pub fn start(format: Format, level: &str) -> Result<()> {
    let wanted = std::env::var("RUST_LOG").unwrap_or_default();
    // openraft reports each failed call as an error. We report what matters of that ourselves.
    let filter = format!("{level},openraft=off,{wanted}");
    let filter = filter.trim_end_matches(',').parse::<Targets>();
    let filter = filter.map_err(|error| BadUsage(format!("RUST_LOG: {error}")))?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .try_init()?)
}
