#!/bin/bash
# Builds and runs the CMake, Python and Rust examples, and tests the Python package's wheel.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

install_packages cmake make gcc libc6-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
install_packages wine wine64 gcc-mingw-w64-x86-64-win32
use_wine
use_python python/requirements.txt
cargo build --locked
target=$(realpath "$target")
out=$target/examples
rm -rf "$out"
set -x

cmake -S examples/cmake -B "$out/native" -DAOTC="$target/debug/aotc"
cmake -S examples/cmake -B "$out/aarch64" -DAOTC="$target/debug/aotc" -DCMAKE_TOOLCHAIN_FILE=aarch64.cmake
cmake -S examples/cmake -B "$out/windows" -DAOTC="$target/debug/aotc" -DCMAKE_TOOLCHAIN_FILE=windows.cmake
for build in "$out/native" "$out/aarch64" "$out/windows"; do
    cmake --build "$build"
    (cd "$build" && ctest --output-on-failure --no-tests=error)
done

scripts/wheel.sh --profile dev --out "$out"
pip install --quiet --disable-pip-version-check --force-reinstall --no-deps "$out"/aotc-*.whl
python examples/python/main.py
python -m unittest discover --start-directory python/tests

# Cargo would compile Cranelift a second time for a build dependency. So a copy of the example, without
# that dependency and its profiles, is given the aotc crate that is already built.
mkdir "$out/rust"
cp -r examples/models "$out"
cp -r examples/rust/{Cargo.toml,build.rs,src} Cargo.lock "$out/rust"
sed -i -e '/^\[build-dependencies\]/,/^\[workspace\]/c [workspace]' -e "s|\.\./\.\./loader|$PWD/loader|" \
    "$out/rust/Cargo.toml"
CARGO_ENCODED_RUSTFLAGS="--extern=aotc=$target/debug/libaotc.rlib"$'\x1f'"-Ldependency=$target/debug/deps" \
    cargo run --manifest-path "$out/rust/Cargo.toml" --target-dir "$out/rust/target"
