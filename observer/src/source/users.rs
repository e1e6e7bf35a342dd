//! The host's local users. The C library would answer for our own container instead.

use std::path::Path;

pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

pub fn find(rootfs: &Path, wanted: impl Fn(&User) -> bool) -> Option<User> {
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
