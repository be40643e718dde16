#!/bin/bash
# Compiles a committed model and calls it from C. On Debian it needs only Rust.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

install_packages gcc libc6-dev
out=$target/example
mkdir -p "$out"

set -x
cargo run --locked -- tests/models/resnet/model.onnx -o "$out/libmodel.so"
cc examples/c/main.c -I"$out" -L"$out" -lmodel -Wl,-rpath,'$ORIGIN' -o "$out/classify"
"$out/classify"
