#!/bin/bash
# The runs that are too long for CI. Run scripts/test.sh once before, which installs what they need.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

AOTC_SEEDS=0..10000 cargo test --test differential -- --nocapture random
scripts/fuzz.sh 1800
cargo test --test suite -- --ignored limits
