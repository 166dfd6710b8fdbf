"""Times programs in turns, so that a machine's changing speed falls on all alike."""

import statistics
from collections.abc import Callable, Collection, Mapping


class Times(list[float]):
    @property
    def median(self) -> float:
        return statistics.median(self)

    def __format__(self, spec: str) -> str:
        spread = f"{min(self):{spec}}-{max(self):{spec}}" if len(self) > 1 else "once"
        return f"{self.median:{spec}} ({spread})"


def interleaved(
    programs: Mapping[str, Callable[[], float]], rounds: int, once: Collection[str] = ()
) -> dict[str, Times]:
    """The seconds that each program gives. Each round begins with another one. `once` names the slow ones."""
    names = list(programs)
    times = {name: Times() for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            if not (turn and name in once):
                times[name].append(programs[name]())
    return times
