"""The manual's `sh`, `python` and `toml` examples, run in order. A block after "Saved as `NAME`" becomes that file."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support import ROOT, cifar_batch, images

_BLOCK = re.compile(r"(?:Saved as `(\S+)`[^\n]*\n\n)?```(sh|python|toml|json|text)\n(.*?)```", re.DOTALL)


@pytest.fixture
def samples(here, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    for module in ("my_model", "my_steps"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setattr("fastbin._sources.download.URL", "file:///none")
    names = [path.name for path in images("val2017", 3)]
    for folder in ("crops/a", "crops/b", "data/veri/image_query", "data/veri/image_test"):
        images(folder, 3, (32, 32))
    for folder in ("cifar", "annotations", "masks"):
        Path(folder).mkdir()
    for name in names:
        Image.open(f"val2017/{name}").quantize(5).save(f"masks/{name[:-4]}.png")
    Path("cifar/test_batch").write_bytes(cifar_batch(10)[0])
    Path("annotations/instances_val2017.json").write_text(json.dumps({"images": [{"file_name": n} for n in names]}))


@pytest.mark.parametrize("page", ["scripts", "commands", "sources", "recipes", "models", "devices", "api"])
def test_the_examples_run(cli, samples, page):
    blocks, namespace = _BLOCK.findall((ROOT / f"docs/{page}.md").read_text()), {}
    assert len(blocks) >= 3
    for name, language, text in blocks:
        if name:
            Path(name).write_text(text)
        elif language == "python":
            exec(text, namespace)
        elif language == "sh":
            for line in text.splitlines():
                command, _, target = line.partition(" > ")
                program, *words = shlex.split(command)
                if program != "fastbin":
                    subprocess.run([program, *words], check=True)
                    continue
                result = cli(words)
                assert result.code == 0, f"{line}\n{result.err}"
                if target:
                    Path(target).write_text(result.out)


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text()
        headings = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", text)]
        assert not anchor or anchor in headings, f"{target}#{anchor}"
