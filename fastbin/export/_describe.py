"""Short text for long lists, as messages show them."""

from collections.abc import Sequence

LONGEST_LIST = 20


def indented_list(title: str, items: Sequence[str]) -> str:
    lines = [f"  {title} ({len(items)}):", *(f"    {item}" for item in items[:LONGEST_LIST])]
    if len(items) > LONGEST_LIST:
        lines.append(f"    ... and {len(items) - LONGEST_LIST} more")
    return "\n".join(lines)
