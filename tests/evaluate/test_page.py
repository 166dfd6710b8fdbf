"""The report loads nothing, and users' names stay text in it."""

import os
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.evaluate.tasks import PLAIN, top_k

HOSTILE = "<img src=x onerror=alert(1)>&amp;\"'\u732b"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("baseline", ["", "--baseline good.onnx"])
def test_names_stay_text_and_nothing_is_loaded(cli, baseline):
    top_k()
    os.rename("in/class2/02.png", f"in/class2/{HOSTILE}.png")
    os.rename("in/class2", f"in/class2{HOSTILE}")
    os.rename("off.onnx", model := Path(f"{HOSTILE}.onnx"))
    for _ in range(2):  # Its own page needs no --overwrite.
        result = cli("evaluate top-k in", model, PLAIN, baseline, "--report page.html")
        assert result.code == 0, result.err
    page = Page("page.html")
    assert f"class2{HOSTILE}/{HOSTILE}.png" in page.text and f"top-k of {model}" in page.text
    assert "numpy" in page.text and "version = " in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "iframe"}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert sources and all(source.startswith("data:image/") for source in sources)
