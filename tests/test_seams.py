"""Each kind of extension is added in one place, imports run one way, and a type's name has one meaning."""

import ast
import collections
import graphlib
import io
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin import _sinks, _sources
from fastbin._convert.conversion import execute, prepare
from fastbin._convert.job import make_job
from fastbin._infer import runners
from fastbin._options.convert import ConvertOptions
from fastbin._options.record import option
from fastbin._options.values import NUMBER
from fastbin._score import metrics
from fastbin._sinks.sink import Destination, FileSink
from fastbin._sources import sample
from fastbin._sources.sample import Region
from fastbin._steps import step as steps
from fastbin._store.result_record import TensorSpec
from fastbin._verify.reference import reference
from tests.support import ROOT, encoded, images, noise, python, tensors

# A part imports only from those before it.
ORDER = """
    _version _base _options _system _steps _kernels _pixels _recipe _sources _store _sinks _loading _convert _serving
    _picture _recover _verify _bench _infer _score _evaluate export _doctor _example _api __init__ _cli __main__
""".split()  # noqa: SIM905


class NoiseReader(_sources.Reader):
    def open(self, index):
        return io.BytesIO(encoded(noise(9, 7, index), "PNG"))

    def stamps(self, indices):
        return np.array([(len(self.open(index).getvalue()), index, 0) for index in indices])


def noise_source(source):
    return NoiseReader(source, source.path, [f"{number}.png" for number in range(5)])


def test_a_new_source_converts_resumes_and_verifies(cli, here, monkeypatch):
    monkeypatch.setitem(_sources.KINDS, "noise", f"{__name__}:noise_source")
    (here / "in").mkdir()
    recipe = fastbin.Recipe(steps=[], dtype="uint8", layout="hwc")
    job = make_job(_sources.open_source(_sources.Source("noise", str(here / "in"))), recipe, "out", ConvertOptions())
    assert [execute(prepare(job, ConvertOptions())).converted for _ in range(2)] == [5, 0]
    assert tensors("out") == {f"{number}.bin": noise(9, 7, number).tobytes() for number in range(5)}
    assert cli("verify out").code == 0


@pytest.fixture
def upside_down():
    @dataclass(frozen=True)
    class UpsideDown(steps.Step, op="upside-down"):
        def _map(self, at):
            return replace(at, scale_y=-at.scale_y, offset_y=at.height - at.offset_y)

        def _apply(self, pixels, swapped=False):
            return pixels[::-1]

    yield UpsideDown()
    del steps.OPS["upside-down"]


def test_a_new_step_is_stored_converted_and_mapped(here, upside_down):
    Path("in").mkdir()
    Path("in/a.png").write_bytes(encoded(noise(9, 7), "PNG"))
    recipe = fastbin.Recipe(steps=[upside_down, fastbin.Crop(width=9, height=2, top=0)], dtype="uint8", layout="hwc")
    Path("recipe.toml").write_text(fastbin.dump_recipe(recipe))
    assert fastbin.load_recipe("recipe.toml").steps == recipe.steps
    fastbin.convert("in", "out", recipe, geometry_file="geometry.txt")
    assert tensors("out") == {"a.bin": noise(9, 7)[:-3:-1].tobytes()}
    assert "-1.0" in Path("geometry.txt").read_text()


def test_a_step_that_the_reference_does_not_know_is_an_error(upside_down):
    from PIL import Image

    with pytest.raises(fastbin.RefusedError, match="does not know the step 'upside-down'"):
        reference(fastbin.Recipe(steps=[upside_down]), Image.fromarray(noise(9, 7)))


def test_a_new_sink_writes_a_job(here, monkeypatch):
    taken = []

    class CountingSink(FileSink):
        name = "counting"

        def write(self, piece, room):
            taken.extend(piece.part)
            piece.write(mapped=False, reserve=False, behind=False)

    monkeypatch.setitem(_sinks.WRITERS, "counting", CountingSink)
    images("in", 7)
    assert fastbin.convert("in", "new", "bit", writer="counting").writer == "counting"
    fastbin.convert("in", "usual", "bit")
    assert len(taken) == 7 and tensors("new") == tensors("usual")


@pytest.mark.parametrize("writer", _sinks.WRITERS)
def test_every_sink_takes_a_finished_array(here, writer):
    from fastbin._kernels.prepared import PreparedImages, finished
    from fastbin._kernels.writing import Targets
    from fastbin._steps.spec import Spec
    from fastbin._system.files import opened

    tensor = np.random.default_rng(0).random((1, 70, 90), np.float32)
    with opened(here) as folder:
        targets = Targets(folder, ["a.bin"], *np.array([[0], [0], [1]]))
        sink = _sinks.WRITERS[writer](Destination(here, targets, None, tensor.nbytes, 1, lambda: False))
        for write in sink.put(PreparedImages().add(finished(tensor, Spec(1, "float32", "chw"), (90, 70)), 0)).writes:
            write.result()
        sink.close()
    assert Path("a.bin").read_bytes() == tensor.tobytes()


class MeanRunner(runners.Runner):
    def __init__(self, model, options):
        super().__init__(model, options)
        self.inputs = [TensorSpec("x", "float32", (2, 3, None, None))]
        self.outputs = [TensorSpec("mean", "float64", (2, 3))]
        self.identity = {"kind": "mean"}

    def run(self, batch):
        return [batch["x"].mean(axis=(2, 3), dtype=np.float64)]


