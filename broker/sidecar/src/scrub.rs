//! Pacing the broker's scrubbing. The broker reads, checks and repairs its own files.

use std::time::{Duration, Instant};

use ottla_client::Client;
use ottla_metadata::backup::{Scrubbed, Step};

use crate::brokers::call;
use crate::status::{Board, Scrub};
use crate::{Config, Result};

const TICK: Duration = Duration::from_secs(1);

pub async fn pace(config: &Config, board: &Board) {
    let mut client = config.broker.client();
    // When the pass began, and how many the broker had finished by then.
    let mut pass: Option<(Instant, u64)> = None;
    loop {
        let step = async {
            let seen = ask(&mut client, 0).await?;
            let is_resting = |(began, passes): (Instant, u64)| {
                seen.passes > passes && began.elapsed() < config.scrub_interval
            };
            if !pass.is_some_and(is_resting) {
                pass = pass.filter(|(_, passes)| *passes == seen.passes);
                pass.get_or_insert((Instant::now(), seen.passes));
                ask(&mut client, config.scrub_bytes_per_second).await?;
            }
            Ok::<_, crate::Error>(seen)
        };
        let seen = step
            .await
            .inspect_err(|_| client = config.broker.client())
            .ok();
        board.update(|status| {
            status.broker_up = seen.is_some();
            if let Some(Scrubbed {
                bytes,
                passes,
                faults,
                damaged,
            }) = seen
            {
                status.scrub = Scrub {
                    bytes,
                    passes,
                    faults,
                    damaged_partitions: damaged,
                };
            }
        });
        tokio::time::sleep(TICK).await;
    }
}

async fn ask(client: &mut Client, bytes: u64) -> Result<Scrubbed> {
    let answer = call(client.any().await?, 0, Step::Scrub(bytes)).await?;
    Ok(answer.scrubbed.unwrap_or_default())
}
