"""`fastbin doctor`: the facts for a bug report."""

import argparse
from pathlib import Path
from typing import Any

from fastbin._base.text import printable, show_bytes
from fastbin._cli.arguments import Parser
from fastbin._cli.messages import say

_LABELS = {
    **{"usable_cpus": "usable CPUs", "usable_memory_bytes": "usable memory", "cpu": "for CPU"},
    **{"file_system": "file system", "free_bytes": "free", "direct_io": "direct I/O"},
    **{"fuse": "FUSE mounts", "fuse_advice": "for FUSE"},
}
_LINE_WIDTH = 116


def define_doctor(parser: Parser) -> None:
    summary = "print the versions, the CPU, the kernel cache, and what a folder's file system supports"
    parser.introduce("[FOLDER]", summary, "/data/bins")
    parser.set_defaults(run=_doctor)
    add = parser.add_argument
    add("folder", type=Path, nargs="?", default=Path(), metavar="FOLDER", help="where the tensors go (default: here)")
    parser.add_report_flags(quiet=False)


def _doctor(args: argparse.Namespace) -> int:
    import json

    from fastbin._doctor import examine

    facts = examine(args.folder)
    sections = (_section(title, rows) for title, rows in facts.items() if rows and title != "problems")
    print(json.dumps(facts) if args.json else printable("\n".join(sections)))
    for problem in facts["problems"]:
        say(problem)
    return 1 if facts["problems"] else 0


def _section(title: str, rows: dict[str, Any]) -> str:
    import textwrap

    lines = [f"{title}:"]
    for key, value in rows.items():
        start = f"  {_LABELS.get(key, key):<23} "
        if isinstance(value, list):
            lines += textwrap.wrap(" ".join(value), _LINE_WIDTH, initial_indent=start, subsequent_indent=" " * 26)
        else:
            lines.append(start + _shown(key, value))
    return "\n".join(lines)


def _shown(key: str, value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return show_bytes(value) if key.endswith("_bytes") else str(value)
