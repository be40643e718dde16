#!/bin/bash
# Prints the tables of docs/performance.md and redraws its chart. Name models to time only those.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

use_python tools/requirements.txt benches/requirements.txt
cargo build --locked --release

models=("$@") chart=()
if ((${#models[@]} == 0)); then
    mapfile -t models < <(basename --suffix .onnx.xz benches/models/*.onnx.xz)
    chart=(--chart docs/performance.svg)
fi
folders=("${models[@]/#/$target/models/}")
python tools/fill_models.py "${folders[@]}"
python tools/benchmark.py --aotc "$target/release/aotc" --threads 1 "${chart[@]}" "${folders[@]}"
python tools/benchmark.py --aotc "$target/release/aotc" --threads 2 "${folders[@]}"
