"""The search of a graph for a tensor that is wrong although what it is computed from is right."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter

Judge = Callable[[str], bool | None]
"""Whether a tensor is right, or `None` if it cannot be looked at."""


class Search:
    """Halves the suspects with each verdict, as `git bisect` does with commits. Sets of tensors are bit masks."""

    def __init__(self, sources: Mapping[str, Sequence[str]], judge: Judge) -> None:
        """`sources` has, for each tensor that a node computes, those of that node's inputs that are computed too."""
        self._sources = sources
        self._judge = judge
        self._verdicts: dict[str, bool | None] = {}
        self._bit = {name: 1 << at for at, name in enumerate(sources)}
        self._upstream: dict[str, int] = {}
        for name in TopologicalSorter(sources).static_order():
            self._upstream[name] = self._with_upstream(sources[name])

    def first_wrong(self, wrong: str) -> str:
        """Goes upstream from a tensor that is known to be wrong."""
        while True:
            if (suspect := self._middle_suspect(wrong)) is not None:
                if self._verdict(suspect) is False:
                    wrong = suspect
                continue
            # An error can hide on one path and show on another, so the inputs are not taken on trust.
            earlier = next((name for name in self.visible_sources(wrong) if self._verdict(name) is False), None)
            if earlier is None:
                return wrong
            wrong = earlier

    def visible_sources(self, name: str) -> list[str]:
        """A tensor's sources, with each that cannot be looked at replaced by its own."""
        visible = []
        pending = list(dict.fromkeys(self._sources[name]))
        for source in pending:
            if self._verdict(source) is None:
                pending += [each for each in dict.fromkeys(self._sources[source]) if each not in pending]
            else:
                visible.append(source)
        return visible

    def _middle_suspect(self, wrong: str) -> str | None:
        suspects = self._upstream[wrong]
        judged = [name for name in self._verdicts if self._bit[name] & suspects]
        suspects &= ~self._with_upstream(name for name in judged if self._verdicts[name])
        for name in judged:
            suspects &= ~self._bit[name]
        half = suspects.bit_count() / 2
        names = [name for name in self._sources if self._bit[name] & suspects]
        return min(names, key=lambda name: abs((self._upstream[name] & suspects).bit_count() + 1 - half), default=None)

    def _with_upstream(self, names: Iterable[str]) -> int:
        mask = 0
        for name in names:
            mask |= self._bit[name] | self._upstream[name]
        return mask

    def _verdict(self, name: str) -> bool | None:
        if name not in self._verdicts:
            self._verdicts[name] = self._judge(name)
        return self._verdicts[name]
