//! The Debian package under systemd, and the OCI image under Podman and Docker.

mod deb;
mod image;
