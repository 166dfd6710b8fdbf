import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from tests.score.cases import classified, converted, fails, report_of, write_batches, write_result
from tests.score.models import RECIPE, class_folders, classifier

NAMES, LABELS, SCORES = classified()


def write_all(folder, rows, stem="im{}", **options):
    for index, row in enumerate(rows):
        write_result(folder, stem.format(index), row, **options)


@pytest.mark.parametrize("form", ["bin", "txt", "npy"])
@pytest.mark.parametrize("swapped", [False, True])
def test_the_measures_across_names_and_types(cli, monkeypatch, form, swapped):
    monkeypatch.setattr("fastbin._score.compare._PIECE", 7)
    other = (SCORES + np.random.default_rng(0).normal(0, 0.01, SCORES.shape)).astype(np.float16)
    other[6] = other[6, ::-1]
    write_all("a", SCORES, form=form)
    write_all("b", other, "im{}.v2", mark="_output")
    a, b = (other.astype(float), SCORES.astype(float)) if swapped else (SCORES.astype(float), other.astype(float))
    (output,) = report_of(cli("compare", "b a" if swapped else "a b", "--json --worst 2"))["outputs"]
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    wanted = {
        "min_cosine": cosines.min(),
        "mean_cosine": cosines.mean(),
        "max_difference": np.abs(a - b).max(),
        "max_relative_difference": np.abs((a - b) / a).max(),
        "top1_changed": 1,
        "differing": 11,
    }
    assert {key: output[key] for key in wanted} == pytest.approx(wanted, rel=1e-9)
    assert [one["image"] for one in output["worst"]] == [f"im{index}.v2" for index in cosines.argsort()[:2]]
    assert {output["worst"][0][key] for key in ("file_a", "file_b")} == {f"im6_0.{form}", "im6.v2_output_0.bin"}


def test_labels_give_both_accuracies_and_the_flips_without_the_padding(cli):
    converted(NAMES, labels=LABELS, batch_size=4)
    other = SCORES.copy()
    other[7, LABELS[7]], other[2, LABELS[2]], other[3, LABELS[3]] = -50, 50, 50
    write_batches("a", SCORES, 4), write_batches("b", other, 4)
    report = report_of(cli("compare a b --inputs bins --json"))
    accuracy = report["accuracy"]
    assert (accuracy["top1_a"], accuracy["top1_b"], report["outputs"][0]["non_finite_a"]) == (2 / 11, 3 / 11, 0)
    flips = [(one["file_b"], one["image"], one["b"] == one["label"]) for one in accuracy["flipped"]]
    assert flips == [("0_0.bin", "im2.jpg", True), ("0_0.bin", "im3.jpg", True), ("1_0.bin", "im7.jpg", False)]
    assert "1_0.bin (im7.jpg): label" in cli("compare a b --labels bins_images/list.txt --batch-size 4").out


@pytest.mark.parametrize(
    "flags, code",
    [
        ("", 0),
        ("--max-difference 0.5", 0),
        ("--max-difference 0.4", 1),
        ("--min-cosine 0.99", 0),
        ("--min-cosine 1", 1),
    ],
)
def test_limits_set_the_exit_code(cli, flags, code):
    write_all("a", np.float32([[1, 2, 8], [0, 0, 0]])), write_all("b", np.float32([[1, 2.5, 8], [0, 0, 0]]))
    assert report_of(cli("compare a b --json", flags), code)["ok"] == (code == 0)


def test_values_that_are_not_finite_are_counted_and_pass_no_limit(cli):
    a, b = SCORES.copy(), SCORES.copy()
    a[1, 0] = b[1, 0] = -np.inf
    write_all("a", a), write_all("b", b)
    assert cli("compare a b --min-cosine 1 --max-difference 0").code == 0
    b[4, :2] = np.nan, np.inf
    write_all("b", b)
    (output,) = report_of(cli("compare a b --min-cosine 0.5 --json"), 1)["outputs"]
    assert (output["non_finite_a"], output["non_finite_b"], output["differing"]) == (1, 3, 1)
    assert [one["image"] for one in output["worst"]] == ["im4"]


def test_each_output_has_its_own_types(here):
    labels = np.arange(11 * 6).reshape(11, 6)
    pairs = [(np.int64(labels), np.int32(labels + 2)), (np.int32(labels),) * 2, (np.float16(SCORES),) * 2]
    for number, (a, b) in enumerate(pairs):
        write_all("a", a, output=number), write_all("b", b, output=number + 1)
    found = [(one["dtype_a"], one["dtype_b"], one["max_difference"]) for one in fastbin.compare("a", "b")["outputs"]]
    assert found == [("int64", "int32", 2), ("int32", "int32", 0), ("float16", "float16", 0)]
    assert [one["output"] for one in fastbin.compare("a", "b", output=1)["outputs"]] == [1]


def test_a_flag_overrides_the_half_size_rule(cli):
    write_all("a", np.float64(SCORES)), write_all("b", SCORES)
    (output,) = report_of(cli("compare a b --dtype-b float32 --json"))["outputs"]
    assert (output["dtype_a"], output["differing"]) == ("float64", 0)


