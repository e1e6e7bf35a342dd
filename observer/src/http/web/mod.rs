//! Who may read the endpoint, as `--web.config.file` has it. The file and those that it names are
//! read again as clients come, so a renewed certificate needs no signal and no timer.

mod as_in_go;
mod file;
mod passwords;
mod tls;

use super::{pem, turns::Turns};
use crate::{
    model::{Invalid, Limit},
    text,
};
use anyhow::{Context, Result, ensure};
use axum::response::{IntoResponse, Response};
use hyper::{HeaderMap, StatusCode, header};
use passwords::Users;
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};
use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};
use tls::Tls;
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
    time::timeout,
};

const REREAD_GAP: Duration = Duration::from_millis(50);
/// After this, a client is served under the old settings while the files are still being read.
const REREAD_PATIENCE: Duration = Duration::from_secs(1);

/// The files that a policy was made from, or was to be.
struct Sources {
    main: PathBuf,
    /// Each with a digest of its content, if it could be read.
    seen: Vec<(PathBuf, Option<[u8; 32]>)>,
    checked: Instant,
}

fn digest(content: &Result<Vec<u8>>) -> Option<[u8; 32]> {
    content.as_ref().ok().map(|content| Sha256::digest(content).into())
}

impl Sources {
    /// A relative path starts at the web config's folder.
    fn read(&mut self, path: &Path) -> Result<Vec<u8>> {
        self.note(self.main.parent().unwrap_or(&self.main).join(path))
    }

    fn note(&mut self, path: PathBuf) -> Result<Vec<u8>> {
        let content = pem::read(&path);
        self.seen.push((path, digest(&content)));
        content
    }

    fn have_changed(&self) -> bool {
        self.seen.iter().any(|(path, seen)| digest(&pem::read(path)) != *seen)
    }

    fn load(&mut self, before: &Policy) -> Result<Policy> {
        self.seen.clear();
        let source = self.note(self.main.clone()).context("--web.config.file")?;
        Policy::new(&source, self, before).with_context(|| self.main.display().to_string())
    }
}

#[derive(Default)]
pub struct Policy {
    pub tls: Option<Tls>,
    pub headers: HeaderMap,
    users: Users,
}

impl Policy {
    fn new(source: &[u8], sources: &mut Sources, before: &Self) -> Result<Self> {
        let file = file::File::parse(source)?;
        let tls = file.tls_server_config.map(|tls| Tls::new(&tls, sources)).transpose();
        Ok(Self {
            tls: tls.context("tls_server_config")?,
            headers: file.http_server_config.headers().context("http_server_config")?,
            users: Users::new(file.basic_auth_users.0, &before.users)
                .context("basic_auth_users")?,
        })
    }

    /// Those of TLS, client certificates and basic auth that are in force.
    pub fn protections(&self) -> Vec<&'static str> {
        let all = [
            ("TLS", self.tls.is_some()),
            ("client certificates", self.tls.as_ref().is_some_and(|tls| tls.clients.is_some())),
            ("basic auth", !self.users.is_empty()),
        ];
        all.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect()
    }

    /// A file that is caught half-written can be valid, and must not open the port.
    fn may_replace(&self, old: &Self) -> Result<()> {
        let lost = old.protections().into_iter().find(|name| !self.protections().contains(name));
        ensure!(lost.is_none(), "only a restart turns {} off", lost.unwrap_or_default());
        Ok(())
    }
}

/// What is known of a client before it asks for anything.
pub struct Peer {
    pub address: SocketAddr,
    /// Absent without TLS.
    pub certificates: Option<Vec<CertificateDer<'static>>>,
}

pub struct Gate {
    sources: Option<Arc<Mutex<Sources>>>,
    policy: watch::Sender<Arc<Policy>>,
    works: AtomicBool,
    /// The last reading outlasted a client's patience, so no other client waits for it.
    is_blocked: AtomicBool,
    hashing: Turns,
}

impl Gate {
    /// Without a file, everyone is let in.
    pub fn open(path: Option<&Path>) -> Result<Arc<Self>, Invalid> {
        let mut sources = path.map(|main| Sources {
            main: main.into(),
            seen: Vec::new(),
            checked: Instant::now(),
        });
        let policy = sources.as_mut().map(|sources| sources.load(&Policy::default())).transpose();
        let policy = policy.map_err(|error| Invalid(describe(&error)))?;
        Ok(Arc::new(Self {
            sources: sources.map(|sources| Arc::new(Mutex::new(sources))),
            policy: watch::Sender::new(Arc::new(policy.unwrap_or_default())),
            works: true.into(),
            is_blocked: false.into(),
            hashing: Turns::new(),
        }))
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    /// Whether the files, if there are any, are the ones in force.
    pub fn works(&self) -> Option<bool> {
        self.sources.as_ref().map(|_| self.works.load(Relaxed))
    }

    /// Takes up any change to the files. A bad one is logged once, and changes nothing.
    pub async fn refresh(self: &Arc<Self>) {
        let Some(sources) = self.sources.clone() else { return };
        if self.is_blocked.load(Relaxed) && sources.try_lock().is_err() {
            return;
        }
        let gate = self.clone();
        let refresh = async {
            let mut sources = sources.lock_owned().await;
            if sources.checked.elapsed() >= REREAD_GAP {
                let _ = spawn_blocking(move || gate.reread(&mut sources)).await;
            }
        };
        let is_done = timeout(REREAD_PATIENCE, refresh).await.is_ok();
        self.is_blocked.store(!Limit::BlockedFile.allows(is_done), Relaxed);
    }

    fn reread(&self, sources: &mut Sources) {
        if sources.have_changed() {
            let old = self.policy();
            let new = sources.load(&old).and_then(|new| new.may_replace(&old).map(|()| new));
            self.works.store(new.is_ok(), Relaxed);
            match new {
                Ok(new) => {
                    self.policy.send_replace(Arc::new(new));
                    tracing::info!("the changed web config is in force");
                }
                Err(error) => tracing::error!("keeping the old web config: {}", describe(&error)),
            }
        }
        sources.checked = Instant::now();
    }

    /// The answer for a client that is not let in.
    pub async fn refusal(&self, peer: &Peer, headers: &HeaderMap) -> Option<Response> {
        let policy = self.policy();
        let forbid = |why| (StatusCode::FORBIDDEN, [(header::CONNECTION, "close")], why);
        if let Some(tls) = &policy.tls {
            let Some(chain) = &peer.certificates else {
                return Some(forbid("this port now speaks TLS: use https://\n").into_response());
            };
            if tls.clients.as_ref().is_some_and(|clients| !clients.admit(chain)) {
                return Some(forbid("an allowed client certificate is required\n").into_response());
            }
        }
        let given = headers.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        if policy.users.is_empty()
            || policy.users.admit(given, peer.address.ip(), &self.hashing).await
        {
            return None;
        }
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"observer\"")];
        let why = "a user and the right password are required\n";
        Some((StatusCode::UNAUTHORIZED, challenge, why).into_response())
    }
}

fn describe(error: &anyhow::Error) -> String {
    text::printable(&format!("{error:#}")).into_owned()
}
