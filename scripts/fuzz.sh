#!/bin/bash
# usage: scripts/fuzz.sh [SECONDS [FLAGS FOR LIBFUZZER]]
# Fuzzes the importer, by default for 30 minutes. It fails on a panic, on a model that takes 10 s and on 4 GB of
# memory, and leaves that model in fuzz/artifacts. The corpus is kept, so a later run goes on from this one.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

install_packages g++
if ! command -v cargo-fuzz >/dev/null; then
    cargo install cargo-fuzz --version 0.13.2 --locked --debug --root "$target/tools"
    PATH=$(realpath "$target/tools/bin"):$PATH
fi
if [[ ! -d fuzz/corpus/import ]]; then
    use_python tools/requirements.txt
    python fuzz/seeds.py fuzz/corpus/import
fi

# Sanitizers need a nightly compiler, and no unsafe code is reached. Tracing comparisons and
# libFuzzer's entropic schedule would each take half of the time.
cargo fuzz run --dev --debug-assertions --sanitizer none --no-trace-compares import -- \
    -max_total_time="${1:-1800}" -timeout=10 -rss_limit_mb=4096 -max_len=4096 -len_control=0 \
    -entropic=0 -reload=0 -print_final_stats=1 "${@:2}"
