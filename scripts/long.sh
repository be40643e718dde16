#!/bin/bash
# The runs that are too long for CI, with the seeds in AOTC_SEEDS if that is set.
# Run scripts/test.sh once before, which installs what they need.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

use_python tools/requirements.txt
kept=$(mktemp --directory)
trap 'rm -r "$kept"' EXIT

AOTC_KEEP=$kept AOTC_SEEDS=${AOTC_SEEDS:-0..10000} cargo test --workspace --test differential -- --nocapture random
python tools/second_opinion.py "$kept"
python -m tests.sweeps --aotc "$target/debug/aotc"

# These two download their models, and fail unless ONNX Runtime agrees.
install_packages espeak-ng
use_python examples/{whisper,smollm}/requirements.txt
espeak-ng -s 140 -w "$target/speech.wav" "The weather is nice today, so we will take a walk in the park."
python examples/whisper/transcribe.py "$target/speech.wav" "$target/whisper" --aotc "$target/debug/aotc"
python examples/smollm/generate.py "The capital of France is" "$target/smollm" --aotc "$target/debug/aotc"

scripts/fuzz.sh 1800
cargo test --workspace --test suite -- --ignored limits
