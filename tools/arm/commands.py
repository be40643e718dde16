"""Runs other programs."""

import subprocess
from pathlib import Path


def output_of(*command: str | Path, given: bytes = b"", within: Path | None = None) -> bytes:
    return subprocess.run(command, input=given, cwd=within, stdout=subprocess.PIPE, check=True).stdout
