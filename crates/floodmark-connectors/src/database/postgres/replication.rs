//! A connection in PostgreSQL's streaming replication protocol, which `tokio-postgres` does not speak.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use floodmark_base::error;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;

use super::{SETTINGS, server_failure, tls_connector};
use crate::database::address::{Address, TlsMode};
use crate::database::connection::{Attempt, Failure};

const READ_BYTES: usize = 256 << 10;
/// A message's tag and length.
const HEADER_BYTES: usize = 5;

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub(super) struct Replication {
    stream: Box<dyn Stream>,
    socket: TcpStream,
    wait: Duration,
    received: BytesMut,
    buffer: Box<[u8]>,
}

fn connect_socket(address: &Address) -> std::io::Result<TcpStream> {
    let mut socket = Err(ErrorKind::NotFound.into());
    for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, address.connect_timeout));
    }
    socket
}

fn negotiate_tls(address: &Address, mut socket: TcpStream) -> Attempt<Box<dyn Stream>> {
    let mut answer = [0];
    if address.tls_mode() > TlsMode::Disable {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request)?;
        socket.read_exact(&mut answer)?;
    }
    match answer {
        [b'S'] => Ok(Box::new(
            tls_connector(address)?
                .connect(&address.host, socket)
                .map_err(|cause| Failure::Transient(cause.to_string()))?,
        )),
        _ if address.tls_mode() > TlsMode::Prefer => {
            Err(error!(Invalid, "the server does not support TLS").into())
        }
        _ => Ok(Box::new(socket)),
    }
}

impl Replication {
    /// Logs in and runs `START_REPLICATION`.
    pub(super) fn start(address: &Address, command: &str) -> Attempt<Self> {
        let socket = connect_socket(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(address.connect_timeout))?;
        let stream = negotiate_tls(address, socket.try_clone()?)?;
        let mut this = Self {
            stream,
            socket,
            wait: address.connect_timeout,
            received: BytesMut::new(),
            buffer: vec![0; READ_BYTES].into(),
        };
        let own = [
            ("user", address.user.as_str()),
            ("database", &address.database),
            ("application_name", &address.application),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
            // A job that is held back reads and answers nothing.
            ("wal_sender_timeout", "0"),
        ];
        this.send(|out| frontend::startup_message(own.into_iter().chain(SETTINGS), out))?;
        this.log_in(address)?;
        this.expect(b'Z')?;
        this.send(|out| frontend::query(command, out))?;
        this.expect(b'W').map(|_| this)
    }

    fn log_in(&mut self, address: &Address) -> Attempt<()> {
        let (user, password) = (address.user.as_bytes(), address.password.as_bytes());
        let mut scram = sasl::ScramSha256::new(password, sasl::ChannelBinding::unsupported());
        loop {
            let mut request = self.expect(b'R')?;
            match request.try_get_u32().map_err(std::io::Error::from)? {
                0 => return Ok(()),
                3 => self.send(|out| frontend::password_message(password, out))?,
                5 => {
                    let salt = request.try_get_u32().map_err(std::io::Error::from)?.to_be_bytes();
                    self.send(|out| {
                        frontend::password_message(md5_hash(user, password, salt).as_bytes(), out)
                    })?;
                }
                10 => self
                    .send(|out| frontend::sasl_initial_response(sasl::SCRAM_SHA_256, scram.message(), out))?,
                11 => self.send(|out| {
                    scram.update(&request).and_then(|()| frontend::sasl_response(scram.message(), out))
                })?,
                12 => scram.finish(&request)?,
                _ => {
                    return Err(error!(
                        Unsupported,
                        "the server asks for a way of logging in other than a password or a certificate"
                    )
                    .into());
                }
            }
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Attempt<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        Ok(self.stream.write_all(&message)?)
    }

    /// Passes over other messages.
    fn expect(&mut self, wanted: u8) -> Attempt<Bytes> {
        loop {
            match self.next_message()? {
                Some((tag, body)) if tag == wanted => return Ok(body),
                None if !self.receive(self.wait)? => {
                    return Err(Failure::Transient(format!("no answer within {:?}", self.wait)));
                }
                _ => {}
            }
        }
    }

    /// Tells whether anything has come in time.
    pub(super) fn receive(&mut self, wait: Duration) -> Attempt<bool> {
        if std::mem::replace(&mut self.wait, wait) != wait {
            self.socket.set_read_timeout(Some(wait))?;
        }
        match self.stream.read(&mut self.buffer) {
            Ok(0) => Err(Failure::Transient("the server has closed the connection".to_owned())),
            Ok(count) => {
                self.received.extend_from_slice(&self.buffer[..count]);
                Ok(true)
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(false),
            Err(cause) => Err(cause.into()),
        }
    }

    fn next_message(&mut self) -> Attempt<Option<(u8, Bytes)>> {
        let Some(&[tag, ref length @ ..]) = self.received.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let end = (1 + u32::from_be_bytes(*length) as usize).max(HEADER_BYTES);
        if self.received.len() < end {
            return Ok(None);
        }
        let mut body = self.received.split_to(end).freeze();
        body.advance(HEADER_BYTES);
        if tag != b'E' {
            return Ok(Some((tag, body)));
        }
        let field = |name| {
            body.split(|byte| *byte == 0)
                .find_map(|field| field.strip_prefix(&[name]))
                .map(String::from_utf8_lossy)
                .unwrap_or_default()
        };
        Err(server_failure(&field(b'C'), field(b'M').into_owned()))
    }

    /// The next message of the stream, if all of it has been received.
    pub(super) fn next_data(&mut self) -> Attempt<Option<Bytes>> {
        loop {
            match self.next_message()? {
                Some((b'c' | b'C', _)) => {
                    return Err(Failure::Transient("the server is shutting down".to_owned()));
                }
                Some((tag, _)) if tag != b'd' => {}
                message => return Ok(message.map(|(_, body)| body)),
            }
        }
    }

    /// The server may discard its log up to `confirmed`, unless that is 0.
    pub(super) fn send_status(&mut self, received: u64, confirmed: u64) -> Attempt<()> {
        let (applied, clock) = (0u64, 0u64);
        let positions = [received, confirmed, applied, clock].map(u64::to_be_bytes);
        let status = [b"r", positions.as_flattened(), &[0]].concat();
        self.send(|out| frontend::CopyData::new(&status[..]).map(|data| data.write(out)))
    }
}
