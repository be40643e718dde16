//! The command's tools and outputs, and the loader, used as their manuals say.

mod board_check;
mod inspect;
mod levels;
mod loader;
mod manual;
mod outputs;
mod run;
mod support;
mod usage;
mod verify;