@pytest.fixture
def means(here, monkeypatch):
    """Each image's mean colour, by the new runner."""
    monkeypatch.setitem(runners.RUNNERS, ".mean", f"{__name__}:MeanRunner")
    recipe = fastbin.Recipe(steps=[fastbin.Resize(width=8, height=8)])
    wanted = [recipe(path).mean(axis=(1, 2), dtype=np.float64) for path in images("in", 3)]
    assert fastbin.run("in", "ran", recipe, model="a.mean").run == 3
    fastbin.convert("in", "bins", recipe)
    return np.array(wanted)


def test_a_new_runner_serves_run_and_infer(means):
    assert [fastbin.infer("a.mean", "bins", "inferred").run for _ in range(2)] == [3, 0]
    for folder in ("ran", "inferred"):
        assert np.array_equal(np.concatenate(list(fastbin.open_output(folder).values())), means)


@dataclass(frozen=True, kw_only=True)
class Bright(metrics.Metric):
    """the share of bright images"""

    keys = ("bright",)
    above: float = option(NUMBER, "the threshold", default=128)

    def measure(self, results):
        rows = np.concatenate([rows for _, rows in results.map(results.only_output().rows)])
        return results.report(bright=float(np.mean(rows[:, 0] > self.above)))


def test_a_new_metric_has_its_flags_keywords_and_summary(cli, means, monkeypatch):
    monkeypatch.setitem(metrics.METRICS, "bright", f"{__name__}:Bright")
    middle = float(np.sort(means[:, 0])[:2].mean())
    assert fastbin.score("bright", "ran", above=middle)["bright"] == 2 / 3
    assert cli(f"score bright ran --above {middle} --expect 0.667") == (0, "bright 0.6667\n3 images\n", "")
    assert "the share of bright images" in cli("score --help").out


@dataclass(frozen=True)
class Half(Region):
    side: int

    @classmethod
    def find(cls, images, wanted):
        return [(index, cls(side), side) for index in range(len(images.names)) for side in (0, 1)]

    def window(self, size):
        return self.side * size[0] // 2, 0, (self.side + 1) * size[0] // 2, size[1]


@pytest.mark.parametrize("tiles", [[], [fastbin.Tiles(width=5, height=3)]])
def test_a_new_kind_of_region_converts_resumes_verifies_and_leads_back(cli, monkeypatch, tiles):
    monkeypatch.setitem(sample.REGIONS, "halves", f"{__name__}:Half")
    Path("in").mkdir()
    Path("in/a#1.png").write_bytes(encoded(pixels := noise(10, 6), "PNG"))
    reader = _sources.open_source(_sources.Source("tree", "in", options={"halves": True}))
    options = ConvertOptions(names="index", geometry_file="geometry")
    job = make_job(reader, fastbin.Recipe(steps=tiles, dtype="uint8", layout="hwc"), "out", options)
    corners = [(x, y) for x in (0, 5) for y in ((0, 3) if tiles else (0,))]
    assert [execute(prepare(job, options)).converted for _ in range(2)] == [len(corners), 0]
    output = fastbin.open_output("out")
    assert [each.tolist() for each in output.values()] == [
        pixels[y : y + (3 if tiles else 6), x : x + 5].tolist() for x, y in corners
    ]
    assert [output.labels(name) for name in output] == [[x // 5] for x, _ in corners]
    lines = map(json.loads, Path("geometry").read_text().splitlines())
    assert [(line["image"], -line["offset_x"], -line["offset_y"]) for line in lines] == [
        ("a#1.png", *c) for c in corners
    ]
    assert cli("verify out").code == 0


def test_a_types_name_has_one_meaning():
    declared = re.compile(r"(?m)^(?:class (_?[A-Z]\w+)|([A-Z][a-z]\w+) = )")
    found = (each for path in (ROOT / "fastbin").rglob("*.py") for each in declared.findall(path.read_text()))
    assert [name for name, count in collections.Counter(map("".join, found)).items() if count > 1] == []


def imports():
    """Each module of the package, with those that it imports, at its top or later."""
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in (ROOT / "fastbin").rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                parts = {f"{node.module}.{alias.name}" for alias in node.names}
                names |= {part if {part, f"{part}.__init__"} & paths.keys() else node.module for part in parts}
            elif isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
        graph[module] = {each for name in names for each in (name, f"{name}.__init__")} & paths.keys() - {module}
    return graph


def test_imports_run_one_way():
    graph = imports()
    graphlib.TopologicalSorter(graph).prepare()
    rank = {module: ORDER.index(module.split(".")[1]) for module in graph}
    assert [(module, used) for module in graph for used in graph[module] if rank[used] > rank[module]] == []


def test_help_starts_without_the_heavy_libraries():
    heavy = "numpy cv2 PIL numba llvmlite torch tqdm charset_normalizer simpleeval pyarrow"
    code = "import sys, fastbin._cli\ntry: fastbin._cli.main(['--help'])\nfinally: print(*sys.modules, file=sys.stderr)"
    loaded = python(code).stderr.split()
    assert "fastbin._cli" in loaded and set(heavy.split()).isdisjoint(loaded)
