//! The one HTTP client: ureq, with our own rustls connector. ureq's built-in one takes no custom
//! certificate verifier, and no server name other than the URL's.

use super::pem::{self, Authorities};
use rustls::{ClientConfig, ClientConnection, StreamOwned, pki_types::ServerName};
use std::{
    fmt,
    io::{Read, Write},
    sync::{Arc, OnceLock},
};
use ureq::{
    Agent, Error,
    config::ConfigBuilder,
    typestate::AgentScope,
    unversioned::{
        resolver::DefaultResolver,
        transport::{
            Buffers, ConnectProxyConnector, ConnectionDetails, Connector, Either, LazyBuffers,
            NextTimeout, TcpConnector, Transport, TransportAdapter,
        },
    },
};

pub fn new(config: ConfigBuilder<AgentScope>, tls: Tls) -> Agent {
    let config = config.user_agent(concat!("observer/", env!("CARGO_PKG_VERSION"))).build();
    let connector = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default());
    Agent::with_parts(config, connector.chain(tls), DefaultResolver::default())
}

/// By default, it trusts the system's authorities and expects the name in the URL.
#[derive(Debug, Default)]
pub struct Tls {
    config: OnceLock<Arc<ClientConfig>>,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    pub fn new(config: ClientConfig, server_name: ServerName<'static>) -> Self {
        Self { config: Arc::new(config).into(), server_name: Some(server_name) }
    }

    fn config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(Arc::new(pem::cryptography()))
            .with_safe_default_protocol_versions()?;
        let config = self.config.get_or_init(|| {
            let roots = Authorities::of_this_system().roots;
            Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
        });
        Ok(config.clone())
    }

    fn open(&self, details: &ConnectionDetails, plain: impl Transport) -> anyhow::Result<Secure> {
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = self.server_name.clone().map_or_else(|| host.to_owned().try_into(), Ok)?;
        let socket = TransportAdapter::new(plain.boxed(), details.current_time.clone());
        let (input, output) =
            (details.config.input_buffer_size(), details.config.output_buffer_size());
        // The handshake happens at the first write.
        let stream = StreamOwned::new(ClientConnection::new(self.config()?, name)?, socket);
        Ok(Secure { stream, buffers: LazyBuffers::new(input, output) })
    }
}

impl<Plain: Transport> Connector<Plain> for Tls {
    type Out = Either<Plain, Secure>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        plain: Option<Plain>,
    ) -> Result<Option<Self::Out>, Error> {
        match plain {
            Some(plain) if details.needs_tls() => match self.open(details, plain) {
                Ok(secure) => Ok(Some(Either::B(secure))),
                Err(error) => Err(Error::Other(error.into())),
            },
            plain => Ok(plain.map(Either::A)),
        }
    }
}

pub struct Secure {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl fmt::Debug for Secure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a TLS connection")
    }
}

impl Transport for Secure {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, len: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..len])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let len = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(len);
        Ok(len > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
