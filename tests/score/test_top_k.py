"""Top-k, and with it how results are found, joined to their inputs and read."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin._store.result_dtypes import possible_dtypes
from tests.score.cases import TINY, classified, converted, fails, report_of, write_batches, write_result

NAMES, LABELS, SCORES = classified()
RIGHT = {"top1": 2 / 11, "top5": 9 / 11, "images": 11}


def metrics(report):
    return {key: report[key] for key in RIGHT}


def write_all(folder="out", scores=SCORES, **options):
    for index, row in enumerate(scores):
        write_result(folder, f"im{index}", row[None], **options)


@pytest.fixture
def job(here):
    converted(NAMES, labels=LABELS)
    write_all()


@pytest.mark.parametrize("form", ["bin", "txt", "npy"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("mark", ["", "_output"])
def test_every_tools_results_give_the_same_metrics(cli, form, dtype, mark):
    converted(NAMES, labels=LABELS)
    write_all("out/2026_01_02-03_04_05", SCORES.astype(dtype), form=form, mark=mark)
    Path("out/2026_01_02-03_04_05_summary.json").write_text("{}")
    report = report_of(cli("score top-k out --inputs bins --json"))
    assert metrics(report) == RIGHT
    assert (report["classes"], report["part"]) == (30, None)


@pytest.mark.parametrize("last_batch", ["pad", "short"])
@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("form", ["bin", "txt", "npy"])
def test_padding_does_not_count(here, last_batch, padded, form):
    converted(NAMES, labels=LABELS, batch_size=4, last_batch=last_batch)
    write_batches("out", SCORES, 4, pad=padded, form=form)
    assert metrics(fastbin.score("top-k", "out", inputs="bins")) == RIGHT


def test_results_with_their_own_record_need_no_tensors(cli, job):
    command = ["sh", "-c", "cp out/* {outputs}"]
    assert fastbin.run("bins_images/list.txt", "ran", TINY, command=command).ok
    shutil.rmtree("bins")
    assert metrics(report_of(cli("score top-k ran --json"))) == RIGHT


def test_the_record_outlives_deleted_tensors(job):
    for tensor in Path("bins").glob("*.bin"):
        tensor.unlink()
    report = fastbin.score("top-k", "out", inputs="bins")
    assert (metrics(report), report["part"]) == (RIGHT, None)


def test_a_shard_is_called_a_part(here):
    converted(NAMES, labels=LABELS, shard=(0, 2))
    for tensor in Path("bins").glob("*.bin"):
        write_result("out", tensor.stem, SCORES[0])
    assert "of its job's 11 images" in fastbin.score("top-k", "out", inputs="bins")["part"]


@pytest.mark.parametrize("mark, stem", [("", "im{}"), ("_output", "im{}.v2")])
def test_names_with_dots(here, mark, stem):
    converted([f"im{index}.v2.jpg" for index in range(11)], labels=LABELS)
    for index, row in enumerate(SCORES):
        write_result("out", stem.format(index), row, mark=mark)
    assert metrics(fastbin.score("top-k", "out", inputs="bins")) == RIGHT


def test_names_that_collide_in_the_results_are_refused(cli):
    converted(["a.1.jpg", "a.2.jpg"], labels=[0, 1])
    write_result("out", "a", SCORES[0])
    fails(cli("score top-k out --inputs bins"), 2, "a.1.bin and a.2.bin", "--names index")


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{name} {label}\n" for name, label in zip(NAMES, LABELS, strict=True)),
        "file;label\r\n" + "".join(f'"val/{name}";{label}.0\r\n' for name, label in zip(NAMES, LABELS, strict=True)),
        "".join(f"im{index}\t{LABELS[index]}\n" for index in reversed(range(11))),
        "label,image\n" + "".join(f"{label},{name}\n" for name, label in zip(NAMES, LABELS, strict=True)),
    ],
    ids=["plain", "spreadsheet", "stems", "label-first"],
)
def test_a_label_file_serves_with_or_without_a_record(cli, text):
    write_all()
    Path("labels.txt").write_text(text, "utf-16")
    assert metrics(report_of(cli("score top-k out --labels labels.txt --json"))) == RIGHT
    converted(NAMES, labels=[0] * 11)
    assert metrics(report_of(cli("score top-k out --labels labels.txt --inputs bins --json"))) == RIGHT


def test_numbered_results_follow_the_label_files_order(cli):
    write_batches("out", SCORES, 4)
    Path("batches.txt").write_text("".join(" ".join(map(str, LABELS[at : at + 4])) + "\n" for at in (0, 4, 8)))
    assert metrics(report_of(cli("score top-k out --labels batches.txt --json"))) == RIGHT
    Path("named.txt").write_text("".join(f"{name},{label}\n" for name, label in zip(NAMES, LABELS, strict=True)))
    fails(cli("score top-k out --labels named.txt"), 2, "3_0.bin", "--batch-size")
    assert metrics(report_of(cli("score top-k out --labels named.txt --batch-size 4 --json"))) == RIGHT


def test_a_missing_result_is_named_unless_a_part_is_asked_for(cli, job):
    Path("out/im7_0.bin").unlink()
    fails(cli("score top-k out --inputs bins"), 2, "out/im7_0.bin", "im7.jpg", "--partial")
    report = report_of(cli("score top-k out --inputs bins --partial --json"))
    assert metrics(report) == {"top1": 1 / 10, "top5": 8 / 10, "images": 10}
    assert "10 of the 11 images" in cli("score top-k out --inputs bins --partial").out


def test_a_limited_conversion_is_called_a_part(cli):
    converted(NAMES, labels=LABELS, limit=7)
    write_all(scores=SCORES[:7])
    assert "a subset of the dataset: only the first 7" in cli("score top-k out --inputs bins").out


@pytest.mark.parametrize(
    "name, content, code, cause",
    [
        ("stale_0.bin", SCORES[0].tobytes(), 2, "belongs to no input"),
        ("im3_1.bin", SCORES[0].tobytes(), 2, "most inputs lack"),
        ("im3_0.txt", b"1 2", 2, "two runs"),
        ("im0_0.bin", SCORES[0, :29].tobytes(), 1, "29 values instead of 30"),
        ("im0_0.bin", SCORES[:2].tobytes(), 1, "60 values instead of 30"),
        ("im9_0.bin", SCORES[0].tobytes()[:-1], 1, "119 bytes"),
        ("im9_0.bin", b"", 1, "0 values"),
        ("im4_0.bin", np.where(SCORES[0] > 2, np.inf, SCORES[0]).tobytes(), 1, "NaN or infinity for im4.jpg"),
    ],
    ids=["extra", "extra-output", "twice", "short", "long", "cut", "empty", "infinite"],
)
def test_a_bad_result_is_named(cli, job, name, content, code, cause):
    Path("out", name).write_bytes(content)
    fails(cli("score top-k out --inputs bins"), code, name, cause)


@pytest.mark.parametrize("form, content", [("txt", b"0.5 oops"), ("npy", b"\x93NUMPY"), ("npy", b"")])
def test_a_result_that_holds_no_numbers_is_named(cli, form, content):
    converted(NAMES, labels=LABELS)
    write_all(form=form)
    Path(f"out/im5_0.{form}").write_bytes(content)
    fails(cli("score top-k out --inputs bins"), 1, f"im5_0.{form} cannot be read as numbers")


def test_wrong_folders_are_refused(cli, job):
    fails(cli("score top-k nowhere --inputs bins"), 2, "nowhere is not a folder")
    fails(cli("score top-k bins"), 2, "bins holds no results")
    fails(cli("score top-k out"), 2, "no label for im0", "--inputs")
    write_all("runs/first"), write_all("runs/second")
    fails(cli("score top-k runs --inputs bins"), 2, "several runs")
    converted(["val_1.jpg"], "numbered", labels=[0])
    fails(cli("score top-k numbered"), 2, "holds input tensors")


def test_the_output_is_picked_only_where_that_is_clear(cli, job):
    write_all(scores=SCORES[:, :3], output=1)
    assert report_of(cli("score top-k out --inputs bins --json"))["output"] == 0
    write_all(scores=-SCORES, output=2)
    fails(cli("score top-k out --inputs bins"), 2, "0 (120 bytes), 1 (12 bytes), 2 (120 bytes)", "--output N")
    assert report_of(cli("score top-k out --inputs bins --output 2 --json"))["top5"] == 0
    fails(cli("score top-k out --inputs bins --output 1"), 2, "has the label", "3 scores")


def test_of_1001_classes_the_first_is_the_background(here):
    names, labels, scores = classified(classes=1000)
    converted(names, labels=labels)
    write_all(scores=np.pad(scores, ((0, 0), (1, 0))))
    assert metrics(fastbin.score("top-k", "out", inputs="bins")) == RIGHT
    assert fastbin.score("top-k", "out", inputs="bins", label_offset=0)["top1"] == 0


def test_ties_further_ranks_and_the_worst_classes(cli):
    converted(NAMES[:5], labels=[0, 2, 2, 2, 1])
    write_all(scores=np.float32([[1, 1, 1], [1, 1, 1], [0, 0, 1], [2, 0, 1], [0, 1, 2]]))
    report = report_of(cli("score top-k out --inputs bins --k 2 --json"))
    assert (report["top1"], report["top2"], report["top5"], report["tied"]) == (0.4, 0.8, 1.0, 2)
    assert report["worst_classes"] == [
        {"label": 1, "top1": 0.0, "images": 1, "taken_for": 2},
        {"label": 2, "top1": 1 / 3, "images": 3, "taken_for": 0},
    ]


@pytest.mark.parametrize(
    "flags, code",
    [
        ("--expect 0.18 --within 0.002", 0),
        ("--expect 0.18", 1),
        ("--expect 0.182 --expect top5=0.818", 0),
        ("--expect 0.182 --expect top5=0.9", 1),
        ("--expect 18.2", 2),
        ("--expect map=0.5", 2),
        ("--within 0.1", 2),
    ],
)
@pytest.mark.slow
def test_an_expectation_sets_the_exit_code(cli, job, flags, code):
    result = cli("score top-k out --inputs bins", flags)
    assert result.code == code
    assert ("top1 0.1818" in result.out) == (code != 2)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("stored", ["float32", "float16", "widened"])
@pytest.mark.parametrize("kind", ["logits", "probabilities", "unit", "relu", "pixels"])
def test_the_type_is_told_from_the_content(kind, stored, seed):
    logits = np.random.default_rng(seed).normal(0, 4, 1000)
    values = {
        "logits": logits,
        "probabilities": np.exp(logits) / np.exp(logits).sum(),
        "unit": logits / np.linalg.norm(logits),
        "relu": np.maximum(logits, 0),
        "pixels": np.abs(logits) * 100,
    }[kind]
    values = values.astype(np.float16).astype(np.float32) if stored == "widened" else values.astype(stored)
    assert possible_dtypes([values.tobytes()]) == [values.dtype]


def test_too_few_values_are_not_guessed_at(cli):
    converted(NAMES[:1], labels=[1])
    write_result("out", "im0", np.float16([0.3, 9.7, -4.1, 0.02]))
    fails(cli("score top-k out --inputs bins"), 2, "--dtype")
    assert report_of(cli("score top-k out --inputs bins --dtype float16 --json"))["top1"] == 1
