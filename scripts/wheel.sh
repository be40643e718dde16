#!/bin/bash
# Builds the Python package as a manylinux wheel, which installs on any Linux with glibc 2.17 or later.
# The arguments go to `maturin build`. Without any, it is a release build into target/wheels.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

use_python python/requirements.txt
(($#)) || set -- --release

# aotc has no C code, so only the last link decides which glibc it needs. zig links against an old one.
# `maturin build --zig` does the same, but compiles every dependency again for it.
linker=$(realpath "$target")/zig-linker
printf '#!/bin/sh\nexec maturin zig cc -- -target %s-linux-gnu.2.17 "$@"\n' "$(uname -m)" >"$linker"
chmod +x "$linker"
maturin build --compatibility manylinux2014 "$@" -- -C linker="$linker"
