//! A connection to a broker: to its plain listener, or to the one with TLS and SCRAM.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Result;
use ottla_client::{Client, Connection, Credentials, Error, Mechanism, Options};
use ottla_e2e::Cluster;
use ottla_metadata::access::ScramHash;
use ottla_tls::Connector;
use tokio::runtime::Handle;

pub const PATIENCE: Duration = Duration::from_secs(40);
const PASSWORD: &str = "differential";

/// Who a connection is from.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// A client of the plain listener, which may do everything.
    #[default]
    Admin,
    /// A client of the other listener that has not logged in.
    Stranger,
    User(String),
}

pub struct Broker {
    plain: String,
    secure: String,
    tls: Connector,
    runtime: Handle,
}

pub enum Line {
    Plain(TcpStream),
    Secure(Box<Connection>, Handle),
}

impl Broker {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            plain: cluster.bootstrap(),
            secure: cluster.secure_bootstrap(),
            tls: Connector::client(None, fs::read(cluster.certificates().join("ca.crt"))?)?,
            runtime: Handle::current(),
        })
    }

    pub fn add_user(&self, name: &str) {
        let mut client = Client::new([self.plain.clone()], options());
        let added = self.runtime.block_on(client.set_password(name, PASSWORD));
        added.expect("the user is added");
    }

    pub fn dial(&self, party: &Party) -> Line {
        let user = match party {
            Party::Admin => {
                let stream = TcpStream::connect(&self.plain).expect("the broker listens");
                stream.set_nodelay(true).unwrap();
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                return Line::Plain(stream);
            }
            Party::Stranger => None,
            Party::User(name) => Some(name),
        };
        let options = Options {
            tls: Some(self.tls.clone()),
            sasl: user.map(|user| Credentials {
                mechanism: Mechanism::Scram(ScramHash::Sha512),
                user: user.clone(),
                password: PASSWORD.to_owned(),
            }),
            ..options()
        };
        let opened = (self.runtime).block_on(Connection::open(&self.secure, &options));
        Line::Secure(opened.expect("it logs in").into(), self.runtime.clone())
    }
}

impl Line {
    /// A broker that has closed the connection shows as that when the reply is read.
    pub fn send(&mut self, frame: Vec<u8>) {
        match self {
            Self::Plain(stream) => {
                let len = (frame.len() as i32).to_be_bytes();
                let _ = stream.write_all(&[&len, &*frame].concat());
            }
            Self::Secure(connection, runtime) => {
                let _ = runtime.block_on(connection.send_frame(frame.into()));
            }
        }
    }

    /// A broker that stays silent gives `WouldBlock`.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain(stream) => {
                let mut len = [0; 4];
                stream.read_exact(&mut len)?;
                let mut frame = vec![0; u32::from_be_bytes(len) as usize];
                stream.read_exact(&mut frame)?;
                Ok(frame)
            }
            Self::Secure(connection, runtime) => match runtime.block_on(connection.read_frame()) {
                Ok(frame) => Ok(frame.into()),
                Err(Error::TimedOut { .. }) => Err(ErrorKind::WouldBlock.into()),
                Err(error) => Err(io::Error::other(error)),
            },
        }
    }
}

fn options() -> Options {
    Options {
        connect_timeout: PATIENCE,
        timeout: PATIENCE,
        ..Options::default()
    }
}
