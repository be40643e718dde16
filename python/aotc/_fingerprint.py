"""The digest of a file with those that it refers to, and how to know that it still holds without reading them."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

# Two writes within one tick of the file system's clock leave the same times.
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


def _stamp(path: Path) -> list[int] | None:
    """Tools such as `cp -p` and `tar` restore the time of modification, but none can restore that of change."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _tick_after(change_ns: int) -> int:
    return change_ns + (_FINE_TICK_NS if change_ns % 1_000_000_000 else _COARSE_TICK_NS)


def _digest(path: Path) -> bytes:
    if not path.is_file():
        return b"missing"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    stamps: dict[str, list[int] | None]
    """By path, from before each file was read."""
    taken_ns: int

    @classmethod
    def of_bytes(cls, contents: bytes) -> Self:
        return cls(hashlib.sha256(hashlib.sha256(contents).digest()).hexdigest(), {}, 0)

    @classmethod
    def of_file(cls, path: Path, references: Callable[[Path], Sequence[Path]]) -> Self:
        taken_ns = time.time_ns()
        stamps = {str(path): _stamp(path)}
        others = references(path)
        stamps |= {str(other): _stamp(other) for other in others}
        digests = b"".join(map(_digest, [path, *others]))
        return cls(hashlib.sha256(digests).hexdigest(), stamps, taken_ns)

    @classmethod
    def read(cls, file: Path) -> Self | None:
        try:
            return cls(**json.loads(file.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def is_current(self) -> bool:
        return all(_stamp(Path(path)) == stamp for path, stamp in self.stamps.items())

    def is_settled(self) -> bool:
        """Whether every write after the files were read is sure to show in their stamps."""
        return all(stamp and _tick_after(stamp[-1]) < self.taken_ns for stamp in self.stamps.values())
