#!/usr/bin/env python3
"""Export the test models again, each with its inputs and golden outputs."""

import argparse
import importlib
import os

# Read when the libraries are imported. One thread makes PyTorch's sums repeatable.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")

import torch
from fixture import BUILDERS


def main():
    for family in ("standard", "vision", "rounded"):
        importlib.import_module(family)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(BUILDERS)}")
    names = parser.parse_args().names or list(BUILDERS)
    if unknown := [name for name in names if name not in BUILDERS]:
        parser.error(f"no model is named {', '.join(unknown)}")
    for name in names:
        torch.manual_seed(0)
        BUILDERS[name](name)


if __name__ == "__main__":
    main()
