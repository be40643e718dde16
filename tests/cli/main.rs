//! The command's tools and outputs, and the loader, used as their manuals say.

mod bench;
mod board_check;
mod build_script;
mod cancel;
mod entries;
mod inspect;
mod levels;
mod loader;
mod manual;
mod outputs;
mod released;
mod replacing;
mod run;
mod state;
mod support;
mod usage;
mod verify;
