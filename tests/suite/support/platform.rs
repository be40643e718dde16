//! Building and running C for an architecture, under qemu-user if it is not this machine's.

use std::{env::consts::ARCH, path::Path, process::Command};

/// An architecture, as `--target` names it.
#[derive(Clone, Copy, PartialEq)]
pub struct Platform(pub &'static str);

pub const HOST: Platform = Platform(ARCH);
pub const X86_64: Platform = Platform("x86_64");
pub const AARCH64: Platform = Platform("aarch64");

const STRICT_C: [&str; 7] = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-Wall", "-Wextra", "-Wpedantic", "-Werror"];

impl Platform {
    /// A program of the GNU toolchain, such as `objdump`.
    pub fn tool(self, name: &str) -> Command {
        Command::new(if self == HOST { name.into() } else { format!("{}-linux-gnu-{name}", self.0) })
    }

    pub fn cc(self) -> Command {
        let mut cc = self.tool("gcc");
        cc.args(STRICT_C);
        cc
    }

    pub fn command(self, program: &Path) -> Command {
        if self == HOST { Command::new(program) } else { self.emulated("max", program) }
    }

    /// `cpu` is one of qemu's models.
    pub fn emulated(self, cpu: &str, program: &Path) -> Command {
        let mut qemu = Command::new(format!("qemu-{}", self.0));
        if self != HOST {
            qemu.arg("-L").arg(format!("/usr/{}-linux-gnu", self.0));
        }
        qemu.args(["-cpu", cpu]).arg(program);
        qemu
    }
}
