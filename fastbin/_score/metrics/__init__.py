"""One file for each metric. `top_k.py`, with its class `TopK`, is `fastbin score top-k`."""

import abc
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from fastbin._base import checks
from fastbin._options.record import Options

# Imported when used.
METRICS = {
    each.name.replace("_", "-"): f"{__name__}.{each.name}:{each.name.title().replace('_', '')}"
    for each in pkgutil.iter_modules(__path__)
}
#: What `--json` prints.
MetricTable = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Metric(Options, abc.ABC):
    """Its fields are its flags, and its docstring is its line in `--help`."""

    heading = "Measure"
    #: The keys of its table that `--expect` can name. The first is the main one, and higher is better.
    keys: ClassVar[tuple[str, ...]]
    #: Whether those lie from 0 to 1, so that `--expect 76.1` is a mistake.
    fractions: ClassVar[bool] = True
    #: Whether its labels are texts, which stay as they are written.
    text_labels: ClassVar[bool] = False
    #: Whether `--classes` numbers its samples' labels. If not, the metric reads that file itself.
    numbers_labels: ClassVar[bool] = True
    #: Whether it reads one vector per image and writes nothing, so that other readings of a file can be tried.
    reads_vectors: ClassVar[bool] = False
    #: The flags of an example for `--help`, after the result folders.
    example: ClassVar[str] = "--inputs bins"
    #: How many result folders it takes.
    folders: ClassVar[int] = 1
    #: Whether it works on images in threads, as a conversion does. The others want the threads of linear algebra.
    handles_images: ClassVar[bool] = False

    @abc.abstractmethod
    def measure(self, *results: Any) -> MetricTable:
        """From the Predictions of each folder."""

    def expectable(self) -> tuple[str, ...]:
        return self.keys

    def lines(self, table: MetricTable) -> Iterator[str]:
        """The summary for a person."""
        yield "  ".join(f"{key} {table[key]:.4f}" for key in self.expectable() if key in table)
        yield from self.more_lines(table)

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        yield read_from(table)


def read_from(table: MetricTable, *details: str) -> str:
    output = [f"output {table['output']} read as {table['dtype']}"] if "dtype" in table else []
    return ", ".join([f"{table['images']:,} images", *output, *filter(None, details)])


def metric_named(name: str) -> type[Metric]:
    return pkgutil.resolve_name(METRICS[checks.choice("the metric", name, METRICS)])
