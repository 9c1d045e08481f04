//! One connection to a broker: opened, secured, logged in, and then one request at a time.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use openssl::ssl::{ErrorCode, HandshakeError};

use super::Trouble;
use super::settings::{Address, Settings, Tls};

/// A request, and the version of it that is sent.
pub type Api = (ApiKey, i16);

/// The first version that reports a diverged log (Kafka 2.8), and the last that knows topics by name.
pub const FETCH: Api = (ApiKey::Fetch, 12);
pub const METADATA: Api = (ApiKey::Metadata, 9);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// librdkafka's default, unless the fetch size is larger.
const MAX_REPLY_BYTES: usize = 100_000_000;

/// Opens connections, and can break them all at once.
pub struct Dialer {
    pub settings: Settings,
    /// `None` after hanging up.
    sockets: Mutex<Option<Vec<Weak<TcpStream>>>>,
}

pub struct Connection {
    stream: Box<dyn Stream>,
    /// Lets the dialer shut the stream down while this lives.
    _socket: Arc<TcpStream>,
    client_id: StrBytes,
    max_reply_bytes: usize,
    requests: i32,
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

impl Dialer {
    pub fn new(settings: Settings) -> Self {
        Self { settings, sockets: Mutex::new(Some(Vec::new())) }
    }

    pub fn connect(&self, (host, port): &Address) -> Result<Connection, Trouble> {
        let settings = &self.settings;
        let mut socket = Err(io::Error::from(io::ErrorKind::NotFound));
        for address in (host.as_str(), *port).to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_LIMIT));
        }
        let socket = socket?;
        let patience = Some(settings.timeout + Duration::from_millis(settings.wait_ms.unsigned_abs().into()));
        socket.set_nodelay(true).and(socket.set_read_timeout(patience)).and(socket.set_write_timeout(patience))?;
        let handle = Arc::new(socket.try_clone()?);
        self.remember(&handle)?;
        let mut connection = Connection {
            stream: match &settings.tls {
                Some(tls) => secure(tls, host, socket)?,
                None => Box::new(socket),
            },
            _socket: handle,
            client_id: settings.client_id.clone().into(),
            max_reply_bytes: MAX_REPLY_BYTES.max(2 * settings.max_bytes.unsigned_abs() as usize),
            requests: 0,
        };
        connection.check_versions()?;
        settings.login.iter().try_for_each(|login| login.perform(&mut connection))?;
        Ok(connection)
    }

    /// Fails every request that is under way, and every later one.
    pub fn hang_up(&self) {
        let sockets = self.sockets.lock().unwrap_or_else(PoisonError::into_inner).take();
        sockets.iter().flatten().filter_map(Weak::upgrade).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    fn remember(&self, socket: &Arc<TcpStream>) -> io::Result<()> {
        let mut sockets = self.sockets.lock().unwrap_or_else(PoisonError::into_inner);
        let sockets = sockets.as_mut().ok_or(io::ErrorKind::ConnectionAborted)?;
        sockets.retain(|socket| socket.strong_count() > 0);
        sockets.push(Arc::downgrade(socket));
        Ok(())
    }
}

fn secure(tls: &Tls, host: &str, socket: TcpStream) -> Result<Box<dyn Stream>, Trouble> {
    let session = tls.connector.configure().map_err(Trouble::unusual)?.verify_hostname(tls.checks_host_name);
    match session.connect(host, socket) {
        Ok(stream) => Ok(Box::new(stream)),
        Err(HandshakeError::Failure(refused)) if refused.error().code() == ErrorCode::SSL => {
            let is_cut_off = refused.error().to_string().contains("unexpected eof");
            Err(if is_cut_off { Trouble::Passing } else { Trouble::Unusual }(format!("TLS: {}", refused.error())))
        }
        Err(broken) => Err(Trouble::Passing(broken.to_string())),
    }
}

impl Connection {
    pub fn ask<Reply: Decodable>(&mut self, (key, version): Api, request: &impl Encodable) -> Result<Reply, Trouble> {
        self.requests = self.requests.wrapping_add(1) & i32::MAX;
        let header = RequestHeader::default()
            .with_request_api_key(key as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.requests)
            .with_client_id(Some(self.client_id.clone()));
        let mut frame = vec![0; 4];
        header.encode(&mut frame, key.request_header_version(version)).map_err(Trouble::unusual)?;
        request.encode(&mut frame, version).map_err(Trouble::unusual)?;
        let length = (frame.len() - 4) as u32;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        self.stream.write_all(&frame)?;

        let mut reply = self.read_frame()?;
        let header =
            ResponseHeader::decode(&mut reply, key.response_header_version(version)).map_err(Trouble::unusual)?;
        if header.correlation_id != self.requests {
            return Err(Trouble::unusual("a broker answered another request"));
        }
        Reply::decode(&mut reply, version).map_err(Trouble::unusual)
    }

    fn read_frame(&mut self) -> Result<Bytes, Trouble> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > self.max_reply_bytes {
            return Err(Trouble::Unusual(format!("a broker's reply has {length} bytes")));
        }
        let mut frame = Vec::with_capacity(length);
        if (&mut self.stream).take(length as u64).read_to_end(&mut frame)? < length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(frame.into())
    }

    fn check_versions(&mut self) -> Result<(), Trouble> {
        let offered: ApiVersionsResponse = self.ask((ApiKey::ApiVersions, 0), &ApiVersionsRequest::default())?;
        let speaks = |(key, version): &Api| {
            let mut apis = offered.api_keys.iter();
            apis.any(|api| api.api_key == *key as i16 && (api.min_version..=api.max_version).contains(version))
        };
        match [FETCH, METADATA].into_iter().find(|api| !speaks(api)) {
            Some((key, version)) => Err(Trouble::Unusual(format!("a broker lacks version {version} of {key:?}"))),
            None => Ok(()),
        }
    }
}
