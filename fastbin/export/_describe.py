"""Short text for shapes, long lists and other libraries' errors, as messages show them."""

from collections.abc import Iterable, Sequence

LONGEST_LIST = 20


def shape_text(shape: Iterable[int | str | None]) -> str:
    """An axis that has a name in place of a size shows as N."""
    return "x".join(str(size) if isinstance(size, int) else "N" for size in shape) or "scalar"


def indented_list(title: str, items: Sequence[str]) -> str:
    lines = [f"  {title} ({len(items)}):", *(f"    {item}" for item in items[:LONGEST_LIST])]
    if len(items) > LONGEST_LIST:
        lines.append(f"    ... and {len(items) - LONGEST_LIST} more")
    return "\n".join(lines)


def error_text(error: BaseException) -> str:
    """The first line only: the exporter's errors go on to print the whole graph."""
    lines = str(error).strip().splitlines()
    return type(error).__name__ + (f": {lines[0][:400]}" if lines else "")
