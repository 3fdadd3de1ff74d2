//! Talking to the person at the terminal, on standard error so that pipes stay clean.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

use crate::BadUsage;

/// A closed standard error is no reason to fail.
pub fn note(line: impl Display) {
    writeln!(io::stderr(), "{line}").ok();
}

/// Text from a cluster or a file, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let escaped = |c: char| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.into()
        }
    };
    text.chars().map(escaped).collect()
}

#[derive(clap::Args)]
pub struct Consent {
    /// Don't ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless the user agrees to `action`.
    pub fn ask(&self, action: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            io::stdin().is_terminal(),
            BadUsage(format!("to {action}, add --yes"))
        );
        write!(io::stderr(), "Really {action}? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(
            matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
            "nothing was changed"
        );
        Ok(())
    }
}

/// Redraws a progress bar, if there is a terminal. The line ends when all is done.
pub fn progress(done: usize, total: usize, what: &str) {
    const WIDTH: usize = 30;
    if io::stderr().is_terminal() {
        let bar = "#".repeat(WIDTH * done / total.max(1));
        let end = if done == total { "\n" } else { "" };
        write!(
            io::stderr(),
            "\r[{bar:WIDTH$}] {done}/{total} {what}\x1b[K{end}"
        )
        .ok();
    }
}
