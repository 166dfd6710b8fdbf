"""`score text` against RapidFuzz."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

import fastbin
from fastbin._score.ctc import read_alphabet
from fastbin._score.metrics.text import edit_distance
from tests.score.cases import converted, fails, report_of, write_batches, write_result

ALPHABET = "0123456789abcdehlo"
NAMES = ["a.png", "b.png", "c.png", "d.png"]
LABELS = ["hello", "007", "cab", "1e3"]
READ = ["hello", "07", "", "1e3"]
SCORE = f"score text out --inputs bins --json --alphabet {ALPHABET}"


def scores_of(texts, blank="first", steps=16):
    """Each character lasts two steps and is followed by the blank."""
    classes = ["", *ALPHABET] if blank == "first" else [*ALPHABET, ""]
    scores = np.random.default_rng(0).normal(0, 1, (len(texts), steps, len(classes))).astype(np.float32)
    for row, text in zip(scores, texts, strict=True):
        path = [step for each in text for step in (each, each, "")] + [""] * (steps - 3 * len(text))
        row[np.arange(steps), list(map(classes.index, path))] += 9
    return scores


def recognised(rows, labels=LABELS, form="bin"):
    converted(NAMES, labels=labels)
    for name, row in zip("abcd", rows, strict=True):
        write_result("out", name, row[None], form=form)


def assert_metrics(report, texts=READ, labels=LABELS):
    pairs = list(zip(texts, labels, strict=True))
    assert report["accuracy"] == np.mean([text == label for text, label in pairs])
    assert report["edit_similarity"] == pytest.approx(np.mean([Levenshtein.normalized_similarity(*p) for p in pairs]))


@given(st.text("abc", max_size=9), st.text("abc", max_size=9))
def test_edit_distance(first, second):
    assert edit_distance(first, second) == Levenshtein.distance(first, second)


@pytest.mark.parametrize("form", ["bin", "npy", "txt"])
@pytest.mark.parametrize("blank", ["first", "last"])
def test_the_blank_is_found_and_repeats_are_merged(cli, blank, form):
    recognised(scores_of(READ, blank), form=form)
    report = report_of(cli(SCORE))
    assert_metrics(report)
    assert report["blank"] == blank
    worst = [(each["image"], each["label"], each["text"]) for each in report["worst"]]
    assert worst == [("c.png", "cab", ""), ("b.png", "007", "07")]


def test_a_blank_that_does_not_show_is_asked_for(cli):
    recognised(np.tile(np.int64([1, 2, 3]), (4, 1)), ["123"] * 4)
    fails(cli(SCORE), 2, "--blank first", "--blank last")
    assert [report_of(cli(SCORE, "--blank", blank))["accuracy"] for blank in ("first", "last")] == [0, 1]


def test_classes_first_are_proved_by_a_shape_or_asked_about(cli):
    rows = scores_of(READ).swapaxes(1, 2)
    recognised(rows)
    fails(cli(SCORE), 2, "--layout ct")
    assert_metrics(report_of(cli(SCORE, "--layout ct")))
    for name, row in zip("abcd", rows, strict=True):
        write_result("shaped", name, row[None], form="npy")
    assert_metrics(fastbin.score("text", "shaped", inputs="bins", alphabet=ALPHABET))


@pytest.mark.parametrize("form", ["bin", "npy"])
def test_steps_before_the_batch(cli, form):
    converted(NAMES, labels=LABELS, batch_size=2)
    for number, batch in enumerate(np.split(scores_of(READ), 2)):
        write_result("out", number, batch.swapaxes(0, 1), form=form)
    if form == "bin":
        fails(cli(SCORE), 2, "--batch-axis 1")
    assert_metrics(report_of(cli(SCORE, "--batch-axis 1" if form == "bin" else "")))


def test_labels_that_look_like_numbers_stay_text(cli):
    labels = ["007", "7", "0", "10"]
    texts = ["007", "007", "0", "1"]
    recognised(scores_of(texts), labels)
    assert_metrics(report_of(cli(SCORE)), texts, labels)
    Path("bins_images/list.txt").rename("labels.txt")
    fails(cli(SCORE), 2, "as numbers", "--labels")
    assert_metrics(report_of(cli(SCORE, "--labels labels.txt")), texts, labels)
    assert_metrics(fastbin.score("text", "out", labels="labels.txt", alphabet=ALPHABET), texts, labels)
    Path("own.txt").write_text(Path("labels.txt").read_text().replace(".png", ".bin"))
    assert_metrics(report_of(cli(SCORE, "--labels own.txt")), texts, labels)


def test_characters_that_the_alphabet_lacks(cli):
    recognised(scores_of(READ), ["Hello", "0-07", "cab", "1e3"])
    fails(cli(SCORE), 2, "'Hello' of a.png holds 'H'", "--ignore-case")
    fails(cli(SCORE, "--ignore-case"), 2, "b.png holds '-'", "--drop-unknown")
    assert_metrics(report_of(cli(SCORE, "--ignore-case --drop-unknown")))


def test_an_alphabet_of_another_length(cli):
    recognised(scores_of(READ), form="npy")
    fails(cli(SCORE + "z"), 2, "16x19 scores", "20 classes")
    fails(cli("score text out --inputs bins --alphabet keys.txt"), 2, "keys.txt is neither a file")
    fails(cli("score text out --inputs bins"), 2, "--alphabet")


@pytest.mark.parametrize("content", ["a\n中\n \n", "\ufeffa \r\n中\r\n \r\n\r\n", "a中 \n"])
def test_alphabet_files(here, content):
    Path("keys").write_bytes(content.encode())
    assert read_alphabet("keys") == ["a", "中", " "]


def test_a_function_gives_the_text(here):
    converted(NAMES, labels=LABELS, batch_size=2)
    write_batches("out", np.arange(4, dtype=np.float32)[:, None], 2, form="npy")
    assert_metrics(fastbin.score("text", "out", inputs="bins", postprocess=lambda outputs, _: READ[int(outputs[0][0])]))
    with pytest.raises(fastbin.FastbinError, match=r"invalid result for a\.png .*ndarray.*a str"):
        fastbin.score("text", "out", inputs="bins", postprocess=lambda outputs, _: outputs[0])


def test_a_label_keeps_its_spaces(cli):
    recognised(scores_of(READ))
    Path("labels.txt").write_text("a.png he 1 lo\nb.png 007\nc.png cab\nd.png 1e3\n")
    report = report_of(
        cli("score text out --inputs bins --json --labels labels.txt --alphabet", ["0123456789abc ehlo"])
    )
    assert_metrics(report, READ, ["he 1 lo", *LABELS[1:]])
