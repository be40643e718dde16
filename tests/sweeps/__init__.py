"""Seeded sweeps of single operators and short chains, compared with other implementations of ONNX."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# ONNX Runtime reports usage over the network unless told otherwise before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# NumPy would start threads, which a process that forks must not have.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(ROOT / "python"))
