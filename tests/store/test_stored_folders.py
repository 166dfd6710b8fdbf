"""Manifests, journals, lists and annotations: damaged ones never crash or mislead."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbin
from fastbin._sources import Source, open_source
from tests.mutation import mutated
from tests.support import images, tensors

CONVERT = "convert in out --preset bit --size 4 --batch-size 2 --geometry-file geometry"

STORED = Path(__file__).with_name("first_release") / "out/.fastbin"


@pytest.fixture
def sound(cli):
    images("in/a", 3)
    assert cli(CONVERT).code == 0
    shutil.copytree("out", "sound")
    return tensors("out")


@pytest.mark.parametrize("pattern", ["manifest.json", "journal/*"])
@given(data=st.data())
def test_mangled_state_is_refused_or_repaired(cli, sound, pattern, data):
    shutil.rmtree("out")
    shutil.copytree("sound", "out")
    (path,) = Path("out/.fastbin").glob(pattern)
    first = path.read_text() if pattern == "manifest.json" else path.read_text().splitlines()[0]
    skeleton = json.JSONDecoder().raw_decode(next(STORED.glob(pattern)).read_text())[0]
    # The edit is drawn on fixed data, so that it does not depend on this run's times and paths.
    edited, table = data.draw(mutated(skeleton)), json.loads(first)
    table = {key: table[key] if edited[key] == skeleton[key] else edited[key] for key in edited}
    path.write_text(json.dumps(table)[: data.draw(st.sampled_from([None, None, None, 0, 50]))])
    assert cli("show out/0.bin").code in (0, 1, 2)
    result = cli(CONVERT)
    if result.code:
        assert result.code == 2 and ("--overwrite" in result.err or "newer fastbin" in result.err)
    assert tensors("out") == sound


_PIECES = ["in/000.jpg", "..", "/", '"', "'", ",", ";", " ", "\t", "\n", "\r", "7", "#", "\\", "é", "\udcff", ".png"]


@pytest.mark.parametrize("name", ["list.txt", "list.json"])
@given(
    text=st.lists(st.sampled_from(_PIECES), max_size=12).map("".join),
    table=mutated({"images": [{"file_name": "in/000.jpg"}, {"file_name": "b.jpg"}], "annotations": [{"id": 1}]}),
)
def test_any_list_or_annotation_is_read_or_refused_by_name(here, name, text, table):
    images("in", 1)
    Path(name).write_text(json.dumps(table) if name.endswith(".json") else text, errors="surrogateescape")
    try:
        dataset = open_source(Source.at(name))
    except fastbin.RefusedError as error:
        assert name in str(error)
    else:
        assert dataset.names and len(dataset.labels or dataset.names) == len(dataset.names)
