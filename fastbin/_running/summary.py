"""How a model's run went."""

from dataclasses import dataclass, field


@dataclass
class Summary:
    """`files` counts input files: those that were `run`, those `kept` from before, and those with a bad image."""

    output: str
    files: int
    kept: int
    run: int = 0
    failures: list[dict[str, str]] = field(default_factory=list)
    first_results: list[str] = field(default_factory=list)  # Descriptions, where the model is known.
    strangers: int = 0  # The `.bin` files among the results that no recorded run wrote.
    clipped_share: float | None = None  # Of the values that this run quantised.
