//! Basic auth. bcrypt is slow on purpose, so a right password pays for it only once.

use crate::http::turns::Turns;
use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, OnceLock},
};

/// At this cost a check takes seconds, and each step doubles it.
const MAX_COST: u32 = 16;

pub struct User {
    hash: String,
    /// A digest of the password, once a client has given it.
    proven: OnceLock<[u8; 32]>,
}

#[derive(Default)]
pub struct Users(BTreeMap<String, Arc<User>>);

impl Users {
    /// What `before` has learnt is kept for each user whose hash is the same.
    pub fn new(hashes: BTreeMap<String, String>, before: &Self) -> Result<Self> {
        let user = |(name, hash): (String, String)| {
            // The messages below quote the name, which must then not be a secret.
            let is_misplaced = name.starts_with("$2") || name.contains(' ') && hash.is_empty();
            ensure!(!is_misplaced, "an entry is not a name and a hash: write `NAME: HASH`");
            let cure = format!("make one with `htpasswd -nBC 10 {name}`");
            ensure!(!name.contains(':'), "a user's name cannot hold a colon: rename it");
            let cost = hash.parse::<bcrypt::HashParts>().map_or(0, |parts| parts.get_cost());
            ensure!(cost >= 4, "the password of {name} is not a bcrypt hash: {cure}");
            ensure!(cost <= MAX_COST, "the hash of {name} has a cost above {MAX_COST}: {cure}");
            let known = before.0.get(&name).filter(|user| user.hash == hash).cloned();
            Ok((name, known.unwrap_or_else(|| Arc::new(User { hash, proven: OnceLock::new() }))))
        };
        hashes.into_iter().map(user).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub async fn admit(&self, authorization: &[u8], peer: IpAddr, turns: &Turns) -> bool {
        let Some((name, password)) = credentials(authorization) else { return false };
        let named = self.0.get(&name);
        // A stranger is checked against someone's hash, so that timing does not give names away.
        let Some(user) = named.or(self.0.values().next()).cloned() else { return false };
        let is_named = named.is_some();
        let digest = Sha256::new_with_prefix(&user.hash).chain_update(&password).finalize().into();
        let is_proven = move |user: &User| is_named && user.proven.get() == Some(&digest);
        if is_proven(&user) {
            return true;
        }
        let check = move || {
            // A request ahead in the queue may have had the same password.
            if is_proven(&user) {
                return true;
            }
            let is_right = bcrypt::verify(password, &user.hash).unwrap_or(false) && is_named;
            if is_right {
                let _ = user.proven.set(digest);
            }
            is_right
        };
        turns.run(peer, check).await.unwrap_or(false)
    }
}

fn credentials(authorization: &[u8]) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let (name, password) = pair.split_at(pair.iter().position(|byte| *byte == b':')?);
    let name = String::from_utf8(name.to_vec()).ok()?;
    scheme.eq_ignore_ascii_case("basic").then(|| (name, password[1..].to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn users(hash: &str, before: &Users) -> Result<Users> {
        Users::new([("alice".to_owned(), hash.to_owned())].into(), before)
    }

    async fn admits(users: &Users, pair: &str) -> bool {
        let header = format!("Basic {}", BASE64_STANDARD.encode(pair));
        users.admit(header.as_bytes(), [127, 0, 0, 1].into(), &Turns::new()).await
    }

    #[tokio::test]
    async fn a_remembered_password_admits_nobody_else() {
        let first = users(&bcrypt::hash("a:b", 4).unwrap(), &Users::default()).unwrap();
        for _ in 0..2 {
            for wrong in ["alice:", "alice:a", "alice", "bob:a:b", ":a:b", ""] {
                assert!(!admits(&first, wrong).await, "{wrong}");
            }
            assert!(admits(&first, "alice:a:b").await);
        }
        let second = users(&bcrypt::hash("new", 4).unwrap(), &first).unwrap();
        assert!(!admits(&second, "alice:a:b").await);
        assert!(admits(&second, "alice:new").await);
    }

    #[test]
    fn only_a_usable_hash_is_accepted() {
        let costly = bcrypt::hash("a", 4).unwrap().replace("$04$", "$31$");
        for hash in ["hunter2", "", "$apr1$hunter2$x", "$2y$10$hunter2", &costly] {
            let error = users(hash, &Users::default()).err().expect(hash).to_string();
            assert!(error.contains("htpasswd") && !error.contains("hunter2"), "{error}");
        }
    }
}
