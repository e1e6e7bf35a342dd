//! Names of systemd units, less the parts that are generated anew for each one.

use super::generated::{Place, is_hex, lasting_part};

const KINDS: [&str; 5] = ["service", "scope", "socket", "mount", "swap"];

/// Whether a path component is a unit that can hold processes.
pub fn is_unit(component: &str) -> bool {
    component.rsplit_once('.').is_some_and(|(stem, kind)| !stem.is_empty() && KINDS.contains(&kind))
}

/// Whether it is a systemd of its own, with units below it.
pub fn is_manager(component: &str) -> bool {
    (component.starts_with("user@") || component.starts_with("capsule@"))
        && component.ends_with(".service")
}

/// With `-` between its groups, or with systemd's `_`.
pub fn is_uuid(text: &str) -> bool {
    text.len() == 36
        && text.split(['-', '_']).map(str::len).eq([8, 4, 4, 4, 12])
        && text.split(['-', '_']).all(is_hex)
}

pub fn fold(component: &str) -> String {
    // systemd escapes a name that could clash with a cgroup's own files.
    let unit = component.strip_prefix('_').unwrap_or(component);
    let Some((stem, kind)) = unit.rsplit_once('.') else { return unit.to_owned() };
    // An escape such as `\x2d` would pass for a part of an id.
    let lasting = |name: &str| {
        let folded = (!name.contains('\\')).then(|| lasting_part(name, Place::Elsewhere));
        folded.flatten().unwrap_or_else(|| name.to_owned())
    };
    match stem.split_once('@').map(|(template, instance)| (lasting(template), instance)) {
        Some((template, instance)) if is_generated(instance) => format!("{template}@.{kind}"),
        Some((template, instance)) => format!("{template}@{}.{kind}", lasting(instance)),
        None if matches!(kind, "scope" | "service") => {
            format!("{}.{kind}", lasting(without_ids(stem, kind == "scope")))
        }
        None => unit.to_owned(),
    }
}

fn is_generated(instance: &str) -> bool {
    !instance.contains(char::is_alphabetic)
        || instance.contains(':')
        || instance.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= 8)
}

fn without_ids(mut stem: &str, is_scope: bool) -> &str {
    // `run-u12`, `run-p812-i7`, `run-r` and a hash, `session-92`, `session-c1`.
    if let Some((family @ ("run" | "session"), id)) = stem.split_once('-')
        && (family == "run" || is_scope)
        && id.split('-').all(|part| {
            let number = part.strip_prefix(['r', 'u', 'p', 'i', 'c']).unwrap_or(part);
            is_hex(number) && number.contains(|c: char| c.is_ascii_digit())
        })
    {
        return family;
    }
    loop {
        let uuid = stem.len().checked_sub(36).and_then(|at| stem.split_at_checked(at));
        let (head, last) = stem.rsplit_once(['-', '.']).unwrap_or(("", stem));
        let is_hash = is_hex(last) && last.len() >= if is_scope { 8 } else { 12 };
        // A scope is made for one launch, and a number in its name is a pid or a counter.
        let is_number = is_scope && last.bytes().all(|byte| byte.is_ascii_digit());
        stem = match uuid.filter(|(_, tail)| is_uuid(tail)) {
            Some((head, _)) => head.trim_end_matches(['-', '.', '_']),
            None if is_hash || is_number => head,
            None => return stem,
        };
        if stem.is_empty() {
            return "transient";
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn generated_parts_are_folded() {
        for (unit, folded) in [
            ("session-c1.scope", "session.scope"),
            ("run-u12.service", "run.service"),
            ("run-backup.service", "run-backup.service"),
            ("app-gnome-firefox-4821.scope", "app-gnome-firefox.scope"),
            ("snap.lxd.lxc.5d3bc3e6-96f2-46ff-a1b0-ac4c753bf70c.scope", "snap.lxd.lxc.scope"),
            ("15e747e3598d0efbc37d0651cb38cd27-7a1c09ef7a1c09ef.service", "transient.service"),
            ("postgresql-15.service", "postgresql-15.service"),
            ("crun-buildah-buildah2847561930.scope", "crun-buildah-buildah.scope"),
            ("ci-job-48213377-build.service", "ci-job-build.service"),
            ("agent@build-x2k9p.service", "agent@build.service"),
            ("serial-getty@ttyAMA0.service", "serial-getty@ttyAMA0.service"),
            ("ceph-4fef9fed-d03e-cbac-d480-8f4d4bc45ecb@osd.12.service", "ceph@osd.12.service"),
            ("user@1000.service", "user@.service"),
            ("worker@deadbeef01.service", "worker@.service"),
        ] {
            assert_eq!(super::fold(unit), folded);
        }
    }
}
