//! The Debian package under systemd, and the OCI image under Podman and Docker.

mod binaries;
mod deb;
mod image;
