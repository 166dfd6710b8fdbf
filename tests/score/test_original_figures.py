"""The metrics that the ModelZoo's own scripts give for generated cases."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.score.cases import report_of

COMMANDS = {
    "coco": (
        "coco {0}/coco/val2017 bins",
        "score coco {0}/coco/results --inputs bins --head retinamask "
        "--annotations {0}/coco/annotations/instances_val2017.json",
    ),
    "reid": (
        "veri --root {0}/veri --save_query q --save_gallery g",
        "score reid {0}/veri/query_results {0}/veri/gallery_results --inputs q g",
    ),
    "pairs": (
        "faces --crop_dir {0}/faces/crops --save_dir f --batch_size 1",
        "score pairs {0}/faces/results --inputs f/xb_results --pairs {0}/faces/pairs.txt",
    ),
}


@pytest.fixture(scope="module")
def cases(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    subprocess.run([sys.executable, shared / "scoring/make_cases.py", folder, "1"], check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("metric", COMMANDS)
def test_the_original_scripts_metrics(cli, shared, cases, metric):
    convert, score = (command.format(cases) for command in COMMANDS[metric])
    assert cli(convert).code == 0
    report = report_of(cli(score, "--json"))
    for key, wanted in json.loads((shared / "scoring/seed1.json").read_text())[metric].items():
        assert report[key] == pytest.approx(wanted, abs=1e-4)
