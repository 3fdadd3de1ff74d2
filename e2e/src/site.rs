//! The network that a test's programs run in.

use tokio::process::Command;

use crate::kube::Kube;

#[derive(Clone, Debug)]
pub enum Site {
    Loopback,
    Lab(Kube),
}

impl Site {
    /// The address of a server that runs here.
    pub fn ip(&self) -> &'static str {
        match self {
            Self::Loopback => "127.0.0.1",
            Self::Lab(_) => "10.200.0.1",
        }
    }

    /// `program` as it would run here.
    pub fn place(&self, program: Command) -> Command {
        match self {
            Self::Loopback => program,
            Self::Lab(kube) => kube.inside(&program),
        }
    }
}
