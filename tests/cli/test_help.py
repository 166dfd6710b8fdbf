"""Every command's help opens with an example that the command takes, and lists its flags under headings."""

import re
import shlex

import pytest

from fastbin._cli.commands import COMMANDS, build_parser
from fastbin._score.metrics import METRICS

NAMES = [*(name for commands in COMMANDS.values() for name in commands), *(f"score {metric}" for metric in METRICS)]


@pytest.mark.parametrize("name", ["", *NAMES])
def test_help(cli, name):
    code, text, _ = cli(name, "--help")
    example = re.search(r"Example:\n  (.*)", text)[1].partition(" > ")[0]
    assert code == 0 and example.startswith(f"fastbin {name}") and "\noptions:" not in text
    assert build_parser().parse_args(shlex.split(example)[1:]).run
