//! Certificates that follow their files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use crate::{Acceptor, Error, Identity, Peer};

const RECHECK: Duration = Duration::from_secs(1);

type Contents = Vec<Vec<u8>>;

/// What was last built from some files. They are read again when it is used, so an idle node
/// does nothing, and files that are unusable or half renewed leave the last good value in force.
#[derive(Clone)]
pub struct Live<T> {
    paths: Arc<[PathBuf]>,
    build: fn(&Contents) -> Result<T, Error>,
    state: Arc<Mutex<State<T>>>,
}

struct State<T> {
    value: T,
    /// The files as last seen, good or not.
    seen: Option<Contents>,
    checked: Instant,
}

fn read(paths: &[PathBuf]) -> Result<Contents, Error> {
    let read = |path: &PathBuf| {
        fs::read(path).map_err(|cause| Error::Read {
            path: path.clone(),
            cause,
        })
    };
    paths.iter().map(read).collect()
}

/// The names that a Kubernetes TLS Secret has.
fn identity_files(dir: &Path, ca: Option<PathBuf>) -> Arc<[PathBuf]> {
    [dir.join("tls.crt"), dir.join("tls.key")]
        .into_iter()
        .chain(ca)
        .collect()
}

impl Live<Acceptor> {
    /// From `tls.crt` and `tls.key` in `dir`.
    pub fn listener(dir: &Path, client_ca: Option<PathBuf>) -> Result<Self, Error> {
        Self::open(identity_files(dir, client_ca), |pem| {
            Acceptor::new(
                &Identity::from_pem(&pem[0], &pem[1])?,
                pem.get(2).map(Vec::as_slice),
            )
        })
    }
}

impl Live<Peer> {
    /// From `tls.crt`, `tls.key` and `ca.crt` in `dir`.
    pub fn peer(dir: &Path) -> Result<Self, Error> {
        Self::open(identity_files(dir, Some(dir.join("ca.crt"))), |pem| {
            Peer::new(&Identity::from_pem(&pem[0], &pem[1])?, &pem[2])
        })
    }
}

impl<T: Clone> Live<T> {
    fn open(
        paths: Arc<[PathBuf]>,
        build: fn(&Contents) -> Result<T, Error>,
    ) -> Result<Self, Error> {
        let contents = read(&paths)?;
        let state = State {
            value: build(&contents)?,
            seen: Some(contents),
            checked: Instant::now(),
        };
        Ok(Self {
            paths,
            build,
            state: Arc::new(Mutex::new(state)),
        })
    }

    pub fn get(&self) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.checked.elapsed() > RECHECK {
            state.checked = Instant::now();
            self.reload(&mut state);
        }
        state.value.clone()
    }

    fn reload(&self, state: &mut State<T>) {
        let contents = read(&self.paths);
        if contents.as_ref().ok() == state.seen.as_ref() {
            return;
        }
        state.seen = contents.as_ref().ok().cloned();
        let certificate = &self.paths[0];
        match contents.and_then(|contents| (self.build)(&contents)) {
            Ok(value) => {
                tracing::info!(?certificate, "reloaded the certificates");
                state.value = value;
            }
            Err(error) => tracing::warn!(?certificate, "keeping the last certificates: {error}"),
        }
    }
}

impl<T> fmt::Debug for Live<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Live").field(&self.paths).finish()
    }
}