def test_missing_and_wrongly_sized_results_are_named(cli):
    write_all("a", SCORES), write_all("b", SCORES[:9], mark="_output")
    fails(cli("compare a b"), 2, "b/im10_output_0.bin", "--partial")
    fails(cli("compare b a"), 2, "b/im10_output_0.bin", "--partial")
    assert "9 of the 11 images" in cli("compare a b --partial").out
    for index in (0, 5):
        write_result("b", f"im{index}", SCORES[index, :15], mark="_output")
        fails(cli("compare a b --partial"), 1, f"b/im{index}_output_0.bin has 15 float32")
        write_result("b", f"im{index}", SCORES[index], mark="_output")


def test_the_plot_has_bars_only_where_results_differ(cli):
    write_all("a", SCORES), write_all("b", np.float16(SCORES))
    fails(cli("compare a b --plot plot.svg"), 2, ".png")
    for other, bars in (("b", True), ("a", False)):
        assert cli("compare a", other, "--plot plot.png").code == 0
        pixels = np.asarray(Image.open("plot.png"))
        assert (pixels[..., 0] != pixels[..., 2]).any() == bars


def test_memory_does_not_grow_with_the_results(here):
    row = np.random.default_rng(0).normal(0, 1, 1 << 18).astype(np.float32)
    first = write_result("a", 0, row)
    for index in range(1, 100):
        Path(f"a/{index}_0.bin").hardlink_to(first)
    Path("labels.txt").write_text("3\n" * 100)
    for run in (
        lambda: fastbin.compare("a", "a", workers=1),
        lambda: fastbin.score("top-k", "a", labels="labels.txt", workers=2),
    ):
        tracemalloc.start()
        try:
            assert run()["images"] == 100
            assert tracemalloc.get_traced_memory()[1] < 30 * row.nbytes
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_only_one_side_has_lost_fails_without_a_limit(cli, value):
    b = SCORES.copy()
    b[4, 2] = value
    write_all("a", SCORES), write_all("b", b)
    assert report_of(cli("compare a b --json"), 1)["outputs"][0]["min_cosine"] == 0
    assert cli("compare b b").code == 0


def test_quantised_results_are_compared_in_real_values(cli):
    write_all("a", SCORES), write_all("b", np.uint8(np.round(SCORES / 0.1) + 128), form="npy")
    fails(cli("compare a b"), 2, "--scale-b SCALE,ZERO")
    (output,) = report_of(cli("compare a b --scale-b 0.1,128 --max-difference 0.051 --json"))["outputs"]
    assert output["max_difference"] > 0.04
    write_all("c", np.float32(np.round(SCORES / 0.1) + 128.25))
    assert fastbin.compare("c", "b")["outputs"][0]["max_difference"] == 0.25


def test_a_zero_point_does_not_lift_the_cosine_over_its_limit(cli):
    steps = np.round(SCORES / 0.3) + 128
    for folder, values in (("a", steps), ("unrelated", steps[::-1]), ("near", steps + np.eye(*steps.shape))):
        write_all(folder, np.uint8(values), form="npy")
    fails(cli("compare a unrelated --min-cosine 0.98"), 2, "--scale-a SCALE,ZERO")
    assert cli("compare a unrelated --min-cosine 0.98 --scale-a 0.3,128 --scale-b 0.3,128").code == 1
    assert cli("compare a unrelated --min-cosine 0.98 --scale-a 1 --scale-b 1").code == 0
    assert cli("compare a near --min-cosine 0.98").code == 0


def test_top1_is_given_only_for_class_scores(cli):
    write_all("a", SCORES.reshape(11, 1, 5, 6), form="npy"), write_all("b", -SCORES)
    assert fastbin.compare("a", "b")["outputs"][0]["top1_changed"] is None
    assert "top-1" not in cli("compare a b").out


def test_the_plot_replaces_only_a_plot(cli):
    write_all("a", SCORES)
    Path("mine.png").write_text("mine")
    fails(cli("compare a a --plot mine.png"), 2, "--overwrite")
    assert Path("mine.png").read_text() == "mine"


def test_layers_are_paired_by_name_and_the_first_jump_is_found(cli, here):
    class_folders(labels=range(3))
    fastbin.convert("src", "bins", RECIPE)
    for folder, shift in (("a", 0), ("b", 1)):
        fastbin.infer(classifier(shift=shift), "bins", folder, outputs="all")
    fastbin.infer("m.onnx", "bins", "few", outputs=["loss", "mean"])
    report = report_of(cli("compare a b --label-offset 0 --plot plot.png --json"))
    assert [one["name"] for one in report["outputs"]][:4] == ["flat", "mean", "gap", "distance"]
    assert report["first_jump"]["name"] == "gap"
    assert (report["accuracy"]["top1_a"], report["accuracy"]["top1_b"]) == (1, 0)
    assert [one["name"] for one in report["outputs"] if one["top1_changed"] is not None] == ["y"]
    text = cli("compare a b").out
    assert "first jumps at output 2 'gap'" in text and text.count("Output ") <= 3
    assert (np.asarray(Image.open("plot.png")) == (200, 56, 45)).all(axis=2).any()
    report = fastbin.compare("b", "few")
    assert {one["name"]: one["differing"] for one in report["outputs"] if one["name"] != "y"} == {"mean": 0, "loss": 0}
    assert "gap" in report["unpaired"]
