#!/bin/bash
# Builds and runs the CMake, Python and Rust examples, and tests the Python package's wheel.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

install_packages cmake make gcc libc6-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
use_python python/requirements.txt
cargo build --locked
target=$(realpath "$target")
out=$target/examples
rm -rf "$out"
set -x

cmake -S examples/cmake -B "$out/native" -DAOTC="$target/debug/aotc"
cmake -S examples/cmake -B "$out/aarch64" -DAOTC="$target/debug/aotc" -DCMAKE_TOOLCHAIN_FILE=aarch64.cmake
for build in "$out/native" "$out/aarch64"; do
    cmake --build "$build"
    (cd "$build" && ctest --output-on-failure --no-tests=error)
done

maturin build --profile dev --out "$out"
pip install --quiet --disable-pip-version-check --force-reinstall --no-deps "$out"/aotc-*.whl
python examples/python/main.py
python -m unittest discover --start-directory python/tests

# With the same versions, profile and target directory, the example reuses the Cranelift that is already
# built. Only aotc's own crates are built again, and its model is too small to need them optimized.
cp Cargo.lock examples/rust
unoptimized=(--config=profile.dev.package.aotc{,-codegen,-frontend,-ir,-runtime-stub}.opt-level=0)
cargo run --manifest-path examples/rust/Cargo.toml --target-dir "$target" "${unoptimized[@]}"
