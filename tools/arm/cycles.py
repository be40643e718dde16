"""Turns the counts of blocks into cycles on a core, with llvm-mca."""

import re
from collections import Counter

from .commands import output_of
from .emulator import Blocks

# The share of all instructions whose blocks are modelled. The rest are taken to cost the same on average.
MODELLED_SHARE = 0.997
ITERATIONS = 16
BRANCH = re.compile(r"(b|b\.\w+|bl|blr|br|ret|[ct]bn?z)\b")


def disassembled(words: list[str]) -> dict[str, str]:
    """Every branch becomes a plain one, since llvm-mca charges a call 100 cycles."""
    listed = "\n".join(" ".join(map(hex, reversed(bytes.fromhex(word)))) for word in words)
    text = output_of("llvm-mc-19", "--disassemble", "--triple=aarch64", "--mattr=+all", given=listed.encode()).decode()
    lines = [line.partition("//")[0].strip() for line in text.splitlines() if ".text" not in line]
    return {word: "b #0" if BRANCH.match(line) else line for word, line in zip(words, lines, strict=True)}


def cycles(blocks: Blocks, core: str) -> float:
    instructions = Counter({words: len(words) * count for words, count in blocks.items()})
    total = instructions.total()
    hot = []
    modelled = 0
    for words, count in instructions.most_common():
        hot.append(words)
        modelled += count
        if modelled >= MODELLED_SHARE * total:
            break
    text = disassembled(sorted({word for words in hot for word in words}))
    regions = [line for words in hot for line in ("# LLVM-MCA-BEGIN", *map(text.__getitem__, words), "# LLVM-MCA-END")]
    model = ["llvm-mca-19", "--mtriple=aarch64", f"--mcpu={core}", f"--iterations={ITERATIONS}"]
    views = ["--all-views=false", "--summary-view", "--skip-unsupported-instructions=any"]
    report = output_of(*model, *views, given="\n".join(regions).encode()).decode()
    each = map(int, re.findall(r"Total Cycles:\s+(\d+)", report))
    return sum(cost * blocks[words] for words, cost in zip(hot, each, strict=True)) / ITERATIONS * total / modelled
