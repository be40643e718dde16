//! The CMake helper reads each toolchain's variables. `scripts/examples.sh` builds with real toolchain files.

use crate::support::*;
use std::{fs, process::Command};

#[test]
fn the_target_follows_the_toolchain() {
    let folder = scratch();
    let script =
        format!("include({:?})\naotc_target(target)\nmessage(STATUS ${{target}})", source("examples/cmake/aotc.cmake"));
    fs::write(folder.path().join("print.cmake"), script).unwrap();
    for (variables, expected) in [
        ("SYSTEM_NAME=Linux SYSTEM_PROCESSOR=aarch64", "aarch64-unknown-linux-gnu"),
        ("SYSTEM_NAME=Android SYSTEM_PROCESSOR=x86_64", "x86_64-linux-android"),
        ("SYSTEM_NAME=Windows SYSTEM_PROCESSOR=AMD64", "x86_64-pc-windows-msvc"),
        ("SYSTEM_NAME=Windows SYSTEM_PROCESSOR=AMD64 C_COMPILER_ID=GNU", "x86_64-pc-windows-gnu"),
        ("SYSTEM_NAME=Darwin SYSTEM_PROCESSOR=arm64", "aarch64-apple-darwin"),
        ("SYSTEM_NAME=Darwin SYSTEM_PROCESSOR=arm64 OSX_ARCHITECTURES=x86_64", "x86_64-apple-darwin"),
        ("SYSTEM_NAME=iOS OSX_SYSROOT=iphoneos", "aarch64-apple-ios"),
        ("SYSTEM_NAME=iOS OSX_SYSROOT=/SDKs/iPhoneSimulator17.sdk OSX_ARCHITECTURES=arm64", "aarch64-apple-ios-sim"),
        ("SYSTEM_NAME=Generic SYSTEM_PROCESSOR=aarch64", "aarch64-unknown-none"),
    ] {
        let mut cmake = Command::new("cmake");
        cmake.current_dir(&folder).args(variables.split(' ').map(|variable| format!("-DCMAKE_{variable}")));
        assert_eq!(cmake.args(["-P", "print.cmake"]).succeeds(), format!("-- {expected}\n"));
        assert!(expected.parse::<aotc_targets::Platform>().is_ok());
    }
}
