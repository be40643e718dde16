#!/bin/bash
# Checks that aotc itself compiles for Windows and macOS. Nothing is linked, so no SDK is needed.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

hosts=(x86_64-pc-windows-msvc aarch64-apple-darwin)

# Their standard libraries come from conda-forge, with a compiler of the same version, or else from rustup.
if command -v micromamba >/dev/null; then
    version=1.96.0
    toolchain=$(realpath --canonicalize-missing "$target/rust-$version")
    packages=(rust "${hosts[@]/#/rust-std-}")
    [[ -x $toolchain/bin/rustc ]] ||
        micromamba create --yes --prefix "$toolchain" --channel conda-forge "${packages[@]/%/=$version}" >/dev/null
    export RUSTC=$toolchain/bin/rustc
else
    rustup target add "${hosts[@]}"
fi

# Only build scripts are run, and optimizing them would take longer than the check.
cargo check --locked --workspace "${hosts[@]/#/--target=}" --target-dir "$target/hosts" \
    --config 'profile.dev.package."*".opt-level=0'
