//! Accepts connections, and passes the requests that the web config allows on to the routes.

use super::{
    connections::{Connection, Connections, Phase},
    refused_certificates::RefusedCertificates,
    routes::PROBE_PATHS,
    sizes::{BUFFER_BYTES, HeldBytes},
    web::{Gate, Peer},
};
use anyhow::Result;
use axum::{Router, body::Body, extract::ConnectInfo, response::Response};
use bytes::Bytes;
use hyper::{
    Request,
    body::{Frame, Incoming, SizeHint},
    header,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustix::net::sockopt;
use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

/// Left to itself, the kernel would queue megabytes for each client that does not read.
const SOCKET_BYTES: usize = 64 << 10;
const BACKLOG: i32 = 1024;
/// The first byte of every TLS connection.
const HANDSHAKE: u8 = 0x16;
const USE_TLS: &[u8] =
    b"HTTP/1.0 400 Bad Request\r\ncontent-type: text/plain\r\n\r\nthis port speaks TLS: use https://\n";

#[derive(Clone)]
struct Server {
    gate: Arc<Gate>,
    routes: TowerToHyperService<Router>,
    refused: Arc<RefusedCertificates>,
}

/// Serves on the current runtime, for as long as that lasts.
pub fn spawn(listener: std::net::TcpListener, gate: Arc<Gate>, routes: Router) -> Result<()> {
    listener.set_nonblocking(true)?;
    // Connections inherit these.
    sockopt::set_socket_send_buffer_size(&listener, SOCKET_BYTES)?;
    sockopt::set_socket_recv_buffer_size(&listener, BUFFER_BYTES)?;
    sockopt::set_tcp_nodelay(&listener, true)?;
    rustix::net::listen(&listener, BACKLOG)?;
    let server = Server { gate, routes: TowerToHyperService::new(routes), refused: Arc::default() };
    tokio::spawn(server.accept(TcpListener::from_std(listener)?));
    Ok(())
}

impl Server {
    async fn accept(self, listener: TcpListener) {
        let connections = Arc::new(Connections::default());
        loop {
            let (stream, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Most often the daemon is out of file descriptors, until some are closed.
                    tracing::debug!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let (server, connection) = (self.clone(), connections.add(address.ip()).await);
            tokio::spawn(async move {
                tokio::select! {
                    () = connection.overdue() => tracing::debug!("closing the connection from {address}"),
                    result = server.greet(stream, address, &connection) => {
                        if let Err(error) = result {
                            tracing::debug!("the connection from {address} failed: {error:#}");
                        }
                    }
                }
            });
            // Lets a connection that was told to make room do so.
            tokio::task::yield_now().await;
        }
    }

    async fn greet(
        &self,
        mut stream: TcpStream,
        address: SocketAddr,
        connection: &Arc<Connection>,
    ) -> Result<()> {
        let mut first = [0];
        if stream.peek(&mut first).await? == 0 {
            return Ok(());
        }
        self.gate.refresh().await;
        let Some(tls) = self.gate.policy().tls.as_ref().map(|tls| tls.acceptor.clone()) else {
            let peer = Peer { address, certificates: None };
            return Box::pin(self.converse(stream, peer, connection)).await;
        };
        if first != [HANDSHAKE] {
            stream.write_all(USE_TLS).await?;
            stream.shutdown().await?;
            // Closing with the request unread would reset the connection, and lose the answer.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            return Ok(());
        }
        let handshake = Box::pin(tls.accept(stream)).await;
        let mut stream = Box::new(handshake.inspect_err(|it| self.refused.log(address, it))?);
        let session = stream.get_mut().1;
        session.set_buffer_limit(Some(BUFFER_BYTES));
        let certificates = Some(session.peer_certificates().unwrap_or_default().to_vec());
        Box::pin(self.converse(stream, Peer { address, certificates }, connection)).await
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Peer,
        connection: &Arc<Connection>,
    ) -> Result<()> {
        let answer = service_fn(|request| self.answer(request, &peer, connection));
        let mut http = http1::Builder::new();
        http.max_buf_size(BUFFER_BYTES).header_read_timeout(None);
        Ok(http.serve_connection(TokioIo::new(stream), answer).await?)
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        peer: &Peer,
        connection: &Arc<Connection>,
    ) -> Result<Response<Sending>, Infallible> {
        connection.enter(Phase::Checking);
        let refusal = if PROBE_PATHS.contains(&request.uri().path()) {
            None
        } else {
            self.gate.refresh().await;
            self.gate.refusal(peer, request.headers()).await
        };
        let mut response = match refusal {
            Some(refusal) => refusal,
            None => {
                connection.enter(Phase::Working);
                request.extensions_mut().insert(ConnectInfo(peer.address));
                request.extensions_mut().insert(self.gate.clone());
                self.routes.call(request).await?
            }
        };
        for (name, value) in &self.gate.policy().headers {
            // A page's own policy stays in force beside the operator's.
            if name == header::CONTENT_SECURITY_POLICY {
                response.headers_mut().append(name, value.clone());
            } else {
                response.headers_mut().insert(name, value.clone());
            }
        }
        let held = response.extensions().get().copied();
        Ok(response.map(|body| Sending::new(body, held, connection.clone())))
    }
}

/// Hands a body over a piece at a time, which shows for how long its client keeps it waiting.
struct Sending {
    body: Body,
    rest: Bytes,
    connection: Arc<Connection>,
}

impl Sending {
    fn new(body: Body, held: Option<HeldBytes>, connection: Arc<Connection>) -> Self {
        let len = hyper::body::Body::size_hint(&body).lower() as usize;
        let bytes = held.map_or(len, |HeldBytes(bytes)| bytes);
        // A short answer, such as a refusal, must not take a page's place.
        connection.enter(if len < 1024 { Phase::Idle } else { Phase::Sending(bytes) });
        Self { body, rest: Bytes::new(), connection }
    }
}

impl hyper::body::Body for Sending {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) => self.rest = frame.into_data().unwrap_or_default(),
                end => return Poll::Ready(end),
            }
        }
        // A copy, or the last piece would keep the whole page in memory.
        let len = self.rest.len().min(BUFFER_BYTES);
        let piece = Bytes::copy_from_slice(&self.rest.split_to(len));
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |len| SizeHint::with_exact(len + self.rest.len() as u64))
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.connection.enter(Phase::Idle);
    }
}
