//! The host's local users. The C library would answer for our own container instead.

use super::clock;
use crate::{
    model::{Name, ProcessRow, SECOND_NS},
    text,
};
use foldhash::HashMap;
use std::path::{Path, PathBuf};

/// How long a name, or the lack of one, is remembered; and for how many ids.
const REMEMBERED_NS: u64 = 300 * SECOND_NS;
const MAX_REMEMBERED: usize = 4096;

pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

pub fn find(rootfs: &Path, wanted: impl FnMut(&User) -> bool) -> Option<User> {
    let parse = |line: &str| {
        let [name, _, uid, gid, _, home, ..] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(User {
            name: name.into(),
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            home: home.into(),
        })
    };
    super::read_text(&rootfs.join("etc/passwd"), 16 << 20)
        .ok()?
        .lines()
        .filter_map(parse)
        .find(wanted)
}

/// The name and uid of each.
pub fn all(rootfs: &Path) -> Vec<(String, u32)> {
    let mut all = Vec::new();
    find(rootfs, |user| {
        all.push((user.name.clone(), user.uid));
        false
    });
    all
}

pub struct UserNames {
    rootfs: PathBuf,
    by_uid: HashMap<u32, Name>,
    cleared_ns: u64,
}

impl UserNames {
    pub fn new(rootfs: &Path) -> Self {
        Self { rootfs: rootfs.to_owned(), by_uid: HashMap::default(), cleared_ns: 0 }
    }

    /// Gives each row the name of its user. It reads the file at most once.
    pub fn fill(&mut self, rows: Vec<&mut ProcessRow>) {
        let now_ns = clock::now_ns();
        if now_ns >= self.cleared_ns + REMEMBERED_NS || self.by_uid.len() > MAX_REMEMBERED {
            (self.by_uid, self.cleared_ns) = (HashMap::default(), now_ns);
        }
        let known = self.by_uid.len();
        rows.iter()
            .filter_map(|row| row.uid)
            .for_each(|uid| _ = self.by_uid.entry(uid).or_default());
        if self.by_uid.len() > known {
            find(&self.rootfs, |user| {
                let unnamed = self.by_uid.get_mut(&user.uid).filter(|name| name.is_empty());
                unnamed.into_iter().for_each(|name| *name = text::name(&user.name));
                false
            });
        }
        for row in rows {
            row.user = row.uid.and_then(|uid| self.by_uid.get(&uid)).cloned().unwrap_or_default();
        }
    }
}
