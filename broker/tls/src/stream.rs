//! A connection that may or may not be encrypted.

use std::io;

use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// What is written to it must be flushed.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub fn tcp(stream: &Stream) -> &TcpStream {
    match stream {
        Either::Left(tcp) => tcp,
        Either::Right(tls) => tls.get_ref().0,
    }
}

pub(crate) fn certificate(stream: &Stream) -> Option<&CertificateDer<'static>> {
    match stream {
        Either::Left(_) => None,
        Either::Right(tls) => tls.get_ref().1.peer_certificates()?.first(),
    }
}

/// The subject of the other end's verified certificate, as in `CN=shop,O=Example`.
pub fn subject(stream: &Stream) -> Option<String> {
    let certificate = Certificate::from_der(certificate(stream)?).ok()?;
    Some(certificate.tbs_certificate().subject().to_string()).filter(|name| !name.is_empty())
}

/// Takes the socket and the session away from tokio, for another thread to go on with.
pub fn into_std(
    stream: Stream,
) -> io::Result<(std::net::TcpStream, Option<Box<rustls::Connection>>)> {
    fn parts(
        (tcp, session): (TcpStream, impl Into<rustls::Connection>),
    ) -> (TcpStream, Option<Box<rustls::Connection>>) {
        (tcp, Some(Box::new(session.into())))
    }
    let (tcp, session) = match stream {
        Either::Left(tcp) => (tcp, None),
        Either::Right(tls) => match *tls {
            TlsStream::Client(tls) => parts(tls.into_inner()),
            TlsStream::Server(tls) => parts(tls.into_inner()),
        },
    };
    Ok((tcp.into_std()?, session))
}
