"""Runs an aarch64 program under qemu, and counts how often each block of its code runs."""

from collections import Counter
from pathlib import Path

from .commands import output_of

# How often each sequence of instruction words has run.
Blocks = Counter[tuple[str, ...]]

# What engines read to choose their kernels: one core, which is a Neoverse N1. XNNPACK has other kernels for the
# Cortex-A55, but llvm-mca finds them 1.8 times as slow there as these, so they would flatter aotc.
SYSTEM_FILES = {
    "proc/cpuinfo": "processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd0c\n\n",
    **{f"sys/devices/system/cpu/{name}": "0\n" for name in ("online", "possible", "present")},
}


class Emulator:
    """A machine whose files are in `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.plugin = root / "count_blocks.so"
        output_of("cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("count_blocks.c"), "-o", self.plugin)
        (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
        for name, text in SYSTEM_FILES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)

    def run(self, *arguments: str | Path, given: bytes = b"") -> tuple[bytes, Blocks]:
        """Gives the program's stdout, and what ran between its two calls of getppid."""
        counts = self.root / "blocks"
        qemu = ["qemu-aarch64", "-L", str(self.root), "-cpu", "neoverse-n1", "-plugin", f"{self.plugin},out={counts}"]
        printed = output_of(*qemu, *arguments, given=given)
        blocks: Blocks = Counter()
        for line in counts.read_text().splitlines():
            count, *words = line.split()
            blocks[tuple(words)] += int(count)
        counts.unlink()
        return printed, blocks
