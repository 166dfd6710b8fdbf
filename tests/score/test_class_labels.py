"""Labels mean what the model means, or the call is refused."""

from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin._score.class_labels import renumbered_top1
from tests.score.cases import TINY, fails, report_of, write_result
from tests.score.models import class_folders, grey


def answers(by_stem, classes, folder="out"):
    for stem, best in by_stem.items():
        scores = np.random.default_rng(best).normal(0, 1, classes).astype(np.float32)
        scores[best] = 9
        write_result(folder, stem, scores)


def top1(cli, *flags):
    return report_of(cli("score top-k out --json", *flags))["top1"]


@pytest.fixture
def three(here):
    """Three of a model's hundred classes."""
    class_folders(labels=(2, 5, 7), each=1)
    fastbin.convert("src", "bins", TINY, label_file="own.txt")
    answers({f"im{label}x0": label for label in (2, 5, 7)}, 100)
    Path("classes.txt").write_text("".join(f"c{label}\n" for label in range(100)))


@pytest.mark.parametrize("inputs", ["", "--inputs bins"])
@pytest.mark.parametrize(
    "heading, row, flags",
    [
        ("filename,fold,label", "im{0}x0.png,1,{0}", ""),
        (",filename,label", "{1},im{0}x0.png,{0}", ""),
        ("filename,fold,kind", "im{0}x0.png,1,{0}", "--label-column kind"),
        ("twin,file,label", "im2x0.png,im{0}x0.png,{0}", "--image-column 2"),
        ("file,label", "im{0}x0.png,c{0}", "--classes classes.txt"),
        ("", "im{0}x0.bin c{0}", "--classes classes.txt"),
    ],
)
def test_tables_are_read_as_convert_reads_them(cli, three, inputs, heading, row, flags):
    Path("table.csv").write_text("\n".join([heading, *(row.format(label, n) for n, label in enumerate((2, 5, 7)))]))
    assert top1(cli, "--labels table.csv", inputs, flags) == 1


@pytest.mark.parametrize("labels", ["", "--labels own.txt"])
def test_ranks_of_a_few_folders_are_not_the_models_classes(cli, three, labels):
    fails(
        cli("score top-k out --inputs bins", labels),
        2,
        "sorted positions of 3 class folder",
        "--classes",
        "--label-offset 0",
    )
    assert top1(cli, "--inputs bins --classes classes.txt", labels) == 1
    assert top1(cli, "--inputs bins --label-offset 0", labels) == 0
    assert report_of(cli("compare out out --inputs bins --json"))["accuracy"] is None
    assert report_of(cli("compare out out --inputs bins --classes classes.txt --json"))["accuracy"]["top1_a"] == 1


def test_classes_renumber_words_that_were_numbered_before(cli, three):
    Path("words.txt").write_text("".join(f"im{label}x0.png c{label}\n" for label in (2, 5, 7)))
    Path("wrong.txt").write_text("c7\nc5\nc2\n")
    fastbin.convert("src", "numbered", TINY, labels="words.txt", classes="wrong.txt")
    assert top1(cli, "--inputs numbered") == 1 / 3
    assert top1(cli, "--inputs numbered --classes classes.txt") == 1


def test_a_name_that_matches_nothing_is_an_error_unless_the_run_is_a_subset(cli, three):
    Path("labels.txt").write_text("im2x0.png 2\nim5x0.png 5\nim7x0.png 7\nlost.png 1\n")
    fails(cli("score top-k out --inputs bins --labels labels.txt"), 2, "lost.png", "--partial")
    assert "lost.png" in fastbin.score("top-k", "out", inputs="bins", labels="labels.txt", partial=True)["part"]
    fastbin.convert("src", "first", TINY, limit=3)
    assert top1(cli, "--inputs first --labels labels.txt") == 1


@pytest.mark.parametrize("background, offset", [(["background"], 0), ([], 1)])
def test_the_file_of_classes_decides_the_shift_for_1001_scores(cli, background, offset):
    Path("classes.txt").write_text("\n".join([*background, *(f"kind{n}" for n in range(1, 1001))]))
    for label in (5, 120, 777):
        grey(f"src/kind{label}/im{label}.png", 0)
    fastbin.convert("src", "bins", TINY, classes="classes.txt")
    answers({f"im{label}": label for label in (5, 120, 777)}, 1001)
    report = report_of(cli("score top-k out --inputs bins --json"))
    assert (report["top1"], report["label_offset"]) == (1, offset)


def test_a_shift_that_the_results_contradict_is_refused(cli):
    answers({"a": 5, "b": 120}, 1001)
    Path("labels.txt").write_text("a.jpg 5\nb.jpg 120\n")
    fails(cli("score top-k out --labels labels.txt"), 2, "--label-offset 1", "--label-offset 0")
    assert top1(cli, "--labels labels.txt --label-offset 0") == 1
    fails(cli("score top-k out --labels labels.txt --label-offset 99999999999999999999"), 2, "offset")


def test_another_order_of_classes_is_said_with_both_numbers(cli):
    answers({f"im{n}": n % 10 for n in range(30)}, 10)
    Path("labels.txt").write_text("".join(f"im{n}.jpg {(7 * n + 3) % 10}\n" for n in range(30)))
    assert "top1 is 0.0000, and would be 1.0000" in cli("score top-k out --labels labels.txt").out


def test_no_other_order_is_claimed_for_a_model_that_is_merely_wrong():
    random = np.random.default_rng(0)
    for classes, each in ((1000, 1), (1000, 2), (10, 3), (10, 50), (2, 50)):
        labels = np.arange(classes).repeat(each)
        assert renumbered_top1(labels, random.integers(0, classes, len(labels))) is None
        assert renumbered_top1(labels, np.ones_like(labels)) is None
        assert renumbered_top1(labels, labels) is None
        assert renumbered_top1(labels, labels + 1) == 1


def test_a_function_gives_the_scores_or_the_class(cli, three):
    def score(function):
        return fastbin.score("top-k", "out", inputs="bins", classes="classes.txt", postprocess=function)

    assert score(lambda outputs, sample: outputs[0][:10])["classes"] == 10
    assert score(lambda outputs, sample: -outputs[0])["top5"] == 0
    assert score(lambda outputs, sample: outputs[0].argmax())["top1"] == 1
    for wrong in (
        lambda outputs, _: outputs[0].reshape(10, 10),
        lambda outputs, sample: outputs[0][: 9 + sample.label],
    ):
        with pytest.raises(fastbin.FastbinError, match="must return a score for each class"):
            score(wrong)


def test_folders_named_by_numbers_have_two_numberings(cli):
    for label in range(12):
        grey(f"src/{label}/im{label}.png", 0)
    fastbin.convert("src", "bins", TINY)
    answers({f"im{label}": label for label in range(12)}, 12)
    fails(cli("score top-k out --inputs bins"), 2, "seq 0 11")
    Path("classes.txt").write_text("".join(f"{label}\n" for label in range(12)))
    assert top1(cli, "--inputs bins --classes classes.txt") == 1
