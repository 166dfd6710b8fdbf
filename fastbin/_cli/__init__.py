"""The `fastbin` command. Each command module has `add_commands`; heavy imports wait until it runs."""

import sys
from collections.abc import Sequence

from fastbin._cli.arguments import Parser
from fastbin._errors import FastbinError, RefusedError


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="fastbin")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    from fastbin._cli import export

    export.add_commands(commands)
    args = parser.parse_args(argv)
    try:
        return args.run(args)
    except FastbinError as error:
        print(f"fastbin: {error}", file=sys.stderr)
        return 2 if isinstance(error, RefusedError) else 1
