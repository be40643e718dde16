#!/bin/bash
# usage: make.sh AOTC
# Writes the files in this folder with aotc 0.1.0 (commit ddc4d94). They stand for what users have already
# compiled, so do not write them again with a later release.
set -euo pipefail
aotc=$(realpath "$1")
cd "$(dirname "$0")"
model=../../examples/models/blur.onnx

mkdir -p aarch64 x86_64 wasm32
"$aotc" "$model" --prefix blur --cpu armv8-a -o aarch64/libblur.so
"$aotc" "$model" --prefix blur --cpu x86-64-v2 -o x86_64/libblur.so
"$aotc" "$model" --prefix blur --cpu simd128 -o wasm32/blur.wasm
mv x86_64/blur.h .
rm aarch64/blur.h wasm32/blur.mjs wasm32/blur.d.mts
