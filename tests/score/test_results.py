"""Results are read by their record or by proof, and only if they are whole and of these inputs."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin._store.result_dtypes import DTYPES, possible_dtypes
from tests.score.cases import classified, converted, fails, report_of, write_batches, write_result
from tests.score.models import RECIPE, class_folders, classifier, grey, scores_of

NAMES, LABELS, SCORES = classified()


@pytest.fixture
def bins(here):
    class_folders()
    fastbin.convert("src", "bins", RECIPE)


def without_record(folder, copy="foreign"):
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".fastbin"))


def write_all(folder, rows, **options):
    for index, row in enumerate(rows):
        write_result(folder, f"im{index}", row, **options)
    Path("labels.txt").write_text("".join(f"{name} {label}\n" for name, label in zip(NAMES, LABELS, strict=True)))


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int8", "int32", "uint16"])
def test_the_record_or_the_model_gives_the_dtype(cli, bins, dtype):
    fastbin.infer(classifier(dtype=dtype), "bins", "out")
    without_record("out")
    for command in ("out", "foreign --inputs bins --onnx m.onnx"):
        report = report_of(cli("score top-k --json", command))
        assert (report["top1"], report["dtype"], report["classes"]) == (1, dtype, 10)
        assert report["recipe"]["steps"][0]["width"] == 4 and "m.onnx" in str(report["model"])
    fails(cli("score top-k out --dtype float32"), 2, f"recorded as {dtype}")


def test_a_device_that_changed_the_dtype_is_not_read_as_the_model(cli, bins):
    fastbin.infer(classifier(dtype="float16"), "bins", "out")
    without_record("out")
    command = f"score top-k foreign --inputs bins --onnx {classifier('full.onnx')} --json"
    fails(cli(command), 2, "20 bytes", "--dtype")
    assert report_of(cli(command, "--dtype float16"))["top1"] == 1
    fails(cli("score top-k out --onnx full.onnx"), 2, "records outputs that differ")


def kinds_of_values(random, shape):
    logits = random.normal(0, 3, shape)
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    for dtype in ("float32", "float16", "float64"):
        for values in (logits, probabilities, np.maximum(logits, 0), np.round(logits * 10) * 0.0731, 1000 + logits):
            yield values.astype(dtype)
    for dtype, lowest in (("uint8", 0), ("int8", -128)):
        for values in (logits * 10 + 128, logits * 3 + 60, probabilities * 255):
            yield (values.clip(0, 255) + lowest).astype(dtype)
    yield from (random.integers(0, 80, shape).astype(dtype) for dtype in ("int32", "int64"))
    yield (logits * 1000 + 32768).astype("uint16")


@pytest.mark.parametrize("shape", [(12, 8), (30, 12), (3, 1000)])
@pytest.mark.parametrize("seed", range(2))
def test_bytes_are_read_rightly_or_not_at_all(shape, seed):
    for values in kinds_of_values(np.random.default_rng(seed), shape):
        readings = possible_dtypes(map(bytes, values), DTYPES)
        assert any(np.array_equal(values.view(each), values) for each in readings), (values.dtype, readings)
        assert values.dtype != "float32" or readings == ["float32"]


@pytest.mark.parametrize("shape", [(2, 10), (5, 10), (20, 3)])
@pytest.mark.parametrize("step", [0.05, 0.1173, 1 / 255])
def test_dequantised_float32_needs_no_flag(shape, step):
    for seed in range(10):
        values = np.float32(np.random.default_rng(seed).normal(0, 20, shape).round()) * np.float32(step)
        assert possible_dtypes(map(bytes, values)) == ["float32"]


@pytest.mark.parametrize("dtype, value", [("uint8", 255), ("float32", 0.75)])
def test_a_few_values_among_zeros_prove_no_wider_dtype(dtype, value):
    for places in ([8], [8, 48, 96], [1, 5, 7]):
        assert dtype in possible_dtypes(map(bytes, np.eye(1000, dtype=dtype)[places] * value))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32"])
def test_class_maps_are_read_rightly(dtype):
    maps = np.random.default_rng(0).integers(0, 19, (4, 64)).repeat(16, axis=1).astype(dtype)
    assert possible_dtypes(map(bytes, maps)) == [dtype]


@pytest.mark.parametrize("count, classes", [(1, 1000), (5, 2), (20, 3), (100, 10)])
@pytest.mark.parametrize("lead", [0, 8])
def test_float32_of_a_good_or_a_bad_model_needs_no_flag(here, count, classes, lead):
    random = np.random.default_rng(0)
    labels = random.integers(0, classes, count)
    logits = random.normal(0, 2, (count, classes)) + lead * np.eye(classes)[labels]
    Path("labels.txt").write_text("".join(f"im{index}.jpg {label}\n" for index, label in enumerate(labels)))
    for rows in (logits, np.exp(logits) / np.exp(logits).sum(1, keepdims=True), np.float16(logits)):
        for index, row in enumerate(rows):
            write_result("out", f"im{index}", np.float32(row))
        assert fastbin.score("top-k", "out", labels="labels.txt")["top1"] == np.mean(rows.argmax(1) == labels)


def test_bytes_of_unknown_sign_are_refused_with_both_flags(cli):
    write_all("out", np.int8(SCORES * 10))
    fails(cli("score top-k out --labels labels.txt"), 2, "--dtype uint8", "--dtype int8")
    wanted = np.mean(np.int8(SCORES * 10).argmax(1) == LABELS)
    assert report_of(cli("score top-k out --labels labels.txt --dtype int8 --json"))["top1"] == wanted


@pytest.mark.parametrize("dtype", ["int64", "int32", "float32"])
@pytest.mark.parametrize("form", ["bin", "npy", "txt"])
def test_class_numbers_give_top1_only(cli, dtype, form):
    write_all("out", SCORES.argmax(1, keepdims=True).astype(dtype), form=form)
    report = report_of(cli("score top-k out --labels labels.txt --json"))
    assert (report["top1"], "top5" in report, report["classes"]) == (2 / 11, False, None)
    assert report_of(cli("compare out out --labels labels.txt --json"))["accuracy"]["top1_b"] == 2 / 11


def test_one_probability_is_no_class_number(cli):
    write_all("out", np.float32(1 / (1 + np.exp(SCORES[:, :1]))), form="npy")
    fails(cli("score top-k out --labels labels.txt"), 2, "--postprocess")


def test_the_batch_on_another_axis(cli, here):
    class_folders()
    fastbin.convert("src", "bins", RECIPE, batch_size=4)
    classifier(shape=("C", "N", 1))
    for file in range(5):
        turned = np.stack([scores_of((4 * file + slot) // 2) for slot in range(4)], axis=1)[..., None]
        write_result("npy", file, turned, form="npy")
        write_result("raw", file, turned)
    for command in ("npy", "raw --onnx m.onnx", "raw --batch-axis 1"):
        assert report_of(cli("score top-k --inputs bins --json", command))["top1"] == 1
    assert report_of(cli("compare npy raw --inputs bins --onnx m.onnx --json"))["outputs"][0]["differing"] == 0


def test_a_shape_that_fits_two_axes_is_refused(cli):
    converted(NAMES[:2], labels=[3, 1], batch_size=2)
    write_result("out", 0, np.float32(np.eye(4)[[3, 1]].T), form="npy")
    fails(cli("score top-k out --inputs bins"), 2, "--batch-axis 0 or --batch-axis 1")
    assert report_of(cli("score top-k out --inputs bins --batch-axis 1 --json"))["top1"] == 1


@pytest.mark.parametrize("flags", ["", "--postprocess tests.score.test_results:first"])
def test_zeroed_results_are_not_scored(cli, flags):
    write_all("out", SCORES)
    write_result("out", "im7", np.zeros(30, np.float32))
    fails(cli("score top-k out --labels labels.txt", flags), 1, "im7_0.bin", "only zeros")
    assert report_of(cli("score top-k out --labels labels.txt --allow-zeros --json", flags))["top1"] == 1 / 11


def test_zeros_that_a_command_left_are_not_scored(cli):
    converted(NAMES, labels=LABELS)
    write_all("made", SCORES * (np.arange(11) != 7)[:, None])
    fastbin.run("bins_images/list.txt", "out", RECIPE, command=["sh", "-c", "cp made/* {outputs}"])
    result = cli("score top-k out")
    assert result.code and "im7_0.bin" in result.err


def first(outputs, sample):
    return outputs[0]


@pytest.mark.parametrize("content", [b"", bytes(20), bytes(40)])
def test_damaged_recorded_results_are_not_scored(cli, bins, content):
    fastbin.infer(classifier(), "bins", "out")
    Path("out/im0x0_0.bin").write_bytes(content)
    fails(cli("score top-k out"), 1, "im0x0_0.bin")


@pytest.mark.parametrize("divided", [True, False])
def test_the_folders_of_several_devices(cli, divided):
    converted(NAMES, labels=LABELS, batch_size=4)
    for device in (0, 1):
        write_batches(f"out/2026_01_02-03_04_05/device{device}", SCORES, 4)
        for file in range(device, 3, 2) if divided else ():
            Path(f"out/2026_01_02-03_04_05/device{device}/{file}_0.bin").unlink()
    assert report_of(cli("score top-k out --inputs bins --json"))["top1"] == 2 / 11
    write_batches("out/2026_01_02-03_04_05/device1", -SCORES, 4)
    fails(cli("score top-k out --inputs bins"), 2, "they differ", "device0")


@pytest.mark.parametrize("maker", ["infer", "run"])
def test_results_of_other_images_or_another_recipe_are_refused(cli, bins, maker):
    def results(folder):
        if maker == "run":
            return fastbin.run("src", folder, RECIPE, model="m.onnx")
        return fastbin.infer("m.onnx", "bins", folder)

    classifier()
    results("old")
    shutil.copytree("src", "copy", copy_function=shutil.copy)
    fastbin.convert("copy", "same", RECIPE)
    assert fastbin.score("top-k", "old", inputs="same")["top1"] == 1
    fastbin.convert("src", "other", fastbin.Recipe(steps=[RECIPE.steps[0], fastbin.Normalize(std=0.2)]))
    fails(cli("score top-k old --inputs other"), 2, "a different recipe", "std")
    fastbin.infer("m.onnx", "other", "other_out")
    assert "recipes differ" in cli("compare old other_out").out
    grey("src/c0/im0x0.png", 5)
    fastbin.convert("src", "bins", RECIPE)
    fails(cli("score top-k old --inputs bins"), 2, "1 input file(s) differ", "im0x0.bin")
    results("new")
    fails(cli("compare old new"), 2, "not come from the same images")
    assert fastbin.score("top-k", "new", inputs="bins")["top1"] == 0.95


def test_another_tools_results_must_be_newer_than_a_changed_tensor(cli, bins):
    fastbin.infer(classifier(), "bins", "out")
    without_record("out")
    time.sleep(0.02)  # The clock of files ticks coarsely.
    Path("bins/im1x0.bin").unlink()
    fastbin.convert("src", "bins", RECIPE)
    assert fastbin.score("top-k", "foreign", inputs="bins")["top1"] == 1
    grey("src/c0/im0x0.png", 5)
    fastbin.convert("src", "bins", RECIPE)
    fails(cli("score top-k foreign --inputs bins"), 2, "im0x0.bin was converted again", "(1 such")
    os.utime("foreign/im0x0_0.bin", (1e9, 1e9))
    fails(cli("score top-k foreign --inputs bins"), 2, "im0x0.bin was converted again", "(1 such")
    os.utime("foreign/im0x0_0.bin", ns=(Path("foreign/im9x0_0.bin").stat().st_mtime_ns,) * 2)
    fastbin.convert("src", "bins", fastbin.Recipe(steps=RECIPE.steps[:1]), overwrite=True)
    fails(cli("score top-k foreign --inputs bins"), 2, "(20 such")
    assert fastbin.score("top-k", "foreign", inputs="bins", same_inputs=True)["images"] == 20
    time.sleep(0.02)
    for path in Path("foreign").iterdir():
        os.utime(path)
    assert fastbin.score("top-k", "foreign", inputs="bins")["images"] == 20


def test_a_copy_of_old_results_is_known_by_its_dated_folder(cli, bins):
    fastbin.infer(classifier(), "bins", "out")
    fastbin.convert("src", "bins", fastbin.Recipe(steps=RECIPE.steps[:1]), overwrite=True)
    time.sleep(0.02)
    without_record("out")
    for path in Path("foreign").iterdir():
        os.utime(path)
    os.renames("foreign", "npu/2024_01_01-00_00_00")
    fails(cli("score top-k npu --inputs bins"), 2, "(20 such")


def test_a_later_batch_axis_is_asked_for_if_it_explains_a_low_score(cli, bins):
    fastbin.convert("src", "batches", RECIPE, batch_size=4)
    fastbin.infer(classifier(), "batches", "out")
    without_record("out")
    for path in Path("foreign").iterdir():
        np.fromfile(path, np.float32).reshape(4, -1).T.tofile(path)
    fails(cli("score top-k foreign --inputs batches"), 2, "1.0000 with --batch-axis 1")
    assert report_of(cli("score top-k foreign --inputs batches --batch-axis 1 --json"))["top1"] == 1


def test_query_and_gallery_are_of_one_model(cli, here):
    for folder, camera in (("q", 1), ("g", 2)):
        for label in range(3):
            grey(f"{folder}/{label:04}_c00{camera}_0.png", label)
        fastbin.run(folder, f"{folder}_out", RECIPE, model=classifier())
    assert fastbin.score("reid", ["q_out", "g_out"])["map"] == 1
    fastbin.run("g", "g_out", RECIPE, model=classifier(shift=1), overwrite=True)
    fails(cli("score reid q_out g_out"), 2, "not results of the same model")


def test_commands_that_differ_in_a_flag_need_the_users_word(cli, here):
    for folder, camera in (("q", 1), ("g", 2)):
        grey(f"{folder}/0001_c00{camera}_0.png", 1)
        command = ["sh", "-c", f"cp {{inputs}}/* {{outputs}} # --device {camera}"]
        assert fastbin.run(folder, f"{folder}_out", RECIPE, command=command).ok
    fails(cli("score reid q_out g_out"), 2, "may be results of two models", "--same-model")
    assert report_of(cli("score reid q_out g_out --same-model --dtype float32 --json"))["map"] == 1


@pytest.mark.parametrize(
    "options, words",
    [
        ({"sample": 10}, "--sample"),
        ({"include": "c3"}, "--include"),
        ({"limit": 7}, "--limit"),
        ({"batch_size": 8, "last_batch": "drop"}, "--last-batch drop"),
        ({"batch_size": 5, "last_batch": "drop"}, None),
        ({"sample": 50}, None),
    ],
)
def test_each_subset_is_called_one(here, options, words):
    class_folders()
    fastbin.run("src", "out", RECIPE, model=classifier(), **options)
    report = fastbin.score("top-k", "out")
    assert report["top1"] == 1
    assert words in report["part"] if words else report["part"] is None
