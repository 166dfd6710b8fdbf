"""How a model's run went."""

from dataclasses import dataclass, field

from fastbin._convert.job import Failure


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """`files` counts input files: those that were `run`, those `kept` from before, and those with a bad image."""

    output: str
    files: int
    kept: int
    run: int
    failures: tuple[Failure, ...] = ()
    first_results: tuple[str, ...] = ()  # Descriptions, where the model is known.
    strangers: int = 0  # The `.bin` files among the results that no recorded run wrote.
    clipped_share: float | None = None  # Of the values that this run quantised.
    #: What the run waited for most: "model", "reading", "decoding" or "writing". None if nothing was run.
    limited_by: str | None = field(default=None, compare=False)
    #: The share of the run's time, from 0 to 1, in which the model or the command was busy.
    model_share: float | None = field(default=None, compare=False)

    @property
    def ok(self) -> bool:
        return not self.failures
