//! Containers, virtual machines and monitors whose names are in their cgroups' paths.

use super::{
    generated::{Place, fold, is_number},
    unit::is_uuid,
};

/// If `component` is one. `above` is the path before it, and ends with `parent` and a `/`.
pub fn name(above: &str, parent: &str, component: &str) -> Option<String> {
    let stem = component.strip_suffix(".scope").unwrap_or(component);
    if component == "conmon" && above.contains("libpod") {
        Some("conmon".to_owned())
    } else if component == "lxc.monitor" || component.starts_with("lxc.monitor.") {
        Some("lxc.monitor".to_owned())
    } else if above == "/lxc/" || parent == "lxc.payload" {
        Some(lxc(component))
    } else if let Some(name) = component.strip_prefix("lxc.payload.") {
        Some(lxc(name))
    } else if parent == "qemu.slice" && is_number(stem) {
        Some(format!("qemu/{stem}"))
    } else if above.starts_with("/nomad") {
        let (allocation, task) = stem.split_at_checked(36)?;
        task.strip_prefix(['.', '-']).filter(|_| is_uuid(allocation)).map(str::to_owned)
    } else if let Some((name, "qemu" | "lxc")) = component.rsplit_once(".libvirt-") {
        let name = unescape(name);
        Some(libvirt(&name).unwrap_or(&name).to_owned())
    } else if let Some(name) = stem.strip_prefix("machine-").filter(|_| stem != component) {
        let name = unescape(name);
        Some(libvirt(&name).map_or_else(|| fold(&name, Place::Workload), str::to_owned))
    } else if component == "payload" && !parent.starts_with("machine-") {
        nspawn(above, parent).map(|name| fold(&unescape(name), Place::Workload))
    } else {
        build_step(component)
    }
}

/// Proxmox numbers its guests.
fn lxc(name: &str) -> String {
    if is_number(name) { format!("lxc/{name}") } else { fold(name, Place::Elsewhere) }
}

/// From `DRIVER-NUMBER-NAME`.
fn libvirt(machine: &str) -> Option<&str> {
    let (number, name) =
        machine.strip_prefix("qemu-").or_else(|| machine.strip_prefix("lxc-"))?.split_once('-')?;
    is_number(number).then_some(name)
}

/// From the unit that holds a machine's `payload`.
fn nspawn<'a>(above: &str, unit: &'a str) -> Option<&'a str> {
    let scope = unit.strip_suffix(".scope").filter(|_| above.contains("/machine.slice/"));
    scope.or_else(|| unit.strip_prefix("systemd-nspawn@")?.strip_suffix(".service"))
}

/// BuildKit runs each step in `SLICE:BUILDER:ID`, with an id of 25 characters.
fn build_step(component: &str) -> Option<String> {
    let (builder, _) =
        component.split_once(".slice:")?.1.split_once(':').filter(|it| it.1.len() == 25)?;
    Some(if builder == "docker" { "docker/buildkit" } else { "buildkit" }.to_owned())
}

fn unescape(name: &str) -> String {
    name.replace("\\x2d", "-")
}
