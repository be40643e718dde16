//! Every platform's files link, run where anything here can run them, and keep their ABI's rules.

mod android;
mod apple;
mod bare_metal;
mod cmake;
mod common;
mod hardening;
mod windows;
