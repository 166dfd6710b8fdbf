"""Guesses which files a reader will open next."""

import collections
from collections.abc import Sequence

from fastbin._base.text import natural_order

_REMEMBERED = 64  # Enough for many readers side by side, or for the threads of one.


class Forecast:
    """ais_bench reads in natural order and msame in byte order. A reader in neither has nothing made ahead."""

    def __init__(self, names: Sequence[str]) -> None:
        files = range(len(names))
        self.natural = natural = sorted(files, key=lambda file: natural_order(names[file]))
        by_bytes = sorted(files, key=names.__getitem__)
        self._orders = [natural] if natural == by_bytes else [natural, by_bytes]
        self._ranks = [sorted(files, key=order.__getitem__) for order in self._orders]
        self._recent: collections.deque[int] = collections.deque(maxlen=_REMEMBERED)
        self._favourite = 0

    def after(self, file: int, count: int) -> list[int]:
        """Notes that `file` is being opened."""
        recent = self._recent.copy()
        self._recent.append(file)
        for choice in sorted(range(len(self._orders)), key=self._favourite.__ne__):
            order = self._orders[choice]
            rank = self._ranks[choice][file]
            if rank == 0 or order[rank - 1] in recent:
                self._favourite = choice
                return [each for each in order[rank + 1 : rank + 1 + count] if each not in recent or rank == 0]
        return []
