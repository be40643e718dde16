#!/bin/bash
# Prints the tables of docs/performance.md and redraws its chart.
#   benchmark.sh                      all that the other forms do
#   benchmark.sh MODEL...             only these models
#   benchmark.sh --zoo                only the models of the zoo
#   benchmark.sh --sizes [MODEL...]   only the calls at other sizes, or only those of these models
#   benchmark.sh --interfaces         only a small and a large call through C, Rust, Python and JavaScript
#   benchmark.sh --narrow             only the models in int8, int4 and float16
#   benchmark.sh --arm                only the modelled cycles on aarch64
#   benchmark.sh --layers [LAYER...]  only the layers, or only these
#   benchmark.sh --decoders [NAME...] only the decoders, or only these; beside llama.cpp if llama-bench is on the PATH
set -euo pipefail
source "$(dirname "$0")/setup.sh"

use_python tools/requirements.txt benches/requirements.txt
cargo build --locked --release

quantized=(mobilenetv2_int8 resnet50_int8 minilm_dynamic8 minilm_q4)

measure() {
    python tools/benchmark.py --aotc "$target/release/aotc" "$@"
}

time_models() {
    local models=("$@") chart=()
    if ((${#models[@]} == 0)); then
        mapfile -t models < <(basename --suffix .onnx.xz benches/models/*.onnx.xz)
        chart=(--chart docs/performance.svg)
    fi
    local folders=("${models[@]/#/$target/models/}")
    python tools/fill_models.py "${folders[@]}"
    measure --threads 1 "${chart[@]}" "${folders[@]}"
    measure --threads 2 "${folders[@]}"
}

time_zoo() {
    local names
    mapfile -t names < <(basename --suffix .onnx.xz benches/zoo/*.onnx.xz)
    time_models "${names[@]}"
}

time_sizes() {
    local listed folders
    listed=$(python tools/fill_sizes.py "$target/models" "$target/sizes" "$@")
    mapfile -t folders <<<"$listed"
    for threads in 1 2; do
        measure --threads "$threads" "${folders[@]}"
    done
}

time_interfaces() {
    command -v node >/dev/null || install_packages nodejs
    python tools/benchmark_interfaces.py --aotc "$target/release/aotc" --loader "$target/release/libaotc_loader.rlib"
}

time_narrow_models() {
    time_models "${quantized[@]}" {mobilenetv2,resnet50,minilm}_fp16
}

model_arm() {
    install_packages gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user llvm-19
    use_python tools/arm/requirements.txt
    local floats=("$target"/models/{mobilenetv2,resnet50,minilm})
    local all=("${floats[@]}" "${quantized[@]/#/$target/models/}")
    python tools/fill_models.py "${all[@]}"
    python tools/benchmark_arm.py --aotc "$target/release/aotc" "${all[@]}"
    python tools/benchmark_arm.py --aotc "$target/release/aotc" --reduced "${floats[@]}"
}

time_layers() {
    rm -rf "$target/layers"
    python -m tools.layers "$target/layers" "$@"
    measure --threads 1 --rounds 2 "$target"/layers/*
}

time_decoders() {
    local names=("$@")
    if ((${#names[@]} == 0)); then
        mapfile -t names < <(basename --suffix .onnx.xz benches/decoders/*.onnx.xz)
    fi
    local folders=("${names[@]/#/$target/decoders/}")
    python tools/fill_models.py "${folders[@]}"
    for threads in 1 2; do
        python tools/benchmark_decoders.py --aotc "$target/release/aotc" --threads "$threads" "${folders[@]}"
    done
}

if [[ ${1-} == --layers ]]; then
    time_layers "${@:2}"
elif [[ ${1-} == --decoders ]]; then
    time_decoders "${@:2}"
elif [[ ${1-} == --zoo ]]; then
    time_zoo
elif [[ ${1-} == --sizes ]]; then
    time_sizes "${@:2}"
elif [[ ${1-} == --interfaces ]]; then
    time_interfaces
elif [[ ${1-} == --narrow ]]; then
    time_narrow_models
elif [[ ${1-} == --arm ]]; then
    model_arm
elif (($#)); then
    time_models "$@"
else
    time_models
    time_zoo
    time_sizes
    time_interfaces
    time_narrow_models
    model_arm
    time_layers
    time_decoders
fi
