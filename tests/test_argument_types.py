"""A wrong argument is refused by name, before anything is written."""

import os
from pathlib import Path

import pytest

import fastbin
from tests.support import images

RECIPE = fastbin.preset("bit", size=8)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("source", None, "source is None; it must be a path"),
        ("source", b"in", "source is b'in'; it must be a path"),
        ("output", 3, "output is 3; it must be a path"),
        ("recipe", Path("r.toml"), "see load_recipe"),
        ("info_file", True, "info_file is True; it must be a path"),
        ("overwrite", "no", "overwrite is 'no'; it must be True or False"),
        ("scheduler", 8786, "scheduler is 8786; it must be an address"),
        ("progress", True, "progress is True; it must be a function"),
    ],
)
def test_convert(here, key, value, message):
    images("in", 1)
    with pytest.raises(fastbin.RefusedError, match=message) as caught:
        fastbin.convert(**{"source": "in", "output": "out", "recipe": RECIPE, key: value})
    assert isinstance(caught.value, TypeError) and os.listdir() == ["in"]


@pytest.mark.parametrize("value", [0, b"in", "a\0b"])
@pytest.mark.parametrize(
    "call",
    [
        fastbin.open_output,
        fastbin.load_recipe,  # `open` would take 0 for stdin.
        fastbin.dump_recipe,
        lambda value: fastbin.stream(value, RECIPE),
        lambda value: fastbin.stream([value], RECIPE),
        lambda value: fastbin.compare(value, value),
    ],
)
def test_the_other_functions(here, call, value):
    with pytest.raises(fastbin.RefusedError, match=r"it must be a|NUL"):
        call(value)


def test_huge_counts_are_served_or_refused(cli):
    images("in", 3)
    huge = 10**30
    assert fastbin.convert("in", "out", RECIPE, shard=(1, huge), workers=huge, limit=huge).converted == 1
    assert len(list(fastbin.stream("in", RECIPE, batch_size=huge, workers=huge))) == 1
    assert cli(f"verify out -j {huge} --sample {huge}").out.endswith("equal to the reference; missing: 2\n")
    for command in (
        f"convert in big --preset bit --batch_size {huge}",
        f"export resnet18 --preset imagenet --batch_size {huge}",
        f"export resnet18 --input_shape 1,3,{huge},4",
    ):
        result = cli(command)
        assert result.code == 2 and "limit" in result.err
