//! The programs, a file for each place where the kernel calls one.

mod exec;
mod exit;
mod fork;
mod free;
mod mkdir;
mod moved;
mod signal;
mod sweep;
mod title;
