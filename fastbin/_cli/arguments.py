"""The argument parser, and how a record of options becomes flags."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from fastbin._options.record import Option, Options

_O = TypeVar("_O", bound="Options")
_SAME_NAMES: Mapping[str, str | None] = {}


class Parser(argparse.ArgumentParser):
    """Accepts every long flag with underscores or with hyphens, and shows one spelling."""

    #: Adds the flags. It is called only for the command that is run, as it imports that command's code.
    define: Callable[[Parser], None] | None = None
    #: Gives the end of `--help`, where that takes imports.
    list_more: Callable[[], str] | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, add_help=False, **settings)
        self.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
        self._groups: dict[str, Any] = {}

    def introduce(self, arguments: str, summary: str, example: str) -> None:
        self.usage = f"%(prog)s {arguments} [flags]".replace("  ", " ")
        self.description = f"{summary[0].upper()}{summary[1:]}.\n\nExample:\n  {self.prog} {example}".rstrip()

    def format_help(self) -> str:
        return super().format_help() + (f"\n{self.list_more()}\n" if self.list_more else "")

    def group(self, heading: str) -> Any:
        """The flags that `--help` lists under this heading."""
        if heading not in self._groups:
            self._groups[heading] = self.add_argument_group(heading)
        return self._groups[heading]

    def add_options(
        self, record: type[Options], renamed: Mapping[str, str | None] = _SAME_NAMES, **arguments: dict[str, Any]
    ) -> None:
        """A flag for each field that has one. `arguments` are further ones for argparse, by the field's name."""
        for heading, name, declared in _declared(record, renamed):
            if declared.help:
                settings = declared.argument | arguments.get(name, {}) | {"help": declared.help, "default": None}
                self.group(heading).add_argument(*flags_of(name, declared), **settings)

    def add_report_flags(self, quiet: bool = True) -> None:
        add = self.group("Print the result").add_argument
        add("--json", action="store_true", help="print the result as JSON")
        if quiet:
            add("-q", "--quiet", action="store_true", help="print only problems")

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        if define := self.define:
            self.define = None
            define(self)
        for flag, action in list(self._option_string_actions.items()):
            if flag.startswith("--"):
                for spelling in (flag[2:].replace("_", "-"), flag[2:].replace("-", "_")):
                    self._option_string_actions.setdefault(f"--{spelling}", action)
        return super().parse_known_args(args, namespace)


def _declared(record: type[Options], renamed: Mapping[str, str | None]) -> Iterator[tuple[str, str, Option]]:
    """A field that is renamed to None is left out."""
    for heading, field, declared in record.declared():
        if name := renamed.get(field, field):
            yield heading, name, declared


def flags_of(name: str, declared: Option) -> tuple[str, ...]:
    return declared.flags or ("--" + name.replace("_", "-"),)


def keywords_from(
    args: argparse.Namespace, record: type[Options], renamed: Mapping[str, str | None] = _SAME_NAMES
) -> dict[str, Any]:
    """The flags of a record that were given, as its keywords."""
    places = {
        name: flags_of(name, declared)[-1][2:].replace("-", "_") for _, name, declared in _declared(record, renamed)
    }
    return {name: value for name, place in places.items() if (value := getattr(args, place, None)) is not None}


def options_from(args: argparse.Namespace, record: type[_O]) -> _O:
    return record(**keywords_from(args, record))


def side_or_size(text: str) -> int | tuple[int, int]:
    found = re.fullmatch(r"0*([1-9][0-9]{0,8})(?:[x\u00d7]0*([1-9][0-9]{0,8}))?", text.lower())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a side such as 320 nor WIDTHxHEIGHT such as 640x384")
    return (int(found[1]), int(found[2])) if found[2] else int(found[1])


def numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.strip("[]()").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers such as 0.485,0.456,0.406") from None
